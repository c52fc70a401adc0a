"""What a probe can be: its starts, the cheap mutations of its taps, and the dear ones."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from chimera.core.space import MIRRORS, Space
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import POOLS, Backbone, Pass, Tap, Taps
from chimera.runtime.genome import Genome
from chimera.runtime.task import Task

_SIZES = PORTFOLIO.probes
_ALL_AXES = 0b111
TapSet = frozenset[Tap]


@dataclass(frozen=True)
class ProbeSources:
    """The backbones that a job reads out, and what it must know of the data for that."""

    backbones: tuple[Backbone, ...]
    levels: tuple[tuple[float, float], ...]
    rows: int  # that a fit may use: the training rows, and then the searched validation rows
    logged: tuple[tuple[Tap, ...], ...] = ()  # the taps of earlier probes

    def genome(self, task: Task, taps: Iterable[Tap]) -> Genome:
        gene = Taps("taps", tuple(ordered(taps)), self.levels)
        return Genome(task.shape, len(task.names), (gene,), pretrained=True)


def taps_of(genome: Genome) -> TapSet:
    assert genome.probe
    return frozenset(genome.probe.taps)


def ordered(taps: Iterable[Tap]) -> list[Tap]:
    """A set's own order differs from process to process."""
    return sorted(taps, key=lambda t: (_name(t), t.stage, t.pool))


def _name(tap: Tap) -> tuple[str, tuple[int, int], float, int, int, bool, int]:
    one = tap.source
    return one.backbone.digest, one.size, one.crop, tap.mirrors, one.slabs, one.brightest, tap.axes


def at_side(backbone: Backbone, task: Task, side: float) -> Pass:
    """With about `side` squared pixels, in the images' proportions. A volume's views are square."""
    if task.dims == 3:
        return Pass(backbone, backbone.nearest(side, side), slabs=_SIZES.slabs[0])
    _, height, width = task.shape
    scale = side / math.sqrt(height * width)
    return Pass(backbone, backbone.nearest(height * scale, width * scale))


def first_passes(backbone: Backbone, task: Task) -> list[Pass]:
    """At the usual side, and then at each smaller one."""
    sides = sorted((side for side in _SIZES.sides if side <= _SIZES.first_side), reverse=True)
    return list(dict.fromkeys(at_side(backbone, task, side) for side in sides))


def whole(one: Pass, task: Task, mirrors: int = 0) -> TapSet:
    """Every stage, in as many of the usual poolings as keep its output layer small."""
    pools = [pool for pool in _SIZES.pools if pool != "token" or one.backbone.token]
    channels = sum(stage.channels for stage in one.backbone.stages)
    widths = itertools.accumulate(POOLS[pool] * channels * len(task.names) for pool in pools)
    pools = pools[: max(sum(width <= _SIZES.most_weights for width in widths), 1)]
    stages = range(len(one.backbone.stages))
    axes = _ALL_AXES if one.slabs else 1
    return frozenset(Tap(one, stage, pool, mirrors, axes) for stage in stages for pool in pools)


def is_whole(taps: TapSet, task: Task) -> bool:
    """Whether these are the taps of one or more passes, as they start."""
    passes = {(tap.source, tap.mirrors) for tap in taps}
    return taps == frozenset[Tap]().union(*(whole(one, task, mirrors) for one, mirrors in passes))


def by_stage(taps: TapSet) -> list[TapSet]:
    """The deepest first."""
    stages = sorted({tap.stage for tap in taps}, reverse=True)
    return [frozenset(tap for tap in taps if tap.stage == stage) for stage in stages]


def _toggled(taps: TapSet, part: Iterable[Tap]) -> TapSet:
    part = frozenset(part)
    return taps - part if taps & part else taps | part


def _depth(taps: TapSet, stock: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Add or drop one stage of one pass."""
    model = rng.choice(ordered(taps))
    stage = rng.randrange(len(model.source.backbone.stages))
    return _toggled(taps, (replace(t, stage=stage) for t in taps if _name(t) == _name(model)))


def _pooling(taps: TapSet, stock: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Add or drop one pooling, at every stage."""
    pool = rng.choice(list(POOLS))
    able = (tap for tap in taps if pool != "token" or tap.source.backbone.token)
    return _toggled(taps, (replace(tap, pool=pool) for tap in able))


def _focus(taps: TapSet, stock: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Keep one pooling, or one pass."""
    model, by_pool = rng.choice(ordered(taps)), rng.random() < 0.5
    return frozenset(
        t for t in taps if (t.pool == model.pool if by_pool else _name(t) == _name(model))
    )


def _join(taps: TapSet, stock: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Add a stage of any pass that has run."""
    return taps | rng.choice(by_stage(rng.choice(stock)))


def _axes(taps: TapSet, stock: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Read a volume along one axis, along each apart, or along all as one."""
    chosen = rng.choice([(1,), (2,), (4,), (1, 2, 4), (1, 2, 4), (_ALL_AXES,)])
    return frozenset(replace(t, axes=a) if t.source.slabs else t for t in taps for a in chosen)


CHEAP: dict[str, Callable[[TapSet, Sequence[TapSet], random.Random], TapSet]] = {
    "depth": _depth,
    "pooling": _pooling,
    "focus": _focus,
    "join": _join,
    "axes": _axes,
}


def random_taps(stock: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Some stages of the passes that have run, in some of their poolings."""
    stages = [stage for taps in stock for stage in by_stage(taps)]
    taps = frozenset[Tap]().union(*rng.sample(stages, rng.randint(1, min(len(stages), 4))))
    pools = sorted({tap.pool for tap in taps})
    kept = rng.sample(pools, rng.randint(1, len(pools)))
    return frozenset(tap for tap in taps if tap.pool in kept)


def dear(taps: TapSet, task: Task, space: Space) -> Iterator[tuple[str, TapSet]]:
    """Mutations of one pass's taps that need another run of the backbone, each with its kind."""
    model = ordered(taps)[0]
    one, mirrors = model.source, model.mirrors
    for bit, name in enumerate(MIRRORS[:3]):
        square = name != "transpose" or one.size[0] == one.size[1]
        if square and not mirrors >> bit & 1 and (space.augment == "auto" or name in space.augment):
            yield name, whole(one, task, mirrors | 1 << bit)
    side = math.sqrt(math.prod(one.size))
    most = _SIZES.most_enlarged * math.prod(task.shape[1:]) ** (1 / task.dims) * one.crop
    for larger in [length for length in _SIZES.sides if _SIZES.step * side <= length <= most][:1]:
        yield "enlarge", whole(replace(one, size=at_side(one.backbone, task, larger).size), task)
    for crop in [crop for crop in _SIZES.crops if crop < one.crop][:1]:
        yield "crop", whole(replace(one, crop=crop), task)
    if one.slabs and not one.brightest:
        yield "brightest", whole(replace(one, brightest=True), task)
    for slabs in [n for n in _SIZES.slabs if 0 < one.slabs < n <= min(task.shape[1:])][:1]:
        yield "slice", whole(replace(one, slabs=slabs), task)
