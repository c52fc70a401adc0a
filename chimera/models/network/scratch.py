"""Networks from scratch: they start narrow, and are widened for their long training."""

import random
from collections.abc import Iterator
from dataclasses import replace

from chimera.core.space import Space
from chimera.core.speed import image_work
from chimera.models.network.designs import designs, reference, sized
from chimera.models.network.edits import map_convolutions, splice, within_bounds
from chimera.models.network.family import Family, Sources, Start, TrainingTime
from chimera.models.network.fast_mutations import scale_channels
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Conv, Genome, Head, Residual, convolutions
from chimera.runtime.shapes import cost
from chimera.runtime.task import Task

_SIZES = PORTFOLIO.scratch
_START_IMAGES, _FINAL_IMAGES = 5000, 50_000  # that a trial, and a finalist, should be able to see


class Scratch(Family):
    """Time is best split between size and steps: m times the work must see sqrt(m) the images."""

    slow_starter = True

    @staticmethod
    def owns(genome: Genome) -> bool:
        return not genome.pretrained

    def starts(
        self, sources: Sources, brief: TrainingTime, final: TrainingTime, rng: random.Random
    ) -> Iterator[Start]:
        """An endless supply. All do about the same work on an image."""
        if not sources.scratch:
            return
        smallest = reference(sources.task, self.space)
        images = brief.images(smallest)
        least = images * min(_START_IMAGES / max(images, 1), 1) ** (2 / 3)
        for design in designs(sources.task, rng):
            if genome := sized(
                design, sources.task, self.space, lambda g: brief.images(g) >= least
            ):
                yield Start(genome)

    def finalist(self, genome: Genome, time: TrainingTime) -> Genome:
        """The largest copy that still trains for long enough. It computes the same function."""
        rows, grown = time.rows * genome.fresh_views, genome
        repeats = 2 if genome.augment or self.space.augment == "auto" else 1
        least = max(repeats * rows, _FINAL_IMAGES)
        for factor in _SIZES.growth if self.tuning.growth else ():
            larger = _scaled(genome, factor)
            images = min(time.images(larger), 2 * time.max_epochs * rows)
            wanted = least * (image_work(larger) / image_work(genome)) ** 0.5
            too_big = cost(larger).params > _SIZES.weights_per_row * rows and not self.space.teacher
            if images < wanted or too_big or not within_bounds(larger, self.space):
                break
            grown = larger
        return grown

    def member_images(self, rows: int) -> float:
        """32 epochs of up to 3,000 rows, and slowly more epochs of more rows."""
        return max(32 * max(rows / 3000, 1) ** 0.4 * rows, _FINAL_IMAGES)


def _scaled(genome: Genome, factor: float) -> Genome:
    genome = map_convolutions(
        genome, lambda c: replace(c, channels=max(c.channels, scale_channels(c.channels, factor)))
    )
    wide = all(conv.channels >= _SIZES.deepen_from for conv in convolutions(genome.layers))
    for at, layer in reversed(list(enumerate(genome.layers))):
        if wide and isinstance(layer, Conv) and layer.pool > 1:
            block = Residual(f"{layer.id}_branch", (Conv("conv", layer.channels),))
            if all(other.id != block.id for other in genome.layers):
                genome = splice(genome, at + 1, at + 1, block)
    return genome


def linear_model(task: Task, space: Space) -> Genome | None:
    """A linear layer on pooled pixels, unless the bounds rule that out."""
    heads = (Head("avg", (side, side)) for side in PORTFOLIO.closed_form_grids)
    genomes = (Genome(task.shape, len(task.names), head=head) for head in heads)
    return next((genome for genome in genomes if within_bounds(genome, space)), None)
