"""The paper's four mutations. They touch only the feature extractor.

Inside a residual block, a convolution keeps the feature map's size, so that the shortcut fits.
"""

import math
import random
from dataclasses import replace

from chimera.core.space import Space
from chimera.models.network.edits import new_id, splice
from chimera.runtime.genome import Conv, Genome, Layer, Pool, Residual, convolutions
from chimera.runtime.shapes import shapes

FIRST_CHANNELS = (16, 64)  # for a convolution with no other to take its channels from


def add(genome: Genome, space: Space, rng: random.Random) -> Genome:
    """Insert a layer. A convolution takes its channels from its nearest neighbour."""
    if place := _inside_block(genome, rng):
        at, block, inner = place
        channels = block.body[inner - 1].channels if inner else shapes(genome)[at][0]
        new = _same_size(replace(block.body[inner], stride=1), channels, space, rng)
        return _splice_body(genome, at, block, inner, inner, new)
    at = rng.randint(0, len(genome.layers))
    return splice(genome, at, at, _draw(genome, _channels(genome, at, space, rng), space, rng))


def delete(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Remove a layer."""
    if not genome.layers:
        return None
    if place := _inside_block(genome, rng):
        at, block, inner = place
        keeps = block.body[inner].stride > 1 or inner == len(block.body) - 1
        return None if keeps else _splice_body(genome, at, block, inner, inner + 1)
    at = rng.randrange(len(genome.layers))
    return splice(genome, at, at + 1)


def change(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Redraw a layer. A convolution's channels go to between half and twice their number."""
    if not genome.layers:
        return None
    if place := _inside_block(genome, rng):
        at, block, inner = place
        channels = _half_to_twice(block.body[inner].channels, rng)
        new = _same_size(block.body[inner], channels, space, rng)
        return _splice_body(genome, at, block, inner, inner + 1, new)
    at = rng.randrange(len(genome.layers))
    channels = _half_to_twice(_channels(genome, at + 1, space, rng), rng)
    return splice(genome, at, at + 1, _draw(genome, channels, space, rng))


def reset(genome: Genome, space: Space, rng: random.Random) -> Genome | None:
    """Re-initialise some of the layers that have weights, by giving them new ids."""
    if place := _inside_block(genome, rng):
        at, block, inner = place
        new = replace(block.body[inner], id=new_id(rng))
        return _splice_body(genome, at, block, inner, inner + 1, new)
    weighted = [at for at, layer in enumerate(genome.layers) if not isinstance(layer, Pool)]
    if not weighted:
        return None
    for at in rng.sample(weighted, rng.randint(1, len(weighted))):
        genome = splice(genome, at, at + 1, replace(genome.layers[at], id=new_id(rng)))
    return genome


def _inside_block(genome: Genome, rng: random.Random) -> tuple[int, Residual, int] | None:
    """A convolution in a residual block. Each is as likely as any layer of the genome itself."""
    places = [
        (at, layer, inner)
        for at, layer in enumerate(genome.layers)
        if isinstance(layer, Residual)
        for inner in range(len(layer.body))
    ]
    return rng.choice([*places, *(None for _ in genome.layers)]) if places else None


def _splice_body(
    genome: Genome, at: int, block: Residual, start: int, stop: int, *convs: Conv
) -> Genome:
    body = (*block.body[:start], *convs, *block.body[stop:])
    return splice(genome, at, at + 1, replace(block, body=body))


def _same_size(like: Conv, channels: int, space: Space, rng: random.Random) -> Conv:
    kernel = rng.randint(space.min_kernel, space.max_kernel) | 1
    return replace(like, id=new_id(rng), channels=channels, kernel=kernel, padding=kernel // 2)


def _half_to_twice(channels: int, rng: random.Random) -> int:
    return rng.randint(math.ceil(channels / 2), 2 * channels)


def _channels(genome: Genome, at: int, space: Space, rng: random.Random) -> int:
    neighbours = convolutions(genome.layers[:at])[-1:] or convolutions(genome.layers[at:])
    if neighbours:
        return neighbours[0].channels
    return min(max(rng.randint(*FIRST_CHANNELS), space.min_channels), space.max_channels)


def _draw(genome: Genome, channels: int, space: Space, rng: random.Random) -> Layer:
    """A convolution with probability 5 pools / (5 pools + convolutions), else a pool."""
    convs = convolutions(genome.layers)
    pools = sum(isinstance(layer, Pool) for layer in genome.layers) + sum(c.pool > 1 for c in convs)
    modes = [mode for mode in space.layer_types if mode != "conv"]
    odds = 5 * pools / (5 * pools + len(convs)) if genome.layers else 1
    kernel = rng.randint(space.min_kernel, space.max_kernel)
    stride = rng.randint(1, min(kernel, space.max_stride))
    padding = rng.randint(0, kernel // 2)
    if not modes or ("conv" in space.layer_types and rng.random() < odds):
        return Conv(new_id(rng), channels, kernel, stride, padding, any(c.norm for c in convs))
    return Pool(new_id(rng), rng.choice(modes), kernel, stride, padding)
