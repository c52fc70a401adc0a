"""A job's finished trials, with their roles and their share of the disk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from chimera.core.tasks import TrainTask
from chimera.core.trials import Trial
from chimera.results.pool import split_metrics
from chimera.runtime.votes import Array
from chimera.search.colony import Colony
from chimera.store.backbones import store_backbone
from chimera.store.candidates import (
    Candidate,
    Role,
    drop_weights,
    log_candidate,
    log_failure,
    read_candidates,
    read_failures,
    set_role,
    start_run,
)
from chimera.store.ground_truth import GroundTruth, log_input
from chimera.store.models import read_predictions
from chimera.store.runs import Run
from chimera.training.outcome import Outcome

_CACHED_BYTES = 2**26  # of predictions


@dataclass(frozen=True)
class Bookkeeping:
    """What the journal needs of the settings. Its fields are named after them."""

    name: str
    data: str
    huber_delta: float
    disk_budget: int | None


class Journal:
    """Logs a job's trials. It starts with those in the store, and answers a replay from them."""

    def __init__(
        self, run: Run, truth: GroundTruth, rules: Bookkeeping, backbones: Mapping[str, bytes]
    ) -> None:
        self._unstored = dict(backbones)
        self.run, self.client, self.truth = run, run.client, truth
        self._rules, self._name = rules, rules.name
        self._logged = {c.key: c for c in read_candidates(run.client, self._name, run.run_id)}
        failures = read_failures(run)
        self._finished = {key: candidate.trial for key, candidate in self._logged.items()}
        self._finished |= {trial.task.key: trial for trial, _ in failures}
        self._unasked = set(self._finished)
        self._roles: dict[str, Role] = {}  # those that the store has yet to be told
        times = [candidate.metrics["job_seconds"] for candidate in self._logged.values()]
        self.logged_at = max([0.0, *times, *(seconds for _, seconds in failures)])
        self.trials: dict[str, Trial] = {}  # in the order that they were asked for
        self.accepted: set[str] = set()
        self._predictions = LRUCache[str, dict[str, Array]](
            _CACHED_BYTES, lambda arrays: sum(values.nbytes for values in arrays.values())
        )

    def __len__(self) -> int:
        return len(self._finished)

    def __contains__(self, key: str) -> bool:
        return key in self._finished

    def __getitem__(self, key: str) -> Candidate:
        return self._logged[key]

    @property
    def replaying(self) -> bool:
        return bool(self._unasked)

    @property
    def has_candidates(self) -> bool:
        return bool(self._logged)

    @property
    def candidates(self) -> list[Candidate]:
        """The logged candidates, in an order that does not depend on the workers' speed."""
        keys = dict.fromkeys([*self.trials, *self._logged])
        return [self._logged[key] for key in keys if key in self._logged]

    @property
    def failures(self) -> set[str]:
        return {trial.failure for trial in self._finished.values() if trial.failure}

    def predictions(self, candidate: Candidate) -> dict[str, Array]:
        """A candidate's stored predictions. Recent ones stay in memory."""
        if (arrays := self._predictions.get(candidate.model_id)) is None:
            arrays = read_predictions(self.client, candidate.model_id)
            keep(self._predictions, candidate.model_id, arrays)
        return arrays

    def write(self, outcome: Outcome, job_seconds: float) -> dict[str, float]:
        """Log a trial, and return its metrics."""
        trial, record = outcome.trial, outcome.record
        run, candidate = start_run(self.run, trial), None
        log_input(run, self.truth, self._rules.data)
        if record is None:
            log_failure(run, trial, job_seconds)
        else:
            truth = self.truth.with_decision_rule(outcome.predictions)
            metrics = split_metrics(truth, outcome.predictions, self._rules.huber_delta)
            metrics |= {f"{split}_rows": rows for split, rows in outcome.rows.items()}
            metrics |= {"latency_ms": outcome.latency_ms, "steps": record.steps}
            metrics["train_rows"] = len(trial.task.sample.rows) if trial.task.sample else 0
            metrics["job_seconds"] = job_seconds
            metrics |= {"one_image_ms": record.one_image_ms} if record.one_image_ms else {}
            curves = {f"epoch_{name}": curve for name, curve in record.curves.items()}
            curves["range_test_rate"] = [rate for rate, _ in record.range_test]
            curves["range_test_loss"] = [loss for _, loss in record.range_test]
            curves["by_size_rows"] = list(record.by_size)
            curves["by_size_error"] = list(record.by_size.values())
            for backbone in trial.task.genome.backbones:
                if weights := self._unstored.pop(backbone.digest, None):
                    store_backbone(self.client, backbone, weights)
            candidate = log_candidate(
                run,
                job_run=self.run,
                name=self._name,
                task=truth.task,
                trial=trial,
                weights=outcome.weights,
                predictions=outcome.predictions,
                metrics=metrics,
                curves=curves,
            )
            keep(self._predictions, candidate.model_id, outcome.predictions)
        self._unasked.clear()  # new work, so the replay is over
        self._finished[trial.task.key] = trial
        if candidate:
            self._logged[candidate.key] = candidate
        return candidate.metrics if candidate else {}

    def answer(self, tasks: Iterable[TrainTask]) -> list[Trial]:
        """The trials of those tasks that have finished. Each is rejected until it gets a role."""
        trials = []
        for task in (task for task in tasks if task.key in self._finished):
            trial = self._finished[task.key]
            trials.append(replace(trial, task=replace(trial.task, sample=task.sample)))
            self.trials[task.key] = trials[-1]
            self._unasked.discard(task.key)
            if not trial.failure:
                self._roles[task.key] = "rejected"
        return trials

    def assign(self, trials: Iterable[Trial], role: Role) -> None:
        self._roles |= {trial.task.key: role for trial in trials if not trial.failure}

    def follow(self, colony: Colony) -> None:
        """Bring the registry's roles in step with a colony."""
        self.assign(colony.archive, "archive")
        self.assign(colony.population, "population")
        self.accepted |= colony.accepted
        self.settle()

    def close(self) -> None:
        """Settle for the last time. A job that had its result before a kill replays nothing."""
        self.trials = self._finished | self.trials
        self._unasked.clear()
        self._roles.clear()
        self.settle()

    def settle(self) -> None:
        """Store the roles, and keep the disk budget. A replay would only repeat both."""
        if self.replaying:
            return
        while self._roles:
            key, role = self._roles.popitem()
            if self._logged[key].role != role:
                set_role(self.client, self._name, self._logged[key], role)
                self._logged[key] = replace(self._logged[key], role=role)
        budget, candidates = self._rules.disk_budget, self._logged.values()
        if budget is not None and (excess := sum(c.weight_bytes for c in candidates) - budget) > 0:
            spare = [candidate for candidate in candidates if candidate.key in self.trials]
            for candidate in drop_weights(self.client, self._name, spare, excess):
                self._logged[candidate.key] = replace(candidate, weight_bytes=0)


def keep(cache: LRUCache[str, Any], key: str, value: Any) -> None:
    """Put a value in a cache, unless it is larger than the whole cache."""
    if cache.getsizeof(value) <= cache.maxsize:
        cache[key] = value
