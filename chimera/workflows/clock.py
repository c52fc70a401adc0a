"""The only source of time for the algorithms. Every reading is recorded, for replay."""

import logging
import math
import statistics
import time
from collections import deque
from dataclasses import asdict, replace

from chimera.algorithms.pace import Pace
from chimera.execution.worker import Outcome
from chimera.tracking.runs import Run

log = logging.getLogger(__name__)
_CLOSING_SECONDS = 2.0  # to select, register and exit
_LEAST_SECONDS = 2.0


class JobClock:
    """Starts from a measured pace, and corrects it as trials finish."""

    def __init__(self, run: Run, started: float, limit: float | None, pace: Pace) -> None:
        self._run, self._pace = run, pace
        self._deadline = started + limit - _CLOSING_SECONDS if limit else math.inf
        if self.seconds_left() < _LEAST_SECONDS:
            log.warning(
                "Starting up took all the time, so training is very brief. Raise --time-limit."
            )
            self._deadline = time.monotonic() + _LEAST_SECONDS
        self._slowdowns: deque[float] = deque(maxlen=7)
        self._overheads: deque[float] = deque(maxlen=7)

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def __call__(self, key: str) -> Pace:
        if self._deadline == math.inf:
            return Pace()
        slowdown = statistics.median(self._slowdowns or [1])
        pace = replace(
            self._pace,
            left=self.seconds_left(),
            per_module=self._pace.per_module * slowdown,
            per_work=self._pace.per_work * slowdown,
            per_job=statistics.median(self._overheads or [self._pace.per_job]),
        )
        self._run.log(tags={f"clock/{key}": asdict(pace)})
        return pace

    def observe(self, outcome: Outcome, wall_seconds: float) -> None:
        """Learn from a trial that took `wall_seconds`, logging included."""
        job, record = outcome.trial.job, outcome.record
        if job.budget and record and record.steps:
            expected = record.steps * self._pace.step_seconds(job.genome, job.budget.batch)
            self._slowdowns.append(outcome.training_seconds / expected)
            if job.budget.scored_rows:
                self._overheads.append(wall_seconds - outcome.training_seconds)
