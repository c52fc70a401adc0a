"""The fast recipe's mutations.

`widen`, `deepen`, `kernel` and `residual` leave the network's function as it was, given
`training.inherit`. The others keep the weights that still fit.
"""

import random
from dataclasses import replace

from chimera.core.space import AUGMENTATIONS, Space
from chimera.models.network.edits import map_convolutions, new_id, splice
from chimera.runtime.genome import Conv, Genome, Head, Residual, convolutions
from chimera.runtime.shapes import shapes

EVERY_CELL = 64  # a head's grid side that stands for the whole feature map
HEAD_WIDTH = 128


def scale_channels(channels: int, factor: float) -> int:
    """CPU and GPU kernels work on blocks of 8 channels, so other counts waste time."""
    return max(8, 8 * round(channels * factor / 8))


def _plain(genome: Genome) -> list[tuple[int, Conv]]:
    return [(at, layer) for at, layer in enumerate(genome.layers) if isinstance(layer, Conv)]


def widen(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Give one convolution half as many channels again."""
    if not (convs := convolutions(genome.layers[genome.frozen :])):
        return None
    chosen = rng.choice(convs)
    wider = replace(chosen, channels=max(chosen.channels + 8, scale_channels(chosen.channels, 1.5)))
    child = map_convolutions(genome, lambda conv: wider if conv is chosen else conv)
    return None if _follows_input(genome, chosen) else child


def _follows_input(genome: Genome, conv: Conv) -> bool:
    blocks = (layer for layer in genome.layers if isinstance(layer, Residual))
    return any(block.body[-1] is conv and not block.project for block in blocks)


def kernel(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Add a rim to one convolution's kernel."""
    if not (convs := _plain(genome)):
        return None
    at, conv = rng.choice(convs)
    child = splice(
        genome, at, at + 1, replace(conv, kernel=conv.kernel + 2, padding=conv.padding + 1)
    )
    return child if shapes(child) == shapes(genome) else None


def _after_relu(genome: Genome, rng: random.Random) -> tuple[int, int] | None:
    """A place whose input is not negative, so a further ReLU changes nothing, and its channels."""
    if not (convs := _plain(genome)):
        return None
    at = rng.randint(convs[0][0] + 1, len(genome.layers))
    return at, shapes(genome)[at][0]


def deepen(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Insert a convolution that starts as the identity."""
    if not (place := _after_relu(genome, rng)):
        return None
    at, channels = place
    return splice(genome, at, at, Conv(new_id(rng), channels))


def residual(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Insert a residual block whose branch starts at zero."""
    if not (place := _after_relu(genome, rng)):
        return None
    at, channels = place
    body = tuple(Conv(new_id(rng), channels) for _ in range(rng.randint(1, 2)))
    return splice(genome, at, at, Residual(new_id(rng), body))


def downsample(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Add or remove the pool after one convolution."""
    if not (convs := _plain(genome)):
        return None
    at, conv = rng.choice(convs)
    return splice(genome, at, at + 1, replace(conv, pool=1 if conv.pool > 1 else 2))


def stem(genome: Genome, space: Space, rng: random.Random) -> Genome:
    """Add or remove the coordinate channels, or halve or double the stem's stride."""
    old = genome.stem
    if not old.kernel or rng.random() < 0.6:
        return replace(genome, stem=replace(old, coordinates=not old.coordinates))
    stride = rng.choice([max(1, old.stride // 2), 2 * old.stride])
    return replace(genome, stem=replace(old, kernel=max(old.kernel, stride), stride=stride))


def head(genome: Genome, space: Space, rng: random.Random) -> Genome:
    """Change how the head pools, how much position it keeps, or its hidden layer."""
    old, every = genome.head, EVERY_CELL
    grids = [(1, 1), (2, 2), (every, every), (1, every), (every, 1)]
    choices: list[Head] = [
        replace(old, pool="avg" if old.pool == "max" else "max"),
        replace(old, grid=rng.choice(grids)),
        replace(old, grid=rng.choice(grids), pool=rng.choice(["max", "avg"])),
        replace(old, hidden=() if old.hidden else (HEAD_WIDTH,), norm=not old.hidden),
    ]
    return replace(genome, head=rng.choice(choices))


def tiles(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Read smaller or larger tiles at the same scale, or another number of them."""
    if not genome.tiles or genome.resolution:
        return None
    side, grid = genome.tiles
    choices = [(max(16, side * 2 // 3), grid + 1), (side * 3 // 2, max(2, grid - 1))]
    return replace(genome, tiles=rng.choice([*choices, (side, min(grid + 2, 12))]))


def possible_augmentations(genome: Genome) -> list[str]:
    depth, height, width = (None, *genome.view)[-3:]
    able = {"transpose": height == width, "dflip": bool(depth), "dtranspose": depth == height}
    return [name for name in AUGMENTATIONS if able.get(name, True)]


def augment(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Switch one augmentation on or off, unless the user has fixed them."""
    if space.augment != "auto":
        return None
    toggled = set(genome.augment) ^ {rng.choice(possible_augmentations(genome))}
    return replace(genome, augment=tuple(sorted(toggled)))
