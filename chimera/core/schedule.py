"""When a training must end, so that its network is still scored in time."""

import math
from collections.abc import Callable

from chimera.core.tasks import Budget

CLOSING_SECONDS = 4  # to select, register, draw the figures and exit
_GRACE = 0.03  # of the time limit
_CAUTION = 1.1  # the time to score is estimated from a few rows
_MOST_SCORING = 0.8  # of a task's time


def last_moment(start: float, deadline: float, scoring: float) -> float:
    """The end of a training that began at `start`, if scoring would take so many seconds."""
    return deadline - min(_CAUTION * scoring, _MOST_SCORING * (deadline - start))


def grace_seconds(limit: float | None) -> float:
    """The seconds by which scoring may pass the deadline, before it skips rows."""
    return max(CLOSING_SECONDS, _GRACE * (limit or 0))


class Schedule:
    """A training's progress from 0 to 1, by its steps or by its time, whichever is further.

    `latest` measures the device and gives the last moment to train. It is asked again each time
    that half of the remaining time has gone, since the machine may have become slower or faster.
    """

    def __init__(
        self,
        budget: Budget,
        now: Callable[[], float],
        deadline: float = math.inf,
        latest: Callable[[], float] | None = None,
    ) -> None:
        self._steps, self._now = budget.most_steps or budget.steps, now
        self._own_end = now() + (math.inf if budget.seconds is None else budget.seconds)
        self._deadline, self._latest = deadline, latest or (lambda: deadline)
        self.end = min(self._own_end, self._latest())
        self._since: float | None = None
        self._reached, self._review = 0.0, math.inf

    def progress(self, step: int) -> float:
        """Time counts from the first step, so that set-up takes nothing from the warm-up."""
        now = self._now()
        if self._since is None:
            self._restart(now)
        elif now >= self._review:
            self._reached = self._by_time(now)
            self.end = min(self._own_end, self._latest())
            self._restart(now)
        return max((step + 0.5) / self._steps, self._by_time(now))

    def _restart(self, now: float) -> None:
        left = self.end - now
        self._since = now
        self._review = now + left / 2 if left > self._deadline - self.end else math.inf

    def _by_time(self, now: float) -> float:
        assert self._since is not None
        if now >= self.end:
            return 1.0
        return self._reached + (1 - self._reached) * (now - self._since) / (self.end - self._since)
