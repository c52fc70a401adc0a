"""The driver: hands jobs to the executor, and logs each trial as it arrives."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from chimera.algorithms.jobs import Job, Stop, Trial
from chimera.config import Settings
from chimera.data.dataset import Split
from chimera.execution.local import LocalExecutor
from chimera.execution.worker import Outcome, Parent
from chimera.runtime.votes import Array
from chimera.tracking.candidates import Candidate, Role, log_candidate, log_failure, set_role
from chimera.tracking.models import read_predictions, read_weights
from chimera.tracking.runs import Run, Truth
from chimera.workflows.clock import JobClock
from chimera.workflows.result import split_metrics


class Evaluator:
    """Supplies the algorithms' `evaluate` and `predict`. Weights live in the store, not here."""

    def __init__(
        self,
        run: Run,
        settings: Settings,
        truth: Truth,
        executor: LocalExecutor,
        clock: JobClock,
        on_trial: Callable[[Trial, dict[str, float]], None],
        origins: Mapping[str, Parent],
    ) -> None:
        self._run, self._settings, self._truth = run, settings, truth
        self._executor, self._clock, self._on_trial = executor, clock, on_trial
        self._name, self._origins = str(settings.name), origins
        self._on_train: dict[str, Array] = {}
        self.trials: dict[str, Trial] = {}
        self.candidates: dict[str, Candidate] = {}
        self.accepted: set[str] = set()
        self.network_seconds = self.logging_seconds = 0.0

    def evaluate(self, jobs: Sequence[Job]) -> list[Trial]:
        """A job's first candidate always runs, so that even the shortest limit gives a model."""
        if self.candidates and self._clock.seconds_left() <= 0:
            raise Stop
        start, arrived = time.monotonic(), []
        for outcome in self._executor.run(jobs, self._parent, self._clock.seconds_left):
            self._log(outcome)
            arrived.append(outcome.trial)
            self._clock.observe(outcome, time.monotonic() - start)
            start = time.monotonic()
            if outcome.cut_short or (len(arrived) < len(jobs) and self._clock.seconds_left() <= 0):
                self.assign(arrived, "archive")  # no bee compared them, so none was rejected
                raise Stop
        return [self.trials[job.key] for job in jobs]

    def predict(self, trial: Trial, split: Split) -> Array:
        assert split != "test", "no decision may read the test rows"
        key, client = trial.job.key, self._run.client
        model_id = self.candidates[key].model_id
        if split == "val":
            return read_predictions(client, model_id)["val"]
        if key not in self._on_train:
            if (left := self._clock.seconds_left()) <= 0:
                raise Stop
            start, weights = time.monotonic(), read_weights(client, model_id)
            self._on_train[key] = self._executor.worker.predict(
                trial.job.genome, weights, split, left
            )
            self.network_seconds += time.monotonic() - start
            if self._clock.seconds_left() <= 0:
                raise Stop
        return self._on_train[key]

    def fully_scored(self, trials: Iterable[Trial]) -> list[Trial]:
        found = (self.candidates[t.job.key] for t in trials if t.job.key in self.candidates)
        return [candidate.trial for candidate in found if candidate.scored_rows == self._truth.rows]

    def assign(self, trials: Iterable[Trial], role: Role) -> None:
        for key in (trial.job.key for trial in trials if not trial.failure):
            if self.candidates[key].role != role:
                set_role(self._run.client, self._name, self.candidates[key], role)
                self.candidates[key] = replace(self.candidates[key], role=role)

    def _parent(self, job: Job) -> Parent | None:
        if job.parent is None:
            return None
        if job.parent in self._origins:
            return self._origins[job.parent]
        parent = self.candidates[job.parent]
        val = self.predict(parent.trial, "val") if job.refit else None
        return Parent(read_weights(self._run.client, parent.model_id), parent.trial.lr_bounds, val)

    def _log(self, outcome: Outcome) -> None:
        start, trial, record = time.monotonic(), outcome.trial, outcome.record
        metrics: dict[str, float] = {}
        if record is None:
            log_failure(self._run, trial)
        else:
            metrics = split_metrics(self._truth, outcome.predictions, self._settings)
            metrics |= {f"{split}_rows": rows for split, rows in outcome.rows.items()}
            metrics |= {"latency_ms": outcome.latency_ms, "steps": record.steps}
            metrics["train_rows"] = len(trial.job.sample.rows) if trial.job.sample else 0
            curves = {f"epoch_{name}": curve for name, curve in record.curves.items()}
            curves["range_test_rate"] = [rate for rate, _ in record.range_test]
            curves["range_test_loss"] = [loss for _, loss in record.range_test]
            stored = (outcome.weights, outcome.predictions, metrics, curves)
            candidate = log_candidate(self._run, self._name, self._truth, trial, *stored)
            self.candidates[trial.job.key] = candidate
        self.trials[trial.job.key] = trial
        self.network_seconds += trial.seconds
        self.logging_seconds += time.monotonic() - start
        self._on_trial(trial, metrics)
