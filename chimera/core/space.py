"""The networks that a search may try."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from chimera.runtime.genome import Genome, PoolMode
from chimera.runtime.shapes import cost, frozen_cost, passes_cost

MIRRORS = ("hflip", "vflip", "transpose", "dflip", "dtranspose")  # the last two need a depth
AUGMENTATIONS = (*MIRRORS, "shift", "far-shift", "warp", "cutout", "noise")
UNBOUNDED = 2**62
_MOST_TRAINED = 200_000_000  # weights


@dataclass(frozen=True)
class Space:
    """The user's bounds on networks.

    Its fields are named after the settings, and by default nothing is ruled out but a giant.
    """

    layer_types: tuple[Literal["conv"] | PoolMode, ...] = ("conv", "max", "avg")
    min_depth: int = 0
    max_depth: int = UNBOUNDED
    min_kernel: int = 1
    max_kernel: int = UNBOUNDED
    max_stride: int = UNBOUNDED
    min_channels: int = 1
    max_channels: int = UNBOUNDED
    max_params: int | None = None
    max_mflops: float | None = None
    augment: tuple[str, ...] | Literal["auto"] = "auto"
    start_depth: int = 1
    head: tuple[int, ...] = ()
    mutations: Mapping[str, float] = field(default_factory=dict)
    mutation_steps: int | None = None
    teacher: str | None = None  # with one, the networks are students

    def holds_weights_of(self, genome: Genome) -> bool:
        """The user's bound is on all its weights. Without one, only trained weights count."""
        if self.max_params:
            return cost(genome).params <= self.max_params
        frozen = passes_cost(genome.reader.passes) if genome.reader else frozen_cost(genome)
        return cost(genome).params - frozen.params <= _MOST_TRAINED

    @property
    def fixed_augment(self) -> tuple[str, ...]:
        """The augmentations that every network starts with."""
        return () if self.augment == "auto" else self.augment
