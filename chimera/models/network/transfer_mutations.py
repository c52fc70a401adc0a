"""The fast recipe's mutations of a pretrained network. They leave any other network alone."""

import random
from dataclasses import replace

from chimera.core.space import Space
from chimera.models.network.transfer import SIDES, at_side, cut, shorter, side, stage_starts
from chimera.runtime.genome import Conv, Genome, Pool


def resolution(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Read the images up to half as large again, or a third smaller."""
    near = [length for length in SIDES if 1.1 < max(r := length / side(genome), 1 / r) <= 1.5]
    return at_side(genome, rng.choice(near)) if genome.pretrained and near else None


def stride(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Halve or double one of the first two layers' strides, and the resolution with it."""
    first = [(at, g) for at, g in enumerate(genome.layers[:2]) if isinstance(g, Conv | Pool)]
    if not genome.pretrained or not first:
        return None
    at, layer = rng.choice(first)
    changed = replace(layer, stride=1 if layer.stride > 1 else 2)
    layers = (*genome.layers[:at], changed, *genome.layers[at + 1 :])
    return at_side(replace(genome, layers=layers), side(genome) * changed.stride / layer.stride)


def truncate(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Drop the last layer, or the last stage."""
    if genome.trunk:
        return next(iter(shorter(genome)), None)
    if not genome.pretrained or len(genome.layers) < 2:
        return None
    return cut(genome, rng.choice([len(genome.layers) - 1, *stage_starts(genome)[-1:]]))


def freeze(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Move the end of the frozen layers to another stage."""
    if not genome.pretrained:
        return None
    if trunk := genome.trunk:
        thawed = replace(trunk, frozen=rng.randint(0, trunk.stage))
        return replace(genome, layers=(thawed, *genome.layers[1:]), frozen=0)
    return replace(genome, frozen=rng.choice([0, *stage_starts(genome), len(genome.layers)]))
