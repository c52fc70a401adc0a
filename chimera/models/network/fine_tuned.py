"""Pretrained networks: tried frozen, at the resolution that the time could fine-tune."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace

from chimera.models.network.edits import within_bounds
from chimera.models.network.family import Family, Sources, Start, TrainingTime
from chimera.models.network.transfer import allowed_cuts, side, smaller
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome, Head
from chimera.runtime.shapes import cost, layer_output, shapes

_SIZES = PORTFOLIO.fine_tuned


class FineTuned(Family):
    refits = True
    haste = _SIZES.haste

    @staticmethod
    def owns(genome: Genome) -> bool:
        return genome.pretrained

    def starts(
        self, sources: Sources, brief: TrainingTime, final: TrainingTime, rng: random.Random
    ) -> Iterator[Start]:
        """Frozen forms of the checkpoints. Every checkpoint's first comes before any second one."""
        forms = [
            [Start(genome, checkpoint.key) for genome in self._forms(checkpoint.genome, final)]
            for checkpoint in sources.checkpoints
            if not checkpoint.ready
        ]
        return filter(None, itertools.chain(*itertools.zip_longest(*forms)))

    def _forms(self, genome: Genome, time: TrainingTime) -> Iterator[Genome]:
        """The whole network, one without its last stage, and for large images one on tiles."""
        if cost(genome).params > 2 * cost(replace(genome, head=Head("avg"))).params:
            genome = replace(genome, head=Head("avg"))  # a VGG's head is most of its weights
        forms = allowed_cuts(genome, self.space)[:2]
        if min(genome.inputs[1:]) >= _SIZES.tiled_from:
            tiled = replace(forms[-1], tiles=_SIZES.tiles, resolution=None)
            forms[1:1] = allowed_cuts(tiled, self.space)[:1]
        for form in forms:
            thawed = self.trainable(replace(form, frozen=len(form.layers)))
            yield replace(self.sized(thawed, time), frozen=len(form.layers))

    def trainable(self, genome: Genome) -> Genome:
        """Unfreeze a network that is all frozen, but for its first layers."""
        if not genome.all_frozen:
            return genome
        sizes = [
            layer_output(layer, shape)[1].params
            for layer, shape in zip(genome.layers, shapes(genome), strict=False)
        ]
        limit = _SIZES.frozen_weights * sum(sizes)
        return replace(genome, frozen=sum(total <= limit for total in itertools.accumulate(sizes)))

    def finalist(self, genome: Genome, time: TrainingTime) -> Genome:
        return self.sized(self.trainable(genome), time, _SIZES.finalist_share)

    def member_images(self, rows: int) -> float:
        return 2 * _wanted_images(rows)

    def sized(self, genome: Genome, time: TrainingTime, share: float = 1) -> Genome:
        """The highest resolution, up to its own, at which it gets this share of its images."""
        for resized in (options := list(smaller(genome)) or [genome]):
            part = 1 if side(resized) > _SIZES.good_side else _SIZES.least_images_share
            wanted = share * min(part * _wanted_images(time.rows), time.max_epochs * time.rows)
            if time.images(resized) >= wanted and within_bounds(resized, self.space):
                return resized
        return options[-1]


def _wanted_images(rows: int) -> float:
    return _SIZES.images * (rows / 1000) ** _SIZES.images_exponent
