"""The driver: hands tasks to the executor, and logs each trial while the next one trains."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from chimera.core.speed import image_work
from chimera.core.tasks import Converge, Refit, TrainTask
from chimera.core.trials import Stop, Trial
from chimera.data.dataset import Split
from chimera.job.clock import JobClock
from chimera.job.journal import Journal, keep
from chimera.job.signals import Signals
from chimera.runtime.votes import Array
from chimera.store.models import read_weights
from chimera.training.outcome import Outcome, Parent
from chimera.workers.executor import Executor, Order

_CACHED_WEIGHTS = 2**28  # bytes


@dataclass
class Evaluator:
    """Supplies the recipes' `evaluate` and `predict`. Recent weights stay in memory.

    One thread does the logging, in the order that trials finish, and at most one trial behind.
    `evaluate` returns once all are logged, so no decision rests on work that a kill could lose.
    """

    executor: Executor
    clock: JobClock
    journal: Journal
    signals: Signals
    checkpoints: Mapping[str, Parent]
    on_trial: Callable[[Trial, dict[str, float]], None]
    logging_seconds: list[float] = field(default_factory=list)
    network_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._weights = LRUCache[str, bytes](_CACHED_WEIGHTS, len)
        self._on_train: dict[str, Array] = {}
        self._has_model = self.journal.has_candidates

    def evaluate(self, tasks: Sequence[TrainTask]) -> list[Trial]:
        try:
            self._train([task for task in tasks if task.key not in self.journal])
        except Stop:  # no bee compared those that finished, so none was rejected
            self.journal.assign(self.journal.answer(tasks), "archive")
            raise
        return self.journal.answer(tasks)

    def predict(self, trial: Trial, split: Split) -> Array:
        assert split != "test", "no decision may read the test rows"
        key = trial.task.key
        if split == "val":
            return self._on_val(key)
        if key not in self._on_train:
            start = time.monotonic()
            deadline = math.inf if self.journal.replaying else self.clock.deadline()
            with self.signals.interruptible():
                if start < deadline:
                    weights = self._weights_of(key)
                    on_train = self.executor.predict(trial.task.genome, weights, split, deadline)
            self.network_seconds += time.monotonic() - start
            if time.monotonic() >= deadline:
                raise Stop
            self._on_train[key] = on_train
        return self._on_train[key]

    def out_of_sample(self, trial: Trial) -> tuple[Array, Array | None]:
        """A trial's validation predictions, and a probe's or head's for its labelled rows."""
        stored = self.journal.predictions(self.journal[trial.task.key])
        return stored["val"], stored.get("cv")

    def _on_val(self, key: str) -> Array:
        return self.journal.predictions(self.journal[key])["val"]

    def fully_scored(self, trials: Iterable[Trial]) -> list[Trial]:
        trained = (trial for trial in trials if not trial.failure)
        rows = self.journal.truth.rows
        return [trial for trial in trained if self.journal[trial.task.key].scored_rows == rows]

    def _train(self, tasks: Sequence[TrainTask]) -> None:
        missing, logging = len(tasks), Future[None]()
        logging.set_result(None)
        try:
            with ThreadPoolExecutor(1) as logger, closing(self._outcomes(tasks)) as outcomes:
                while missing:
                    with self.signals.interruptible():
                        outcome = next(outcomes, None)
                    if outcome is None:
                        raise Stop
                    logging.result()
                    logging = logger.submit(self._log, outcome)
                    missing -= not outcome.cut_short
        finally:
            logging.result()

    def _outcomes(self, tasks: Sequence[TrainTask]) -> Generator[Outcome, None, None]:
        with closing(self.executor.run(self._orders(tasks))) as outcomes:
            for outcome in outcomes:
                if not outcome.trial.failure:
                    self._has_model = True
                    keep(self._weights, outcome.trial.task.key, outcome.weights)
                yield outcome

    def _orders(self, tasks: Sequence[TrainTask]) -> Iterator[Order]:
        """A job's first candidate always runs, so that even the shortest limit gives a model."""
        if self.executor.size > 1:  # a slow network that began last would keep the others waiting
            tasks = sorted(tasks, key=lambda t: -image_work(t.genome) * isinstance(t, Converge))
        for task in tasks:
            deadline = self.clock.deadline()
            if self._has_model and time.monotonic() >= deadline:
                return
            yield Order(task, self._parent(task), deadline)

    def _weights_of(self, key: str) -> bytes:
        if (weights := self._weights.get(key)) is None:
            weights = read_weights(self.journal.client, self.journal[key].model_id)
            keep(self._weights, key, weights)
        return weights

    def _parent(self, task: TrainTask) -> Parent | None:
        if task.parent is None or task.genome.probe or task.genome.patches:
            return None
        parent = self.checkpoints.get(task.parent) or Parent(
            self._weights_of(task.parent), self.journal[task.parent].trial.lr_bounds
        )
        if isinstance(task, Refit):
            return replace(parent, val=self._on_val(task.stands_for))
        return parent

    def _log(self, outcome: Outcome) -> None:
        start = time.monotonic()
        metrics = self.journal.write(outcome, self.clock.elapsed())
        self.network_seconds += outcome.trial.seconds / self.executor.size
        self.logging_seconds.append(time.monotonic() - start)
        steps = outcome.record.steps if outcome.record else 0
        self.clock.observe(outcome.trial, steps, outcome.training_seconds, self.logging_seconds[-1])
        self.clock.observe_passes(outcome.passes)
        self.on_trial(outcome.trial, metrics)
