"""The only source of time for the algorithms. Every reading is recorded, for replay."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from chimera.core.speed import Speed
from chimera.core.tasks import Fit
from chimera.execution.worker import Outcome
from chimera.tracking.jobs import CLOCK
from chimera.tracking.runs import Run

log = logging.getLogger(__name__)
_CLOSING_SECONDS = 4.0  # to select, register, draw the figures and exit
_LEAST_SECONDS = 2.0


class JobClock:
    """Starts from a measured speed, and corrects it as trials finish.

    A resumed job's clock stands at the time already spent, until there is new work to do.
    """

    def __init__(
        self,
        run: Run,
        limit: float | None,
        speed: Speed,
        started: float,
        readings: Mapping[str, dict[str, Any]],
        logged_at: float,
    ) -> None:
        """`logged_at` is the job's time at its last finished trial, or 0."""
        self._run, self._speed = run, speed
        self._end = limit - _CLOSING_SECONDS if limit else math.inf
        self._readings = {key: Speed(**stored) for key, stored in readings.items()}
        self._spent = max([logged_at, *(self._end - r["left"] for r in readings.values())])
        self._zero = None if self._spent else started
        if not logged_at and self.seconds_left() < _LEAST_SECONDS:
            log.warning(
                "Starting up took all the time, so training is very brief. Raise --time-limit."
            )
            self._end = self.elapsed() + _LEAST_SECONDS
        self._slowdowns: deque[float] = deque(maxlen=7)
        self._overheads: deque[float] = deque(maxlen=7)

    def elapsed(self) -> float:
        return self._spent if self._zero is None else time.monotonic() - self._zero

    def seconds_left(self) -> float:
        return self._end - self.elapsed()

    def deadline(self) -> float:
        """On the monotonic clock. Only new work asks for it, so it sets the clock going."""
        if self._zero is None:
            self._zero = time.monotonic() - self._spent
        return self._zero + self._end

    def __call__(self, key: str) -> Speed:
        if self._end == math.inf:
            return Speed()
        if key not in self._readings:
            slowdown = statistics.median(self._slowdowns or [1])
            self._readings[key] = replace(
                self._speed,
                left=self.deadline() - time.monotonic(),
                per_module=self._speed.per_module * slowdown,
                per_work=self._speed.per_work * slowdown,
                per_job=statistics.median(self._overheads or [self._speed.per_job]),
            )
            self._run.log(tags={f"{CLOCK}{key}": asdict(self._readings[key])})
        return self._readings[key]

    def observe(self, outcome: Outcome, logging_seconds: float) -> None:
        trial, record = outcome.trial, outcome.record
        if isinstance(trial.task, Fit) and record and record.steps:
            budget = trial.task.budget
            expected = record.steps * self._speed.step_seconds(trial.task.genome, budget.batch)
            self._slowdowns.append(outcome.training_seconds / expected)
            if trial.task.scored.val:
                self._overheads.append(trial.seconds - outcome.training_seconds + logging_seconds)
