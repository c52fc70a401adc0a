"""Small edits to a genome, and the bounds that every result must keep."""

import random
from collections.abc import Callable
from dataclasses import replace

from chimera.core.space import Space
from chimera.runtime.genome import Conv, Genome, Layer, Pool, Residual, convolutions
from chimera.runtime.shapes import ShapeError, mflops

# A mutation returns None where it has nothing to act on.
Mutation = Callable[[Genome, Space, random.Random], Genome | None]


def new_id(rng: random.Random) -> str:
    return f"n{rng.getrandbits(40):010x}"


def splice(genome: Genome, start: int, stop: int, *layers: Layer) -> Genome:
    """Put `layers` in the place of `genome.layers[start:stop]`. What follows is unfrozen."""
    edited = (*genome.layers[:start], *layers, *genome.layers[stop:])
    return replace(genome, layers=edited, frozen=min(genome.frozen, start))


def map_convolutions(genome: Genome, change: Callable[[Conv], Conv]) -> Genome:
    def edit(layer: Layer) -> Layer:
        if isinstance(layer, Residual):
            return replace(layer, body=tuple(map(change, layer.body)))
        return change(layer) if isinstance(layer, Conv) else layer

    return replace(genome, layers=tuple(map(edit, genome.layers)))


def within_bounds(genome: Genome, space: Space) -> bool:
    """Whether the genome builds and keeps the user's bounds."""
    s = space
    try:
        if not s.holds_weights_of(genome) or mflops(genome) > (s.max_mflops or float("inf")):
            return False
    except ShapeError:
        return False
    convs = convolutions(genome.layers)
    pools = [layer for layer in genome.layers if isinstance(layer, Pool)]
    types = {"conv" for _ in convs} | {"max" for conv in convs if conv.pool > 1}
    windows: list[Conv | Pool] = [*convs, *pools]
    return (
        s.min_depth <= len(genome.layers) <= s.max_depth
        and types | {pool.mode for pool in pools} <= set(s.layer_types)
        and all(s.min_channels <= conv.channels <= s.max_channels for conv in convs)
        and all(s.min_kernel <= w.kernel <= s.max_kernel for w in windows)
        and all(w.stride <= s.max_stride for w in windows)
    )
