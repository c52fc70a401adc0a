"""The U-Nets that a search can try: their designs and their mutations."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chimera.backbones.features import Levels
from chimera.data.regions.masks import Masks
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Backbone, UNet
from chimera.runtime.genome import Genome
from chimera.runtime.images import Array

_LEVELS, _DEPTHS, _WIDTHS, _SHRINKS = range(3, 7), range(1, 4), range(8, 257), (1, 2, 4)
_SIDED, _SIDED_IMAGES, _APART = 0.9, 4, 0.05  # of the images, their least number, and of a side
FLIPS = ("hflip", "vflip", "transpose")


@dataclass(frozen=True)
class UNetSources:
    backbones: tuple[Backbone, ...]
    levels: Levels
    flips: tuple[str, ...]  # those that keep the classes


def harmless_flips(masks: Masks, rows: Array) -> tuple[str, ...]:
    """Leave out a flip if one class is nearly always on one side of another, as a left lung is."""
    classes, weights = np.moveaxis(masks.targets[rows], -1, 0)
    areas = (classes[..., None] == np.arange(1, len(masks.legend.names))) * weights[..., None]
    sided = []
    for axis, places in enumerate(np.divmod(masks.points[rows], masks.classes.shape[2])):
        with np.errstate(invalid="ignore"):
            centres = np.einsum(
                "np,npk->nk", places / masks.sizes[rows, axis, None], areas
            ) / areas.sum(1)
        gaps = centres[:, :, None] - centres[:, None]
        both = np.isfinite(gaps).sum(0)
        sided.append(((both >= _SIDED_IMAGES) & ((gaps > _APART).sum(0) >= _SIDED * both)).any())
    wanted = not sided[1], not sided[0], not any(sided)
    return tuple(itertools.compress(FLIPS, wanted))


def suits(backbone: Backbone) -> bool:
    """Whether it reads any size, and each of its stages halves the one before."""
    strides = [stage.stride for stage in backbone.stages]
    halves = strides == [strides[0] * 2**n for n in range(len(strides))]
    return bool(backbone.step) and not backbone.token and halves and strides[0] in (2, 4, 8)


def designs(backbones: Sequence[Backbone], scratch: bool, levels: Levels) -> list[UNet]:
    """The portfolio's, on each backbone. With none, all of them start from scratch."""
    pretrained: Sequence[Backbone | None] = backbones or (None,)
    return [
        UNet("unet", levels, design.shrink, design.widths, design.depths, backbone)
        for design in PORTFOLIO.unets.designs
        for backbone in (pretrained if design.pretrained else (None,) * scratch)
    ]


def _edited(genome: Genome, **changes: object) -> Genome:
    assert genome.unet
    return replace(genome, layers=(replace(genome.unet, **changes),))  # type: ignore[arg-type]


def _with(values: tuple[int, ...], at: int, value: int, allowed: range) -> tuple[int, ...]:
    return (*values[:at], value, *values[at + 1 :]) if value in allowed else values


def _deepen(genome: Genome, gene: UNet, rng: random.Random) -> Genome:
    at = rng.randrange(len(gene.depths))
    return _edited(genome, depths=_with(gene.depths, at, gene.depths[at] + 1, _DEPTHS))


def _widen(genome: Genome, gene: UNet, rng: random.Random) -> Genome:
    at = rng.randrange(len(gene.widths))
    return _edited(
        genome, widths=_with(gene.widths, at, (gene.widths[at] + 8) * 5 // 32 * 8, _WIDTHS)
    )


def _context(genome: Genome, gene: UNet, rng: random.Random) -> Genome:
    """Add a coarser level, or drop the coarsest."""
    if (count := len(gene.widths) + rng.choice((-1, 1))) not in _LEVELS:
        return genome
    widths, depths = ((*values, values[-1])[:count] for values in (gene.widths, gene.depths))
    return _edited(genome, widths=widths, depths=depths)


def _resolution(genome: Genome, gene: UNet, rng: random.Random) -> Genome:
    shrink = rng.choice((gene.shrink // 2, gene.shrink * 2))
    return _edited(genome, shrink=shrink) if shrink in _SHRINKS else genome


# One that has nothing to act on gives the genome as it was.
MUTATIONS: dict[str, Callable[[Genome, UNet, random.Random], Genome]] = {
    "deepen": _deepen,
    "widen": _widen,
    "context": _context,
    "resolution": _resolution,
}
