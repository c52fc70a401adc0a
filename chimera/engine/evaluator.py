"""The driver: hands jobs to the executor, and logs each trial as it arrives."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from chimera.config import Settings
from chimera.core.speed import image_work
from chimera.core.tasks import Stop, TrainTask, Trial
from chimera.data.dataset import Split
from chimera.engine.clock import JobClock
from chimera.engine.journal import Journal
from chimera.engine.pool import split_metrics
from chimera.engine.signals import Signals
from chimera.execution.executor import Executor, Order
from chimera.execution.worker import Outcome, Parent
from chimera.runtime.votes import Array
from chimera.tracking.candidates import log_candidate, log_failure, start_run
from chimera.tracking.ground_truth import GroundTruth, log_input
from chimera.tracking.models import read_predictions, read_weights
from chimera.tracking.runs import Run


@dataclass
class Evaluator:
    """Supplies the algorithms' `evaluate` and `predict`. Weights live in the store, not here."""

    run: Run
    settings: Settings
    truth: GroundTruth
    executor: Executor
    clock: JobClock
    journal: Journal
    signals: Signals
    origins: Mapping[str, Parent]
    on_trial: Callable[[Trial, dict[str, float]], None]
    logging_seconds: list[float] = field(default_factory=list)
    network_seconds: float = 0.0
    _on_train: dict[str, Array] = field(default_factory=dict)

    def evaluate(self, jobs: Sequence[TrainTask]) -> list[Trial]:
        try:
            self._train([job for job in jobs if job.key not in self.journal])
        except Stop:  # no bee compared those that finished, so none was rejected
            self.journal.assign(self.journal.answer(jobs), "archive")
            raise
        return self.journal.answer(jobs)

    def predict(self, trial: Trial, split: Split) -> Array:
        assert split != "test", "no decision may read the test rows"
        key, client = trial.task.key, self.run.client
        model_id = self.journal[key].model_id
        if split == "val":
            return read_predictions(client, model_id)["val"]
        if key not in self._on_train:
            start = time.monotonic()
            deadline = math.inf if self.journal.replaying else self.clock.deadline()
            with self.signals.interruptible():
                if start < deadline:
                    weights = read_weights(client, model_id)
                    found = self.executor.predict(trial.task.genome, weights, split, deadline)
            self.network_seconds += time.monotonic() - start
            if time.monotonic() >= deadline:
                raise Stop
            self._on_train[key] = found
        return self._on_train[key]

    def fully_scored(self, trials: Iterable[Trial]) -> list[Trial]:
        trained = (trial for trial in trials if not trial.failure)
        return [t for t in trained if self.journal[t.task.key].scored_rows == self.truth.rows]

    def _train(self, jobs: Sequence[TrainTask]) -> None:
        missing = len(jobs)
        with closing(self.executor.run(self._orders(jobs))) as outcomes:
            while missing:
                with self.signals.interruptible():
                    outcome = next(outcomes, None)
                if outcome is None:
                    raise Stop
                self._log(outcome)
                missing -= not outcome.cut_short

    def _orders(self, jobs: Sequence[TrainTask]) -> Iterator[Order]:
        """A job's first candidate always runs, so that even the shortest limit gives a model."""
        if self.executor.size > 1:  # a slow network that began last would keep the others waiting
            jobs = sorted(jobs, key=lambda job: 0 if job.budget else -image_work(job.genome))
        for job in jobs:
            deadline = self.clock.deadline()
            if self.journal.has_candidates and time.monotonic() >= deadline:
                return
            yield Order(job, self._parent(job), deadline)

    def _parent(self, job: TrainTask) -> Parent | None:
        if job.parent is None:
            return None
        if job.parent in self.origins:
            return self.origins[job.parent]
        parent = self.journal[job.parent]
        val = self.predict(parent.trial, "val") if job.refit else None
        return Parent(read_weights(self.run.client, parent.model_id), parent.trial.lr_bounds, val)

    def _log(self, outcome: Outcome) -> None:
        start, trial, record = time.monotonic(), outcome.trial, outcome.record
        run, candidate = start_run(self.run, trial), None
        log_input(run, self.truth, self.settings.data)
        if record is None:
            log_failure(run, trial, self.clock.elapsed())
        else:
            metrics = split_metrics(self.truth, outcome.predictions, self.settings.huber_delta)
            metrics |= {f"{split}_rows": rows for split, rows in outcome.rows.items()}
            metrics |= {"latency_ms": outcome.latency_ms, "steps": record.steps}
            metrics["train_rows"] = len(trial.task.sample.rows) if trial.task.sample else 0
            metrics["job_seconds"] = self.clock.elapsed()
            curves = {f"epoch_{name}": curve for name, curve in record.curves.items()}
            curves["range_test_rate"] = [rate for rate, _ in record.range_test]
            curves["range_test_loss"] = [loss for _, loss in record.range_test]
            candidate = log_candidate(
                run,
                job_run=self.run,
                name=str(self.settings.name),
                task=self.truth.task,
                trial=trial,
                weights=outcome.weights,
                predictions=outcome.predictions,
                metrics=metrics,
                curves=curves,
            )
        self.journal.add(trial, candidate)
        self.network_seconds += trial.seconds / self.executor.size
        self.logging_seconds.append(time.monotonic() - start)
        self.clock.observe(outcome, self.logging_seconds[-1])
        self.on_trial(trial, candidate.metrics if candidate else {})
