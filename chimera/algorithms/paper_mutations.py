"""The paper's four mutations. They touch only the feature extractor."""

import math
import random
from dataclasses import replace

from chimera.algorithms.edits import new_id, splice
from chimera.config import Settings
from chimera.runtime.genome import Conv, Genome, Layer, Pool, convolutions

FIRST_CHANNELS = (16, 64)  # for a convolution with no other to take its channels from


def add(genome: Genome, settings: Settings, rng: random.Random) -> Genome:
    """Insert a layer. A convolution takes its channels from its nearest neighbour."""
    at = rng.randint(0, len(genome.layers))
    return splice(
        genome, at, at, _draw(genome, _channels(genome, at, settings, rng), settings, rng)
    )


def delete(genome: Genome, settings: Settings, rng: random.Random) -> Genome | None:
    """Remove a layer."""
    if not genome.layers:
        return None
    at = rng.randrange(len(genome.layers))
    return splice(genome, at, at + 1)


def change(genome: Genome, settings: Settings, rng: random.Random) -> Genome | None:
    """Redraw a layer. A convolution's channels go to between half and twice their number."""
    if not genome.layers:
        return None
    at = rng.randrange(len(genome.layers))
    channels = _channels(genome, at + 1, settings, rng)
    channels = rng.randint(math.ceil(channels / 2), 2 * channels)
    return splice(genome, at, at + 1, _draw(genome, channels, settings, rng))


def reset(genome: Genome, settings: Settings, rng: random.Random) -> Genome | None:
    """Re-initialise some of the layers that have weights, by giving them new ids."""
    weighted = [at for at, layer in enumerate(genome.layers) if not isinstance(layer, Pool)]
    if not weighted:
        return None
    for at in rng.sample(weighted, rng.randint(1, len(weighted))):
        genome = splice(genome, at, at + 1, replace(genome.layers[at], id=new_id(rng)))
    return genome


def _channels(genome: Genome, at: int, settings: Settings, rng: random.Random) -> int:
    neighbours = convolutions(genome.layers[:at])[-1:] or convolutions(genome.layers[at:])
    if neighbours:
        return neighbours[0].channels
    return min(max(rng.randint(*FIRST_CHANNELS), settings.min_channels), settings.max_channels)


def _draw(genome: Genome, channels: int, settings: Settings, rng: random.Random) -> Layer:
    """A convolution with probability 5 pools / (5 pools + convolutions), else a pool."""
    convs = convolutions(genome.layers)
    pools = sum(isinstance(layer, Pool) for layer in genome.layers) + sum(c.pool > 1 for c in convs)
    modes = [mode for mode in settings.layer_types if mode != "conv"]
    odds = 5 * pools / (5 * pools + len(convs)) if genome.layers else 1
    kernel = rng.randint(settings.min_kernel, settings.max_kernel)
    stride = rng.randint(1, min(kernel, settings.max_stride))
    padding = rng.randint(0, kernel // 2)
    if not modes or ("conv" in settings.layer_types and rng.random() < odds):
        return Conv(new_id(rng), channels, kernel, stride, padding, any(c.norm for c in convs))
    return Pool(new_id(rng), rng.choice(modes), kernel, stride, padding)
