"""The only source of time for the recipes. Every reading is recorded, for replay."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache

from chimera.core.speed import Speed, Timing
from chimera.core.tasks import ALL_ROWS, Fit
from chimera.core.trials import Trial

log = logging.getLogger(__name__)
_LEAST_SECONDS = 2.0  # of training, however late it begins
_RECENT = 5  # trials
_STEADY_STEPS = 5  # a briefer training is largely set-up


class JobClock:
    """Starts from a measured speed, and corrects it as trials finish.

    A resumed job's clock stands at the time already spent, until there is new work to do.
    """

    def __init__(
        self,
        end: float,
        started: float,
        logged_at: float,
        readings: Mapping[str, Speed],
        measure: Callable[[], Speed],
        record: Callable[[str, Speed], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        """`end` and `logged_at`, when the last trial finished, count from the job's start."""
        self.end, self._measure, self._record, self._now = end, cache(measure), record, now
        self._readings = dict(readings)
        self._spent = max([logged_at, *(end - (r.left or 0) for r in readings.values())])
        self._zero = None if self._spent else started
        if not logged_at and self.seconds_left() < _LEAST_SECONDS:
            log.warning("Starting up took all the time, so training is very brief.")
            self.end = self.elapsed() + _LEAST_SECONDS
        self._trainings: deque[tuple[float, float]] = deque(maxlen=_RECENT)
        self._overheads: deque[float] = deque(maxlen=_RECENT)
        self._passes: dict[str, deque[Timing]] = {}

    def elapsed(self) -> float:
        return self._spent if self._zero is None else self._now() - self._zero

    def seconds_left(self) -> float:
        return self.end - self.elapsed()

    def deadline(self) -> float:
        """The job's end on the monotonic clock.

        Only new work asks for it, so it sets the clock going.
        """
        if self._zero is None:
            self._zero = self._now() - self._spent
        return self._zero + self.end

    def __contains__(self, key: str) -> bool:
        """Whether this reading has been taken, perhaps before the job was resumed."""
        return key in self._readings

    def __call__(self, key: str) -> Speed:
        if self.end == math.inf:
            return Speed()
        if key not in self._readings:
            speed = self._corrected() if self._now() < self.deadline() else Speed()
            self._readings[key] = replace(speed, left=self.deadline() - self._now())
            self._record(key, self._readings[key])
        return self._readings[key]

    def _corrected(self) -> Speed:
        """Longer trials count for more."""
        speed, slowdown = self._measure(), 1.0
        if self._trainings:
            taken, expected = map(sum, zip(*self._trainings, strict=True))
            slowdown = taken / expected
        return replace(
            speed,
            per_module=speed.per_module * slowdown,
            per_work=speed.per_work * slowdown,
            per_job=statistics.median(self._overheads or [speed.per_job]),
            per_mac={
                digest: sum(t.seconds for t in recent) / sum(t.macs for t in recent)
                for digest, recent in self._passes.items()
            },
        )

    def observe_passes(self, timings: Iterable[Timing]) -> None:
        for timing in timings:
            self._passes.setdefault(timing.digest, deque(maxlen=_RECENT)).append(timing)

    def observe(self, trial: Trial, steps: int, training: float, logging: float) -> None:
        """A finished trial, with the seconds of its steps and of its logging."""
        task = trial.task
        if task.genome.map_head or task.genome.unet:  # its steps say nothing of a whole network's
            return
        if isinstance(task, Fit) and steps and self._measure.cache_info().currsize:
            expected = steps * self._measure().step_seconds(task.genome, task.budget.batch)
            if steps >= _STEADY_STEPS or not self._trainings:
                self._trainings.append((training, expected))
            # Scoring all rows is priced apart.
            self._overheads.append(logging + (trial.seconds - training) * (task.scored != ALL_ROWS))
