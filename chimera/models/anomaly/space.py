"""The patch scorers that a search can try: their passes, designs and mutations."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from chimera.backbones.features import Levels
from chimera.backbones.maps import DISK_BYTES, map_bytes, mapped_stages
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Backbone, Pass, Patches, PatchScoring
from chimera.runtime.task import Task

_SIZES = PORTFOLIO.anomalies
_SHRINKING = 0.97  # from one side to the next
_TOPS = (0.0, 0.01, 0.05, 0.25)
_PER_CENTRE = 8  # patches, at least


def sides_for(task: Task) -> Iterator[float]:
    """The square roots of the areas to read, from the largest. Small images are enlarged."""
    own, probes = math.sqrt(math.prod(task.shape[1:])), PORTFOLIO.probes
    side = max(own, min(probes.most_enlarged * own, probes.sides[-1]), probes.sides[0])
    while side >= probes.sides[0]:
        yield side
        side *= _SHRINKING


def pass_at(backbone: Backbone, task: Task, side: float) -> Pass:
    """A pass of about `side` squared pixels, in the images' proportions, and in tiles if large."""
    if not backbone.step:
        return Pass(backbone, backbone.native)
    unit, scale = backbone.unit, side / math.sqrt(math.prod(task.shape[1:]))
    height, width = (max(round(scale * length / unit), 1) * unit for length in task.shape[1:])
    tile = PORTFOLIO.heads.attention_tile if backbone.token else PORTFOLIO.heads.tile
    return Pass(backbone, (height, width), tile=tile // unit * unit * (height * width > tile**2))


def fits_the_disk(passes: Sequence[Pass], images: int) -> bool:
    return images * sum(map(map_bytes, passes)) <= DISK_BYTES


def designs(source: Pass, levels: Levels) -> list[Patches]:
    """Each scorer on this pass."""
    stages = tuple(mapped_stages(source.backbone))
    return [
        Patches("patches", source, levels, stages, scorer, centres, _SIZES.top)
        for scorer, centres in _SIZES.centres.items()
    ]


def sized(gene: Patches, good_images: int) -> Patches:
    """The gene with as many centres as so many good images can give."""
    patches = good_images * gene.cells
    most = patches if gene.scorer == "nearest" else max(patches // _PER_CENTRE, 1)
    return replace(gene, centres=min(_SIZES.centres[gene.scorer], most))


def _scorer(gene: Patches, passes: Sequence[Pass], rng: random.Random) -> Patches:
    scorers: list[PatchScoring] = list(_SIZES.centres)
    return replace(gene, scorer=rng.choice(scorers))


def _stages(gene: Patches, passes: Sequence[Pass], rng: random.Random) -> Patches:
    stage = rng.choice(mapped_stages(gene.source.backbone))
    return replace(gene, stages=tuple(sorted(set(gene.stages) ^ {stage})) or gene.stages)


def _smoothing(gene: Patches, passes: Sequence[Pass], rng: random.Random) -> Patches:
    return replace(gene, smoothing=4 - gene.smoothing)


def _top(gene: Patches, passes: Sequence[Pass], rng: random.Random) -> Patches:
    return replace(gene, top=rng.choice(_TOPS))


def _pass(gene: Patches, passes: Sequence[Pass], rng: random.Random) -> Patches:
    """Read another backbone or resolution, of those that have run."""
    source = rng.choice(passes)
    return replace(gene, source=source, stages=tuple(mapped_stages(source.backbone)))


# One that has nothing to act on gives the gene as it was.
MUTATIONS: dict[str, Callable[[Patches, Sequence[Pass], random.Random], Patches]] = {
    "scorer": _scorer,
    "stages": _stages,
    "smoothing": _smoothing,
    "top": _top,
    "pass": _pass,
}
