"""Turn seconds into training steps, from a genome's cost and the device's measured speed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from chimera.runtime.backbones import Pass
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import Cost, cost, frozen_cost, pass_cost

# Work is counted in multiply-adds. Memory traffic and Muon's step are converted at these rates.
_PER_ACTIVATION = 60
_PER_WEIGHT = 400
_PER_FINE_TUNED_WEIGHT = 100  # AdamW's step
_LEAST_BATCH, _MOST_BATCH = 64, 1024
# Caps a batch that only hides fixed costs: near 100 on a CPU, which needs its few steps.
_BUSY_BATCH_PER_SPEED = 3.2e-9


def image_work(genome: Genome) -> int:
    """The work of a forward and a backward pass over one image."""
    return _work(cost(genome)) - 2 * _work(frozen_cost(genome)) // 3


def _work(counted: Cost) -> int:
    return 3 * counted.macs + _PER_ACTIVATION * counted.activations


def step_work(genome: Genome, batch: int) -> int:
    per_weight = _PER_FINE_TUNED_WEIGHT if genome.pretrained else _PER_WEIGHT
    trained = cost(genome).params - frozen_cost(genome).params
    return batch * image_work(genome) + per_weight * trained


@dataclass(frozen=True)
class Timing:
    """A measured pass: its backbone's digest, its multiply-adds and its seconds."""

    digest: str
    macs: float
    seconds: float


@dataclass(frozen=True)
class Speed:
    """One reading of the clock, all in seconds.

    With no time limit, `left` is None and the speeds are these constants, so that nothing
    measured can change the result.
    """

    left: float | None = None
    per_module: float = 3e-4  # the fixed cost of a layer in each step
    per_work: float = 3e-11
    per_job: float = 0.3  # building, scoring and logging a briefly trained network
    workers: int = 1  # so many jobs of a phase train side by side
    per_mac: Mapping[str, float] = field(default_factory=dict)  # of the backbones that have run
    per_exact_mac: float | None = None  # in float32, which passes and scoring keep

    def pass_seconds(self, source: Pass, last: int) -> float:
        """The time of a backbone's pass over one image, up to the `last` stage."""
        counted = pass_cost(source, last)
        if rate := self.per_mac.get(source.backbone.digest):
            return rate * counted.macs
        if self.per_exact_mac:
            return self.per_exact_mac * (counted.macs + _PER_ACTIVATION * counted.activations)
        return self.per_work * _work(counted) / 3

    def step_seconds(self, genome: Genome, batch: int) -> float:
        return self.per_module * cost(genome).modules + self.per_work * step_work(genome, batch)

    def images(self, genome: Genome, seconds: float) -> float:
        """About how many images the network can train on in this time."""
        batch = self.batch(genome, seconds)
        return seconds / self.step_seconds(genome, batch) * batch

    def rate(self, genome: Genome) -> float:
        """Images a second, in a training of a minute."""
        return self.images(genome, 60) / 60

    def scoring_seconds(self, genome: Genome, rows: int) -> float:
        """Scoring is in float32, which may be slower than a forward pass in training."""
        counted = cost(genome)
        each = max(self.per_work * _work(counted) / 3, (self.per_exact_mac or 0) * counted.macs)
        return rows * each * genome.passes

    def batch(self, genome: Genome, seconds: float, rows: int = 8 * _MOST_BATCH) -> int:
        """Larger for longer training, and large enough that fixed costs do not idle the device.

        An epoch of `rows` still has eight steps.
        """
        per_image = self.per_work * image_work(genome)
        busy = 2 * self.per_module * cost(genome).modules / per_image
        busy = min(busy, _BUSY_BATCH_PER_SPEED / self.per_work)
        wanted = max(math.sqrt(max(seconds, 0) / per_image) / 4, busy)
        least = _LEAST_BATCH // 2 if genome.pretrained else _LEAST_BATCH
        return min(
            max(2 ** round(math.log2(max(wanted, 1))), least), _MOST_BATCH, max(8, rows // 8)
        )


Clock = Callable[[str], Speed]
