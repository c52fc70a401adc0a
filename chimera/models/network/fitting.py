"""How a network is trained, for each kind of task of the fast recipe."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from chimera.core.schedule import Schedule, last_moment
from chimera.core.tasks import ALL_ROWS, Fit, Fold, Refit, Sample, Score, Solve, TrainTask
from chimera.models.network import finetune, infer, one_cycle
from chimera.runtime.network import Network
from chimera.training.loader import Loader
from chimera.training.options import Training
from chimera.training.record import Record

_NEW_FEATURES = {"truncate", "delete", "head"}  # after these, the output layer is fitted anew
_LATE_PROBE = 0.4  # how far into its training a poor network is offered augmentations


@dataclass(frozen=True)
class Work:
    """A network, ready to train. It has `bounds` if its parent trained on this data."""

    network: Network
    loader: Loader
    sample: Sample
    options: Training
    bounds: tuple[float, float] | None
    scored_rows: int
    start: float
    deadline: float
    distillation: one_cycle.Batches | None = None

    def latest(self, batch: int, may_mirror: bool = False) -> float:
        """The last moment to train, by today's speed. It allows for the step in flight."""
        if not math.isfinite(self.deadline):
            return math.inf
        network, training = self.network, self.network.training
        per_row = infer.seconds_per_row(network, self.loader)
        network.train(training)
        views = 2 if may_mirror and not network.genome.mirror_axes else 1
        scoring = views * per_row * self.scored_rows
        end = last_moment(self.start, self.deadline, scoring)
        return end - 3 * per_row * batch


def _score(task: Score, work: Work) -> Record:
    assert work.bounds
    return Record(work.bounds)


def _solve(task: Solve, work: Work) -> Record:
    budget = task.budget
    end = _schedule(task, work, lambda: False).end
    rows = finetune.fit_output(
        work.network, work.loader, work.sample, budget.steps * budget.batch, end
    )
    return Record(_rates(task, work), math.ceil(rows / budget.batch), rows)


def _fit(task: Fit, work: Work) -> Record:
    network, budget, waiting = work.network, task.budget, {*task.adopt, *task.adopt_later}
    schedule = _schedule(task, work, lambda: bool({"hflip", "vflip", "dflip"} & waiting))

    def adopt(names: tuple[str, ...]) -> None:
        if names and time.monotonic() < schedule.end:
            adopted = {*network.genome.augment, *infer.tolerated(network, work.loader, names)}
            network.genome = replace(network.genome, augment=tuple(sorted(adopted)))
        waiting.difference_update(names)

    if task.genome.pretrained and (not work.bounds or set(task.mutations) & _NEW_FEATURES):
        rows = min(budget.steps * budget.batch // 8, 1024)
        finetune.fit_output(network, work.loader, work.sample, rows, schedule.end)
    adopt(task.adopt)
    if time.monotonic() >= schedule.end:
        return Record(_rates(task, work))
    later = _LATE_PROBE, lambda: adopt(task.adopt_later)
    return one_cycle.train_one_cycle(
        network,
        work.loader,
        work.sample,
        budget,
        _rates(task, work),
        schedule,
        later if task.adopt_later else None,
        work.distillation,
    )


def _schedule(task: Fit | Solve, work: Work, may_mirror: Callable[[], bool]) -> Schedule:
    """A brief trial that is far from the deadline has no need to time its scoring."""
    budget = task.budget
    end = time.monotonic() + 3 * (budget.seconds or math.inf)
    if task.scored != ALL_ROWS and end < work.deadline:
        return Schedule(budget, time.monotonic, work.deadline)
    return Schedule(
        budget, time.monotonic, work.deadline, lambda: work.latest(budget.batch, may_mirror())
    )


def _rates(task: Fit | Solve, work: Work) -> tuple[float, float]:
    options, genome = work.options, work.network.genome
    peak = one_cycle.peak_rate(genome, task.budget, work.sample, taught=bool(work.distillation))
    peak = min(max(options.learning_rate or peak, options.min_lr), options.max_lr)
    return max(peak * one_cycle.LAST_SHARE, options.min_lr), peak


Trainer = Callable[[Any, Work], Record]
TRAINERS: dict[type[TrainTask], Trainer] = {
    Fit: _fit,
    Refit: _fit,
    Fold: _fit,
    Solve: _solve,
    Score: _score,
}
