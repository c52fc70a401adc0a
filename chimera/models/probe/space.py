"""What a linear probe can read: the portfolio's entries, and the bees' mutations of them.

A tap is one pooling of one stage of a backbone's pass, and a probe's genome is a set of taps.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import POOLS, Backbone, Pass, Tap, Taps
from chimera.runtime.genome import Genome
from chimera.runtime.task import Task

_SIZES = PORTFOLIO.probes
_ALL_AXES = 0b111
TapSet = frozenset[Tap]


@dataclass(frozen=True)
class ProbeSources:
    """The backbones that a job fits probes on, and what it must know of the data for that."""

    backbones: tuple[Backbone, ...]
    levels: tuple[tuple[float, float], ...]  # each channel's values that count as 0 and as 1
    split_rows: tuple[int, int, int]  # training, validation and test
    labelled: int  # the rows that a fit may use: training, and the searched validation rows
    logged: tuple[tuple[Tap, ...], ...] = ()  # the taps of earlier probes
    most_side: float = math.inf  # images that were shrunk to be stored are not enlarged again

    @property
    def fitted_rows(self) -> int:
        return min(self.labelled, _SIZES.most_rows)

    @property
    def images(self) -> int:
        """How many a pass runs on: those of the fit, and all that are scored."""
        train, val, test = self.split_rows
        return min(train, self.fitted_rows) + val + test

    def genome(self, task: Task, taps: Iterable[Tap]) -> Genome:
        gene = Taps("taps", tuple(ordered(taps)), self.levels)
        return Genome(task.shape, len(task.names), (gene,), pretrained=True)


def taps_of(genome: Genome) -> TapSet:
    assert genome.probe
    return frozenset(genome.probe.taps)


def ordered(taps: Iterable[Tap]) -> list[Tap]:
    """Sort taps, since a set's own order differs from process to process."""
    return sorted(taps, key=lambda t: (_name(t), t.stage, t.pool))


def _name(tap: Tap) -> tuple[str, tuple[int, int], float, int, int, bool, int]:
    source = tap.source
    return (
        source.backbone.digest,
        source.size,
        source.crop,
        tap.mirrors,
        source.slabs,
        source.brightest,
        tap.axes,
    )


def at_side(backbone: Backbone, task: Task, side: float) -> Pass:
    """A pass of about `side` squared pixels, in the images' proportions. A volume's are square."""
    if task.dims == 3:
        return Pass(backbone, backbone.nearest(side, side), slabs=_SIZES.slabs[0])
    _, height, width = task.shape
    scale = side / math.sqrt(height * width)
    return Pass(backbone, backbone.nearest(height * scale, width * scale))


def whole(source: Pass, task: Task) -> TapSet:
    """A pass's taps: every stage, in as many poolings as keep the output layer small."""
    stages, axes = range(len(source.backbone.stages)), _ALL_AXES if source.slabs else 1
    pools = itertools.chain(*_SIZES.pools)
    parts = [existing(Tap(source, stage, pool, axes=axes) for stage in stages) for pool in pools]
    widths = itertools.accumulate(sum(t.width for t in part) * len(task.names) for part in parts)
    return joined(parts[: max(sum(width <= _SIZES.most_weights for width in widths), 1)])


def existing(taps: Iterable[Tap]) -> TapSet:
    """Without the tokens and the embeddings that a backbone lacks."""
    return frozenset(tap for tap in taps if tap.width)


def joined(entries: Iterable[TapSet]) -> TapSet:
    return frozenset[Tap]().union(*entries)


def describe_passes(entry: TapSet) -> str:
    """Name an entry's passes, such as "resnet18 at 112 x 112 pixels"."""
    source = ordered(entry)[0].source
    names = " and ".join(dict.fromkeys(t.source.backbone.architecture for t in ordered(entry)))
    variants = {
        "on the brightest voxels": source.brightest,
        f"in {source.slabs} slabs": source.slabs > 1,
    }
    size = "{} x {}".format(*source.size)
    return ", ".join([f"{names} at {size} pixels", *(v for v, holds in variants.items() if holds)])


def by_stage(taps: TapSet) -> list[TapSet]:
    """Split taps by their stage, the deepest first."""
    stages = sorted({tap.stage for tap in taps}, reverse=True)
    return [frozenset(tap for tap in taps if tap.stage == stage) for stage in stages]


def by_pooling(taps: TapSet) -> list[TapSet]:
    """Split taps into those that see averages, those that see peaks, and those that see places."""
    parts = (frozenset(tap for tap in taps if tap.pool in pools) for pools in _SIZES.pools)
    return list(filter(None, parts))


def _toggled(taps: TapSet, part: Iterable[Tap]) -> TapSet:
    part = existing(part)
    return taps - part if taps & part else taps | part


def _depth(taps: TapSet, extracted: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Add or drop one stage of one pass."""
    sample = rng.choice(ordered(taps))
    stage = rng.randrange(len(sample.source.backbone.stages))
    return _toggled(taps, (replace(t, stage=stage) for t in taps if _name(t) == _name(sample)))


def _pooling(taps: TapSet, extracted: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Add or drop one pooling, at every stage."""
    pool = rng.choice(list(POOLS))
    return _toggled(taps, (replace(tap, pool=pool) for tap in taps))


def _focus(taps: TapSet, extracted: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Keep one pooling, or one pass."""
    sample, by_pool = rng.choice(ordered(taps)), rng.random() < 0.5
    return frozenset(
        t for t in taps if (t.pool == sample.pool if by_pool else _name(t) == _name(sample))
    )


def _join(taps: TapSet, extracted: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Add a stage of any pass that has run."""
    return taps | rng.choice(by_stage(rng.choice(extracted)))


def _axes(taps: TapSet, extracted: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Read a volume along one axis, along each apart, or along all as one."""
    chosen = rng.choice([(1,), (2,), (4,), (1, 2, 4), (1, 2, 4), (_ALL_AXES,)])
    return frozenset(replace(t, axes=a) if t.source.slabs else t for t in taps for a in chosen)


MUTATIONS: dict[str, Callable[[TapSet, Sequence[TapSet], random.Random], TapSet]] = {
    "depth": _depth,
    "pooling": _pooling,
    "focus": _focus,
    "join": _join,
    "axes": _axes,
}


def random_taps(extracted: Sequence[TapSet], rng: random.Random) -> TapSet:
    """Draw some stages of the passes that have run, in some of their poolings."""
    stages = [stage for taps in extracted for stage in by_stage(taps)]
    taps = frozenset[Tap]().union(*rng.sample(stages, rng.randint(1, min(len(stages), 4))))
    pools = sorted({tap.pool for tap in taps})
    kept = rng.sample(pools, rng.randint(1, len(pools)))
    return frozenset(tap for tap in taps if tap.pool in kept)


def volume_views(source: Pass, task: Task) -> list[TapSet]:
    """Ways to flatten a volume that show more than its mean does. An image has none."""
    if not source.slabs:
        return []
    sliced = (replace(source, slabs=n) for n in _SIZES.slabs[1:] if n <= min(task.shape[1:]))
    return [whole(view, task) for view in (replace(source, brightest=True), *sliced)]
