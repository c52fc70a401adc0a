"""The U-Nets that a search can try: their designs and their mutations."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chimera.backbones.features import Levels
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Backbone, UNet
from chimera.runtime.genome import Genome

_LEVELS, _DEPTHS, _WIDTHS, _SHRINKS = range(3, 7), range(1, 4), range(8, 257), (1, 2, 4)
FLIPS = ("hflip", "vflip", "transpose")


@dataclass(frozen=True)
class UNetSources:
    backbones: tuple[Backbone, ...]
    levels: Levels


def suits(backbone: Backbone) -> bool:
    """Whether it reads any size, and each of its stages halves the one before."""
    strides = [stage.stride for stage in backbone.stages]
    halves = strides == [strides[0] * 2**n for n in range(len(strides))]
    return bool(backbone.step) and not backbone.token and halves and strides[0] in (2, 4, 8)


def designs(backbones: Sequence[Backbone], scratch: bool, levels: Levels) -> list[UNet]:
    """The portfolio's, on each backbone. With none, all of them start from scratch."""
    return [
        UNet("unet", levels, design.shrink, design.widths, design.depths, backbone)
        for design in PORTFOLIO.unets.designs
        for backbone in (backbones or [None] if design.pretrained else [None] * scratch)
    ]


def _edited(genome: Genome, **changes: object) -> Genome:
    assert genome.unet
    return replace(genome, layers=(replace(genome.unet, **changes),))  # type: ignore[arg-type]


def _with(values: tuple[int, ...], at: int, value: int, allowed: range) -> tuple[int, ...]:
    return (*values[:at], value, *values[at + 1 :]) if value in allowed else values


def _thaw(genome: Genome, gene: UNet, rng: random.Random) -> Genome:
    """Let the backbone train too."""
    return _edited(genome, tuned=bool(gene.backbone))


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


def _augment(genome: Genome, gene: UNet, rng: random.Random) -> Genome:
    """Stop mirroring and turning, as a class that is left or up needs, or start again."""
    return replace(genome, augment=() if genome.augment else tuple(sorted(FLIPS)))


# One that has nothing to act on gives the genome as it was.
MUTATIONS: dict[str, Callable[[Genome, UNet, random.Random], Genome]] = {
    "thaw": _thaw,
    "deepen": _deepen,
    "widen": _widen,
    "context": _context,
    "resolution": _resolution,
    "augment": _augment,
}
