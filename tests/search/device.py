"""A simulated device: no training, but time passes for steps, scoring, loading and logging."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from chimera.backbones.architectures import ARCHITECTURES, IMAGENET
from chimera.core.predictions import Predictions
from chimera.core.schedule import CLOSING_SECONDS, Schedule, grace_seconds, last_moment
from chimera.core.seeds import seed_for
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Checkpoint, Fit, Refit, Sample, Solve
from chimera.core.trials import Stop, Trial
from chimera.job.clock import JobClock
from chimera.job.plan import Fingerprint, make_plan
from chimera.job.search import Search
from chimera.models.network.family import Sources
from chimera.models.network.transfer import adapt
from chimera.runtime.shapes import cost
from chimera.search.colony import Bees, Colony
from chimera.search.context import Limits, SearchContext
from chimera.search.rules import SelectionRules
from chimera.search.scorer import Scorer
from chimera.search.table import Table
from tests.helpers import TASK, settings

PHOTOS = replace(TASK, shape=(3, 32, 32))
RESNET = Checkpoint("resnet18", adapt(ARCHITECTURES["resnet18"](IMAGENET), PHOTOS, Space()))
AMPLE = (45_000, 5000, 10_000)
EVEN = np.full(3, 1 / 3)
BLIND = math.log(len(PHOTOS.names))
_START_UP, LOGGING, _LOADING = 8.0, 0.2, 2e-8  # seconds; the last is for each weight


def learning(floor, half=5000, delay=0):
    """A curve from chance down to `floor`. It is halfway there after `delay` and `half` images."""
    return lambda images: floor + (BLIND - floor) / (1 + max(images - delay, 0) / half)


@dataclass
class Device:
    """`curve` gives a genome's loss by the images that its line has seen.

    It is `slowness` times slower than the nominal speed, and `change` is the moment from which it
    is slower by a further factor. Its first measurement is off by the factor `misreading`.
    """

    limit: float
    curve: object = lambda genome: learning(0.1)
    rows: tuple = (3000, 600, 2000)
    slowness: float = 1.0
    change: tuple = (math.inf, 1.0)
    misreading: float = 1.0
    workers: int = 1
    fails: object = lambda task: False
    task: object = PHOTOS
    hard_rows: float = 0.0  # rows past the first 200 are this much harder
    now: float = _START_UP
    trials: dict = field(default_factory=dict)
    images: dict = field(default_factory=dict)
    scored: dict = field(default_factory=dict)
    readings: dict = field(default_factory=dict)
    predictions: dict = field(default_factory=dict)

    def search(self, checkpoints=(), **given):
        """The last colony of a fast search with these settings."""
        self.settings = given = settings(**{"members": 16} | given)
        end = self.limit - CLOSING_SECONDS if self.limit else math.inf
        self.clock = JobClock(
            end, 0, 0, {}, self._measure, self.readings.__setitem__, lambda: self.now
        )
        return self.replay(self.evaluate, self.clock, checkpoints)

    def replay(self, evaluate, clock, checkpoints=()):
        given, (train, val, test) = self.settings, self.rows
        scorer = Scorer(self.task, np.zeros(train + val, int), np.arange(train + val), EVEN, 0.1)
        rules, bees = given.part(SelectionRules), given.part(Bees)
        self.table = Table(scorer, lambda t: self.predictions[t.task.key], rules, given.members)
        rows = Sample.everything(train), np.arange(train) // 2, (val, test)
        parts = given.part(Space), given.part(Limits), bees, given.tuning
        context = SearchContext(evaluate, clock, self.table, *rows, *parts)
        sources = Sources(self.task, given.from_scratch, checkpoints)
        job, speed = Fingerprint(sources, self.probes(), self.rows, context.space), clock("plan")
        self.plan, colony = make_plan(job, speed, context.left(speed)), Colony(())
        with suppress(Stop):
            for state in Search(context, job, self.plan, "b"):
                colony = state
        return colony

    def probes(self):
        """What probes need, on a device that has backbones."""

    @property
    def complete(self):
        """The trials that were scored on every row."""
        return [self.trials[key] for key, rows in self.scored.items() if rows == self.rows[1:]]

    def _measure(self):
        self.now += 0.5
        return replace(self.speed(self.misreading), workers=self.workers)

    def _slowness(self):
        return self.slowness * (self.change[1] if self.now >= self.change[0] else 1)

    def speed(self, factor=1.0):
        factor *= self._slowness()
        return Speed(per_module=Speed.per_module * factor, per_work=Speed.per_work * factor)

    def evaluate(self, tasks):
        free = [self.now] * self.workers
        for task in tasks:
            assert task.key not in self.trials
            self.now = free.pop(0)
            if self.trials and self.now >= self.clock.deadline():
                self.now = max([self.now, *free])
                raise Stop
            self._run(task, self.clock.deadline())
            free = sorted([*free, self.now])
        self.now = max(free)
        return [self.trials[task.key] for task in tasks]

    def _run(self, task, deadline):
        start = self.now
        if self.fails(task):
            self.trials[task.key] = Trial(task, failure="out of memory")
            return
        self.now += _LOADING * cost(task.genome).params
        val, test = (
            min(n, m or n) for n, m in zip(self.rows[1:], vars(task.scored).values(), strict=True)
        )
        paid = test + val * (not isinstance(task, Refit))
        began, steps, seen = self.now, 0, self.images.get(task.parent, 0)
        if isinstance(task, Solve):
            self.now += self.speed().scoring_seconds(task.genome, task.budget.steps)
            seen = task.budget.steps
        elif isinstance(task, Fit):
            task, steps = self._train(task, paid, deadline)
            seen += steps * task.budget.batch
        training = self.now - began
        late = deadline + grace_seconds(self.limit)
        for _ in range(10):
            self.now += self.speed().scoring_seconds(task.genome, paid / 10)
            if self.now > late:
                self.now, test = late, 0
        self.images[task.key], self.scored[task.key] = seen, (val, test)
        losses = self._losses(task, seen)[:val]
        own = np.exp(-losses)[:, None]
        values = np.hstack([own, *[(1 - own) / 2] * 2])
        self.predictions[task.key] = Predictions(self.rows[0] + np.arange(val), values)
        self.trials[task.key] = trial = Trial(task, losses.mean(), (0, 1), self.now - start)
        self.now += LOGGING
        self.clock.observe(trial, steps, training, LOGGING)

    def _train(self, task, rows, deadline):
        """Every augmentation that it is offered proves harmless."""
        adopted = {*task.genome.augment, *task.adopt, *task.adopt_later}
        genome, start = replace(task.genome, augment=tuple(sorted(adopted))), self.now

        def latest():
            scoring = self.speed().scoring_seconds(genome, rows)
            return last_moment(start, deadline, scoring)

        schedule = Schedule(task.budget, lambda: self.now, deadline, latest)
        steps, stride = 0, max(task.budget.steps // 200, 1)
        step = Speed().step_seconds(genome, task.budget.batch)
        while schedule.progress(steps) < 1 or not steps:
            steps += stride
            self.now += stride * step * self._slowness()
        return replace(task, genome=genome), steps

    def _losses(self, task, seen):
        noise = np.random.default_rng(seed_for(0, task.key)).normal(0, 0.3, self.rows[1])
        mean = self.curve(task.genome)(seen) if task.genome.layers else BLIND * 0.95
        return mean * np.exp(noise - 0.045) + self.hard_rows * (np.arange(self.rows[1]) >= 200)
