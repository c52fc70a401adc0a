"""Find which starts deserve a long training, by successive halving in measured seconds."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.seeds import rng_for
from chimera.core.speed import Speed
from chimera.core.tasks import ALL_ROWS, Budget, Fit, Score, Scored, Solve, TrainTask
from chimera.core.trials import Trial
from chimera.models.network import budgets
from chimera.models.network.designs import reference
from chimera.models.network.families import FAMILIES, kind_of
from chimera.models.network.family import Sources, Start
from chimera.models.network.scratch import linear_model
from chimera.search.context import SearchContext
from chimera.search.halving import rung_count, successive_halving

log = logging.getLogger(__name__)
# Screening's share of the time is the least of three.
_MOST_SHARE = 0.3
_AMPLE_EPOCHS = 500  # if the time carries fewer epochs than these, training pays more
_RANKING_ROWS = 500  # fewer validation rows than these would mostly find the luckiest network
_LEAST_STARTS = 4
_LEAST_ROWS, _MOST_ROWS = 200, 1000  # that a trial is scored on
_QUICK_SHARE = 0.03  # of the time left, for the one network that is tried beside the probes
_LINEAR_ROWS = 3000


def fit_linear(context: SearchContext, sources: Sources, key: str) -> list[Trial]:
    """Fit ridge regression on pooled pixels: a result that no slow machine can spoil."""
    if not sources.scratch or not (genome := linear_model(sources.task, context.space)):
        return []
    budget = Budget(min(context.rows, _LINEAR_ROWS), 1)
    trials = context.evaluate([Solve(key, genome, context.sample, budget=budget)])
    return [trial for trial in trials if trial.ok]


def quick_trial(context: SearchContext, sources: Sources, key: str) -> Trial | None:
    """Train the default design from scratch for a few seconds, in a job that has a time limit."""
    speed = context.clock(key)
    if not sources.scratch or not 0 < (seconds := _QUICK_SHARE * context.left(speed)) < math.inf:
        return None
    genome = next(_starts(context, replace(sources, checkpoints=()), speed, seconds, key)).genome
    budget = budgets.budget(context, genome, speed, seconds)
    [trial] = context.evaluate(
        [Fit(key, genome, context.sample, scored=Scored(_MOST_ROWS, 0), budget=budget)]
    )
    return trial if trial.ok else None


def _starts(
    context: SearchContext, sources: Sources, speed: Speed, seconds: float, key: str
) -> Iterator[Start]:
    """The families take turns, and a job of students begins with its pretrained one.

    Starts from scratch are sized for a trial of these seconds, and others for a long training.
    """
    final = (1 - _MOST_SHARE) * _seconds_left(context, speed)
    times = (
        budgets.training_time(context, speed, seconds),
        budgets.training_time(context, speed, final, scored=True),
    )
    rng, families = rng_for(context.bees.seed, key), FAMILIES[:: -1 if context.space.teacher else 1]
    supplies = (f(context.space, context.tuning).starts(sources, *times, rng) for f in families)
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*supplies)))


def _seconds_left(context: SearchContext, speed: Speed) -> float:
    """With no time limit they are nominal, so that nothing measured can change the result."""
    if speed.left is not None:
        return max(context.left(speed), 0)
    images = context.limits.members * context.limits.max_epochs * context.rows
    return images / speed.rate(reference(context.task, context.space))


class Screening:
    """The successive halving of one search.

    `field` has the latest trial of each start that is still in.
    """

    def __init__(self, context: SearchContext, sources: Sources, key: str) -> None:
        self._context, self._sources, self._key = context, sources, key
        self._scored, self._rungs, self._leave = ALL_ROWS, 0, 0.0
        self._rung_seconds = 0.0
        self.field: list[Trial] = []
        # By a trial's key, the checkpoint that its line began with, if that saw none of this data.
        self.origins: dict[str, str] = {}

    def run(self) -> Iterator[None]:
        """Run the rungs, and yield after each."""
        context = self._context
        if not (first := self._first_rung(context.clock(self._key))):
            return
        protect = context.tuning.incumbent
        for field in successive_halving(first, self._train_on, context.table, self._rungs, protect):
            self.field = field
            yield

    def finalists(self) -> tuple[list[Trial], Trial | None]:
        """The contenders for a long training, best first, and a challenger that must have one.

        The incumbent comes first unless it is clearly behind. If it trails a poor leader of its own
        family, that may have only a head start or a shortcut, so the incumbent is the challenger.
        """
        table, incumbent = self._context.table, self.field[0]
        contenders = table.contenders(self.field)
        if not self._context.tuning.incumbent:
            return contenders, None
        if incumbent in contenders:
            return sorted(contenders, key=lambda trial: trial is not incumbent), None
        related = kind_of(contenders[0].task.genome) is kind_of(incumbent.task.genome)
        return contenders, incumbent if related and table.is_poor(contenders[0]) else None

    def fresh_start(self, speed: Speed, key: str) -> Start | None:
        """A start for a scout: one of those that follow the first few."""
        starts = _starts(self._context, self._sources, speed, self._rung_seconds, key)
        later = list(itertools.islice(starts, 4 * _LEAST_STARTS))
        return rng_for(self._context.bees.seed, key).choice(later) if later else None

    def _first_rung(self, speed: Speed) -> list[Trial]:
        context, name = self._context, f"{self._key}/rung1"
        total = _seconds_left(context, speed)
        epochs = total * speed.rate(reference(context.task, context.space)) / context.rows
        seconds = total * min(
            _MOST_SHARE, epochs / _AMPLE_EPOCHS, context.held_out[0] / _RANKING_ROWS
        )
        count = self._start_count(speed, seconds, epochs * seconds / (total or 1))
        self._rungs, self._leave = rung_count(count), total - seconds
        self._rung_seconds = seconds / self._rungs
        each = _share_of(self._rung_seconds, count, speed)
        supply = _starts(context, self._sources, speed, each, f"{self._key}/starts")
        starts = list(dict.fromkeys(itertools.islice(supply, count)))
        if starts:
            log.info("Screening %d networks, for about %d s.", len(starts), math.ceil(seconds))
            slowest = max(speed.scoring_seconds(start.genome, 1) for start in starts)
            rows = round(min(max(each / slowest, _LEAST_ROWS), _MOST_ROWS))
            # No decision reads the test rows, so a trial scores few of them.
            self._scored = ALL_ROWS if sum(context.held_out) <= rows else Scored(rows, _LEAST_ROWS)
        ready = [checkpoint for checkpoint in self._sources.checkpoints if checkpoint.ready]
        tasks: list[TrainTask] = [
            Score(f"{name}/from{n}", checkpoint.genome, context.sample, checkpoint.key)
            for n, checkpoint in enumerate(ready, 1)
        ]
        for n, start in enumerate(starts, 1):
            tasks.append(self._task(key := f"{name}/start{n}", start, speed, each))
            self.origins |= {key: start.parent} if start.parent else {}
        return [trial for trial in context.evaluate(tasks) if trial.ok]

    def _start_count(self, speed: Speed, seconds: float, epochs: float) -> int:
        """More time buys both more starts and longer trials. Each should see an epoch."""
        context = self._context
        count = round(1.6 * math.sqrt(seconds * speed.workers))
        count = min(count, int(epochs * speed.workers / rung_count(count)))
        count = max(count, _LEAST_STARTS, context.bees.population or 0)
        count = max(count, 2 * len(self._sources.checkpoints))
        return speed.workers * math.ceil(count / speed.workers)

    def _train_on(self, field: Sequence[Trial], rung: int) -> list[Trial]:
        context, name = self._context, f"{self._key}/rung{rung}"
        speed, target = context.clock(name), context.bees.target_loss
        left = (context.left(speed) - self._leave) / (self._rungs - rung + 1)
        if left <= 0 or (target is not None and min(t.val_loss for t in field) <= target):
            return []
        each, tasks = _share_of(min(self._rung_seconds, left), len(field), speed), []
        for n, task in enumerate((trial.task for trial in field), 1):
            genome = budgets.family(context, task.genome).trainable(task.genome)
            tasks.append(
                self._task(key := f"{name}/place{n}", Start(genome, task.key), speed, each)
            )
            self.origins |= {key: self.origins[task.key]} if task.key in self.origins else {}
        return context.evaluate(list(map(self._adopting, tasks)))

    def _task(self, key: str, start: Start, speed: Speed, seconds: float) -> Fit | Solve:
        """A pretrained start is frozen at first, so only its output layer is fitted."""
        context, genome = self._context, start.genome
        basics = key, genome, context.sample, start.parent
        if not genome.all_frozen:
            budget = budgets.budget(context, genome, speed, seconds)
            return Fit(*basics, scored=self._scored, budget=budget)
        rows = max(seconds / speed.scoring_seconds(genome, 1), _LEAST_ROWS)
        return Solve(*basics, scored=self._scored, budget=Budget(min(round(rows), context.rows), 1))

    def _adopting(self, task: Fit | Solve) -> Fit | Solve:
        """Offer shifts. Other changes wait, as they can erase a label that is yet to be learnt."""
        if not isinstance(task, Fit):
            return task
        worth = budgets.worth_adopting(self._context, task.genome, task.budget)
        return replace(task, adopt=tuple(name for name in worth if name == "shift"))


def _share_of(seconds: float, trials: int, speed: Speed) -> float:
    """One trial's training, if so many share these seconds."""
    each = seconds / math.ceil(trials / speed.workers)
    return max(each - (0 if speed.left is None else speed.per_job), each / 2, speed.per_module)
