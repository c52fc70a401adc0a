"""Fit a trained network to a new task: its inputs, its resolution and its depth."""

import math
from collections.abc import Iterator
from dataclasses import replace

from chimera.backbones.architectures import LEAST_SIDE, native_size
from chimera.core.space import Space
from chimera.models.network.edits import splice, within_bounds
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Backbone, Trunk
from chimera.runtime.genome import Genome, Head
from chimera.runtime.shapes import ShapeError, cost, input_channels, input_size, shapes
from chimera.runtime.task import Task

SIDES = PORTFOLIO.fine_tuned.sides


def on_backbone(backbone: Backbone) -> Genome:
    """The whole of it, with its first half frozen, at the size that most were published for."""
    last, usual = len(backbone.stages) - 1, min(backbone.native, (224, 224))
    layers = (Trunk("trunk", backbone, last, len(backbone.stages) // 2),)
    return Genome((len(backbone.mean), *backbone.nearest(*usual)), 1, layers, head=Head("avg"))


def _readable(genome: Genome, *size: float) -> tuple[int, ...]:
    if genome.trunk:
        return genome.trunk.backbone.nearest(*size)
    return tuple(max(1, round(length)) for length in size)


def adapt(genome: Genome, task: Task, space: Space) -> Genome:
    """The same layers at the same resolution, for other images and outputs.

    A student spends no operations on a mirror image.
    """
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
        mirrored=not space.teacher,
    )


def native(genome: Genome) -> Genome:
    """Make a network read the images at their own size, as in the paper."""
    return replace(genome, resolution=_readable(genome, *native_size(*genome.inputs[1:])))


def side(genome: Genome) -> int:
    """The side of a square with as many pixels as the network reads."""
    return round(math.prod(input_size(genome)) ** (1 / genome.dims))


def at_side(genome: Genome, length: float) -> Genome:
    """Make a network read about `length` squared pixels, in the images' proportions.

    Tiles keep their scale.
    """
    if genome.tiles:
        return replace(
            genome, tiles=(_readable(genome, length, length)[0], genome.tiles[1]), resolution=None
        )
    scale = length / math.prod(size := genome.inputs[1:]) ** (1 / genome.dims)
    return replace(genome, resolution=_readable(genome, *(old * scale for old in size)))


def stage_starts(genome: Genome) -> list[int]:
    """The positions at which the network can be cut: wherever the channels next change."""
    channels = [shape[0] for shape in shapes(genome)]
    return [at for at in range(1, len(genome.layers)) if channels[at + 1] != channels[at]]


def cut(genome: Genome, at: int) -> Genome:
    """Keep the layers before `at`. A hidden layer would no longer fit, so it goes too."""
    return replace(splice(genome, at, len(genome.layers)), head=replace(genome.head, hidden=()))


def shorter(genome: Genome) -> list[Genome]:
    """The network without its last stage, then without two, and so on."""
    if not (trunk := genome.trunk):
        return [cut(genome, at) for at in reversed(stage_starts(genome))]
    trunks = (replace(trunk, stage=n, frozen=min(trunk.frozen, n)) for n in range(trunk.stage))
    return [replace(cut(genome, 1), layers=(shortened,)) for shortened in trunks][::-1]


def smaller(genome: Genome) -> Iterator[Genome]:
    """The network at each usable resolution, from its own down."""
    enlarged = PORTFOLIO.fine_tuned.most_enlarged
    most = max(enlarged * math.prod(genome.inputs[1:]) ** (1 / genome.dims), LEAST_SIDE)
    lengths = {length for length in (*SIDES, side(genome)) if length <= min(side(genome), most)}
    for length in sorted(lengths, reverse=True):
        try:
            cost(resized := at_side(genome, length))
        except ShapeError:
            continue
        yield resized


def allowed_cuts(genome: Genome, space: Space) -> list[Genome]:
    """The whole network and then each shorter one, where its smallest size keeps the bounds."""
    cuts = [genome, *shorter(genome)]
    return [g for g in cuts if within_bounds([g, *smaller(g)][-1], space)]
