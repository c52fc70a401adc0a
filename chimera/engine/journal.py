"""A job's finished trials, with their roles and their share of the disk."""

from collections.abc import Iterable
from dataclasses import replace

from chimera.config import Settings
from chimera.core.tasks import TrainTask, Trial
from chimera.tracking.candidates import (
    Candidate,
    Role,
    drop_weights,
    read_candidates,
    read_failures,
    set_role,
)
from chimera.tracking.runs import Run


class Journal:
    """It starts with what the store holds of the job, and answers a replay from that."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self._client, self._settings, self._name = run.client, settings, str(settings.name)
        self._found = {c.key: c for c in read_candidates(run.client, self._name, run.run_id)}
        failures = read_failures(run)
        self._finished = {key: candidate.trial for key, candidate in self._found.items()}
        self._finished |= {trial.task.key: trial for trial, _ in failures}
        self._unasked = set(self._finished)
        self._roles: dict[str, Role] = {}  # those that the store has yet to be told
        times = [candidate.metrics["job_seconds"] for candidate in self._found.values()]
        self.logged_at = max([0.0, *times, *(seconds for _, seconds in failures)])
        self.trials: dict[str, Trial] = {}  # in the order that they were asked for
        self.accepted: set[str] = set()

    def __len__(self) -> int:
        return len(self._finished)

    def __contains__(self, key: str) -> bool:
        return key in self._finished

    def __getitem__(self, key: str) -> Candidate:
        return self._found[key]

    @property
    def replaying(self) -> bool:
        return bool(self._unasked)

    @property
    def has_candidates(self) -> bool:
        return bool(self._found)

    @property
    def candidates(self) -> list[Candidate]:
        """Their order does not depend on which worker was the quicker."""
        keys = dict.fromkeys([*self.trials, *self._found])
        return [self._found[key] for key in keys if key in self._found]

    @property
    def failures(self) -> set[str]:
        return {trial.failure for trial in self._finished.values() if trial.failure}

    def add(self, trial: Trial, candidate: Candidate | None) -> None:
        self._unasked.clear()  # new work, so the replay is over
        self._finished[trial.task.key] = trial
        if candidate:
            self._found[candidate.key] = candidate

    def answer(self, jobs: Iterable[TrainTask]) -> list[Trial]:
        """The trials of those jobs that have finished. Each is rejected until it gets a role."""
        trials = []
        for job in (job for job in jobs if job.key in self._finished):
            trial = self._finished[job.key]
            trials.append(replace(trial, task=replace(trial.task, sample=job.sample)))
            self.trials[job.key] = trials[-1]
            self._unasked.discard(job.key)
            if not trial.failure:
                self._roles[job.key] = "rejected"
        return trials

    def assign(self, trials: Iterable[Trial], role: Role) -> None:
        self._roles |= {trial.task.key: role for trial in trials if not trial.failure}

    def close(self) -> None:
        """Settle for the last time. A job that had its result before a kill replays nothing."""
        self.trials = self._finished | self.trials
        self._unasked.clear()
        self._roles.clear()
        self.settle()

    def settle(self, keep_starts: bool = False) -> None:
        """Store the roles, and keep the disk budget. A replay would only repeat both.

        A fast search may return to a start that it rejected, so it asks to keep those.
        """
        if self.replaying:
            return
        while self._roles:
            key, role = self._roles.popitem()
            if self._found[key].role != role:
                set_role(self._client, self._name, self._found[key], role)
                self._found[key] = replace(self._found[key], role=role)
        budget, found = self._settings.disk_budget, self._found.values()
        if budget is not None and (excess := sum(c.weight_bytes for c in found) - budget) > 0:
            spare = [
                c
                for c in found
                if c.key in self.trials and (c.trial.task.parent in self._found or not keep_starts)
            ]
            for candidate in drop_weights(self._client, self._name, spare, excess):
                self._found[candidate.key] = replace(candidate, weight_bytes=0)
