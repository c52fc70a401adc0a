"""The heads that a search can try: the passes that they read, their designs and their mutations."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from chimera.backbones.maps import DISK_BYTES, MEMORY_BYTES, map_bytes, mapped_stages
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources
from chimera.runtime.backbones import Backbone, HeadPool, MapHead, Pass
from chimera.runtime.task import Task

_SIZES = PORTFOLIO.heads
_KERNELS, _MOST_BLOCKS = (1, 3, 5), 3
_SHRINKING = 0.95  # from one size of pass to the next


def keeps_budget(source: Pass, sources: ProbeSources) -> bool:
    """Whether this pass's maps fit the memory and the disk."""
    each = map_bytes(source)
    return each * sources.fitted_rows <= MEMORY_BYTES and each * sources.images <= DISK_BYTES


def passes_for(backbone: Backbone, task: Task, sources: ProbeSources) -> Iterator[Pass]:
    """Those that keep the budget, from the images' own size down."""
    unit, scale = backbone.unit, 1.0
    tile = (_SIZES.attention_tile if backbone.token else _SIZES.tile) // unit * unit
    while backbone.step and scale * max(task.shape[1:]) >= unit:
        height, width = (max(round(scale * side / unit), 1) * unit for side in task.shape[1:])
        source = Pass(backbone, (height, width), tile=tile * (max(height, width) > tile))
        if keeps_budget(source, sources):
            yield source
        scale *= _SHRINKING


def designs(source: Pass, sources: ProbeSources) -> list[MapHead]:
    """The portfolio's heads on this pass."""
    last = mapped_stages(source.backbone)[-1]
    return [
        MapHead(
            id="head",
            source=source,
            levels=sources.levels,
            stages=tuple(sorted({min(stage, last) for stage in design.stages})),
            grid=min(design.grid, last),
            width=design.width,
            kernels=design.kernels,
            pool=design.pool,
            copies=_SIZES.copies,
        )
        for design in _SIZES.designs
    ]


def _stages(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    """Add or drop a stage, or join the stages on the cells of another."""
    stage = rng.choice(mapped_stages(gene.source.backbone))
    if stage in gene.stages and rng.random() < 0.5:
        return replace(gene, grid=stage)
    stages = tuple(sorted(set(gene.stages) ^ {stage})) or gene.stages
    return replace(gene, stages=stages, grid=gene.grid if gene.grid in stages else stages[0])


def _deepen(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    return replace(gene, kernels=(*gene.kernels, rng.choice(_KERNELS[:2]))[:_MOST_BLOCKS])


def _delete(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    return replace(gene, kernels=gene.kernels[:-1])


def _width(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    nearest = sorted(_SIZES.widths, key=lambda width: abs(math.log(width / gene.width)))
    return replace(gene, width=rng.choice(nearest[1:3]))


def _kernel(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    kernels = list(gene.kernels)
    if kernels:
        kernels[rng.randrange(len(kernels))] = rng.choice(_KERNELS)
    return replace(gene, kernels=tuple(kernels))


def _pooling(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    return replace(gene, pool=rng.choice(get_args(HeadPool)))


def _resolution(gene: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    """Read another of the passes that have run."""
    return replace(gene, source=rng.choice(passes))


# One that has nothing to act on gives the gene as it was.
MUTATIONS: dict[str, Callable[[MapHead, Sequence[Pass], random.Random], MapHead]] = {
    "stages": _stages,
    "deepen": _deepen,
    "delete": _delete,
    "width": _width,
    "kernel": _kernel,
    "pooling": _pooling,
    "resolution": _resolution,
}


def random_head(like: MapHead, passes: Sequence[Pass], rng: random.Random) -> MapHead:
    """Draw any head on the passes that have run."""
    mapped = mapped_stages(like.source.backbone)
    stages = tuple(sorted(rng.sample(mapped, rng.randint(1, len(mapped)))))
    return replace(
        like,
        source=rng.choice(passes),
        stages=stages,
        grid=rng.choice(stages),
        width=rng.choice(_SIZES.widths),
        kernels=tuple(rng.choices(_KERNELS, k=rng.randrange(_MOST_BLOCKS))),
        pool=rng.choice(get_args(HeadPool)),
    )
