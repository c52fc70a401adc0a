"""The plan of a default job: what it will try, at what size, from the data and the device's speed.

It is plain data, made once. Nothing here trains or reads an image.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.models.head.space import keeps_budget, passes_for
from chimera.models.network.designs import reference
from chimera.models.network.edits import within_bounds
from chimera.models.network.family import Sources
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import (
    ProbeSources,
    TapSet,
    at_side,
    describe_passes,
    joined,
    ordered,
    volume_views,
    whole,
)
from chimera.runtime.backbones import Backbone, Pass, deepest
from chimera.runtime.task import Task

_SIZES = PORTFOLIO.probes
# The probes' colony gets this share of their time, and at most these seconds.
_COLONY_SHARE, _COLONY_SECONDS = 0.25, 60
_VOLUME_SHARE = 0.4  # flat views miss much of a volume, so probes get no more of the time
_LEAST_EPOCHS = 15  # of the smallest network: a job of networks that has less is short of time


@dataclass(frozen=True)
class Fingerprint:
    """What the plan needs to know of the job."""

    networks: Sources
    probes: ProbeSources | None
    split_rows: tuple[int, int, int]  # training, validation and test
    space: Space

    @property
    def task(self) -> Task:
        return self.networks.task


@dataclass(frozen=True)
class Plan:
    """What a job will try, and how it shares its time.

    Each entry of the portfolio is one backbone's features, on which probes are fitted.
    """

    portfolio: tuple[TapSet, ...] = ()
    extras: tuple[TapSet, ...] = ()  # for spare time: a volume's other views, and earlier probes
    network_seconds: float = 0  # kept for networks, whatever the probes show
    colony_seconds: float = 0  # kept for the colony of probes
    missing_seconds: float = 0  # the time limit is so much too short for a usual job
    head_pass: Pass | None = None  # whose maps the trial of heads reads
    head_seconds: float = math.inf  # for each design in that trial


def make_plan(job: Fingerprint, speed: Speed, seconds: float) -> Plan:
    """Plan for so many seconds, which are infinite if there is no time limit."""
    if not (probes := job.probes):
        return Plan(missing_seconds=_missing_for_networks(job, speed, seconds))
    logged = tuple(map(frozenset, probes.logged))
    usual = _largest_portfolio(job, speed, math.inf, _SIZES.usual_side)
    if seconds == math.inf:
        return Plan(usual, logged, head_pass=_head_pass(job, usual))
    share = _probes_share(job)
    colony = min(_COLONY_SHARE * share * seconds, _COLONY_SECONDS)
    passes = share * seconds - colony
    most_side = _SIZES.usual_side if job.task.dims == 3 else math.inf  # it gains more from views
    portfolio = _largest_portfolio(job, speed, passes, most_side)
    if share == 1 and usual:  # its first entry is sized so that it finishes, however small
        portfolio = portfolio or _coarsest_pass(job, speed, passes)
        missing = _seconds(job, usual, speed) / (1 - _COLONY_SHARE) - seconds
    else:
        missing = _missing_for_networks(job, speed, seconds)
        if len(portfolio) < len(usual):  # networks use spare time better than one large pass
            portfolio = _largest_portfolio(job, speed, passes, _SIZES.least_side)
    if not portfolio:
        return Plan(missing_seconds=missing)
    views = (volume_views(ordered(entry)[0].source, job.task) for entry in portfolio)
    extras = filter(None, itertools.chain(*itertools.zip_longest(*views)))
    plan = Plan(portfolio, (*logged, *extras), (1 - share) * seconds, colony, max(missing, 0))
    trial = PORTFOLIO.heads.trial_share * share * seconds
    return replace(plan, head_pass=_head_pass(job, portfolio), head_seconds=trial)


def _head_pass(job: Fingerprint, portfolio: Sequence[TapSet]) -> Pass | None:
    """The first entry's own, or a smaller one if its maps would exceed their budget."""
    if job.task.dims == 3 or not portfolio:
        return None
    assert job.probes
    source = ordered(portfolio[0])[0].source
    if keeps_budget(source, job.probes):
        return source
    return next(passes_for(source.backbone, job.task, job.probes), None)


def with_less_for_probes(plan: Plan, job: Fingerprint, speed: Speed, seconds: float) -> Plan:
    """Fit the portfolio's later entries into these seconds, at a smaller size or not at all."""
    assert job.probes
    later = tuple(ordered(entry)[0].source.backbone for entry in plan.portfolio[1:])
    job = replace(job, probes=replace(job.probes, backbones=later))
    portfolio = (plan.portfolio[0], *_largest_portfolio(job, speed, seconds, math.inf))
    return replace(plan, portfolio=portfolio)


def _probes_share(job: Fingerprint) -> float:
    """Probes get the share of the time that they can use of the labelled rows."""
    assert job.probes
    if not job.networks:
        return 1
    share = job.probes.fitted_rows / job.probes.labelled
    return min(share, _VOLUME_SHARE) if job.task.dims == 3 else share


def _entries(job: Fingerprint, backbones: Sequence[Backbone], side: float) -> tuple[TapSet, ...]:
    return tuple(whole(at_side(backbone, job.task, side), job.task) for backbone in backbones)


def _seconds(job: Fingerprint, entries: Sequence[TapSet], speed: Speed) -> float:
    assert job.probes
    passes = deepest(joined(entries)).items()
    return job.probes.images * math.fsum(speed.pass_seconds(*item) for item in passes)


def _allowed(job: Fingerprint, entries: Sequence[TapSet]) -> bool:
    """Whether a probe on each of these keeps the user's bounds, and all passes together do."""
    assert job.probes
    return within_bounds(job.probes.genome(job.task, joined(entries)), job.space)


def _sides(job: Fingerprint, most: float) -> list[int]:
    """Those that suit the images, from the largest."""
    image_side = math.prod(job.task.shape[1:]) ** (1 / job.task.dims)
    assert job.probes
    most = max(min(most, job.probes.most_side, _SIZES.most_enlarged * image_side), _SIZES.sides[0])
    native = (math.isqrt(math.prod(backbone.native)) for backbone in job.probes.backbones)
    return sorted((side for side in {*_SIZES.sides, *native} if side <= most), reverse=True)


def _largest_portfolio(
    job: Fingerprint, speed: Speed, seconds: float, most_side: float
) -> tuple[TapSet, ...]:
    """As many of the backbones as fit these seconds at a useful size, all at the largest one."""
    assert job.probes
    sides = _sides(job, most_side)
    usable = [b for b in job.probes.backbones if _allowed(job, _entries(job, [b], sides[-1]))]
    for count in range(len(usable), 0, -1):
        # Where only the user's bounds stand in the way, one backbone may be as small as need be.
        bounded = count == 1 and not _allowed(job, _entries(job, usable[:1], _SIZES.least_side))
        for side in (s for s in sides if bounded or s >= min(_SIZES.least_side, sides[0])):
            entries = _entries(job, usable[:count], side)
            if _seconds(job, entries, speed) <= seconds and _allowed(job, entries):
                return entries
    return ()


def _coarsest_pass(job: Fingerprint, speed: Speed, seconds: float) -> tuple[TapSet, ...]:
    """The first backbone alone, as large as fits, or else at the smallest size."""
    assert job.probes
    sides = _sides(job, _SIZES.least_side)
    options = (_entries(job, [b], side) for b in job.probes.backbones for side in sides)
    allowed = [entries for entries in options if _allowed(job, entries)]
    fitting = (entries for entries in allowed if _seconds(job, entries, speed) <= seconds)
    return next(fitting, None) or min(allowed, key=lambda entries: _seconds(job, entries, speed))


def _missing_for_networks(job: Fingerprint, speed: Speed, seconds: float) -> float:
    smallest, (train, val, test) = reference(job.task, job.space), job.split_rows
    needed = _LEAST_EPOCHS * train / speed.rate(smallest)
    return max(needed + speed.scoring_seconds(smallest, val + test) - seconds, 0)


def describe(plan: Plan, job: Fingerprint, device: str) -> Iterator[str]:
    """The plan in plain lines."""
    size = " x ".join(map(str, job.task.shape[1:]))
    yield f"Plan, on {device}, for images of {size} pixels:"
    steps = []
    if plan.portfolio:
        passes = "; ".join(map(describe_passes, plan.portfolio))
        steps.append(f"Fit linear probes on frozen backbones: {passes}.")
    if plan.head_pass:
        steps.append(
            "Try heads, which learn from each part of an image. If they beat the first probes, "
            "give them more time, and as high a resolution as that allows."
        )
    if job.networks:
        kinds = ["from scratch"] * job.networks.scratch
        kinds += ["from trained weights"] * bool(job.networks.checkpoints)
        spare = plan.portfolio and not plan.network_seconds and plan.colony_seconds
        when = "If they beat the probes or time is left, train" if spare else "Train"
        steps.append(f"{when} networks {' and '.join(kinds)}: many briefly, and the best in full.")
    steps.append("Let the bees edit the leading models, in the time that is left.")
    steps.append("Select the result, by images that each model did not learn from.")
    yield from (f"  {number}. {step}" for number, step in enumerate(steps, 1))
