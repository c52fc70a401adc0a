"""Fit a trained network to a new task, and size it to the time that its fine-tuning has."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from chimera.core.speed import Speed
from chimera.runtime.genome import Genome, Head
from chimera.runtime.shapes import (
    ShapeError,
    cost,
    input_channels,
    input_size,
    layer_output,
    shapes,
)
from chimera.runtime.task import Task
from chimera.spaces.edits import splice, within_bounds
from chimera.spaces.models import LEAST_SIDE, native_size
from chimera.spaces.space import Space

SIDES = (32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 288, 384)
_MOST_ENLARGED = 7
_GOOD_SIDE = 64  # below this, a network gives up epochs sooner than pixels
_TILE, _TILED_FROM = (128, 3), 512  # the first tiles, and the shorter side that calls for them
_EARLY_WEIGHTS = 0.02


def adapt(genome: Genome, task: Task, space: Space) -> Genome:
    """The same layers at the same resolution, for other images and outputs."""
    stem = replace(genome.stem, rgb=task.shape[0] == 1 and input_channels(genome) == 3)
    return Genome(
        inputs=task.shape,
        outputs=len(task.names),
        layers=genome.layers,
        stem=stem,
        head=genome.head,
        resolution=input_size(genome),
        augment=space.fixed_augment,
        pretrained=True,
    )


def native(genome: Genome) -> Genome:
    """At the images' own size, as in the paper."""
    return replace(genome, resolution=native_size(*genome.inputs[1:]))


def side(genome: Genome) -> int:
    """The side of a square with as many pixels as the network reads."""
    return round(math.sqrt(math.prod(input_size(genome))))


def at_side(genome: Genome, length: float) -> Genome:
    """With about `length` squared pixels, in the images' proportions. Tiles keep their scale."""
    if genome.tiles:
        return replace(genome, tiles=(round(length), genome.tiles[1]), resolution=None)
    _, height, width = genome.inputs
    scale = length / math.sqrt(height * width)
    return replace(genome, resolution=(max(1, round(height * scale)), max(1, round(width * scale))))


def stage_starts(genome: Genome) -> list[int]:
    """The positions at which the network can be cut: wherever the channels next change."""
    channels = [shape[0] for shape in shapes(genome)]
    return [at for at in range(1, len(genome.layers)) if channels[at + 1] != channels[at]]


def cut(genome: Genome, at: int) -> Genome:
    """Only the layers before `at`. A hidden layer would no longer fit, so it goes too."""
    return replace(splice(genome, at, len(genome.layers)), head=replace(genome.head, hidden=()))


def thawed(genome: Genome) -> Genome:
    """Only the first layers stay frozen: they take much of the time, and have little to learn."""
    sizes = [
        layer_output(layer, shape)[1].params
        for layer, shape in zip(genome.layers, shapes(genome), strict=False)
    ]
    early = sum(total <= _EARLY_WEIGHTS * sum(sizes) for total in itertools.accumulate(sizes))
    return replace(genome, frozen=min(genome.frozen, early))


def wanted_images(rows: int) -> float:
    """What fine-tuning needs to see: four epochs of 1,000 rows, and one of 40,000.

    That is little, because time spent on resolution gains more than time spent on epochs.
    """
    return 4000 * (rows / 1000) ** 0.625


def _smaller(genome: Genome) -> Iterator[Genome]:
    most = max(_MOST_ENLARGED * math.sqrt(math.prod(genome.inputs[1:])), LEAST_SIDE)
    lengths = {length for length in (*SIDES, side(genome)) if length <= min(side(genome), most)}
    for length in sorted(lengths, reverse=True):
        try:
            cost(resized := at_side(genome, length))
        except ShapeError:
            continue
        yield resized


@dataclass(frozen=True)
class Allowance:
    """The time in which one network must train on `rows` and score `scored_rows`."""

    speed: Speed
    seconds: float
    rows: int
    scored_rows: int

    def images(self, genome: Genome) -> float:
        scoring = self.speed.scoring_seconds(replace(genome, augment=("hflip",)), self.scored_rows)
        return self.speed.images(genome, max(self.seconds - scoring, 0))


def sized_to(genome: Genome, allowance: Allowance, space: Space, share: float = 1) -> Genome:
    """The highest resolution, up to its own, at which it gets this share of enough training."""
    for resized in (options := list(_smaller(genome)) or [genome]):
        wanted = wanted_images(allowance.rows) / (1 if side(resized) > _GOOD_SIDE else 4)
        wanted = share * min(wanted, space.max_epochs * allowance.rows)  # type: ignore[attr-defined]
        if allowance.images(resized) >= wanted and within_bounds(resized, space):
            return resized
    return options[-1]


def allowed_cuts(genome: Genome, space: Space) -> list[Genome]:
    """The whole network and then each shorter one, where its smallest size keeps the bounds."""
    cuts = [genome, *(cut(genome, at) for at in reversed(stage_starts(genome)))]
    return [g for g in cuts if within_bounds([g, *_smaller(g)][-1], space)]


def first_trials(
    genome: Genome, allowance: Allowance, trial_seconds: float, space: Space
) -> list[Genome]:
    """The whole network and one without its last stage, each at the size that it could train at.

    Large images are also tried as tiles.
    All are frozen, unless even a brief trial can fine-tune them for two epochs.
    """
    if cost(genome).params > 2 * cost(replace(genome, head=Head("avg"))).params:
        genome = replace(genome, head=Head("avg"))  # as with VGG, whose head is most of its weights
    found = []
    choices = allowed_cuts(genome, space)[:2]
    if min(genome.inputs[1:]) >= _TILED_FROM:
        choices[1:1] = allowed_cuts(replace(choices[-1], tiles=_TILE, resolution=None), space)[:1]
    for kept in choices:
        kept = sized_to(thawed(replace(kept, frozen=len(kept.layers))), allowance, space)
        if allowance.speed.images(kept, trial_seconds) < 2 * allowance.rows:
            kept = replace(kept, frozen=len(kept.layers))
        found.append(kept)
    return found
