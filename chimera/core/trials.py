"""What comes back from a task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from chimera.core.tasks import TrainTask
from chimera.runtime.votes import Votes


@dataclass(frozen=True)
class Trial:
    """A finished task. A failed one has an infinite loss, so that it loses every comparison."""

    task: TrainTask
    val_loss: float = math.inf
    lr_bounds: tuple[float, float] | None = None
    seconds: float = 0.0
    failure: str | None = None

    @property
    def ok(self) -> bool:
        return self.failure is None


@dataclass(frozen=True)
class Ensemble:
    members: tuple[Trial, ...]
    votes: Votes


class Stop(Exception):
    """Raised by `evaluate` at the deadline, once everything that has trained is logged."""


Evaluate = Callable[[Sequence[TrainTask]], list[Trial]]


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that did not fail, by validation loss. They must share their rows."""
    return sorted((trial for trial in trials if not trial.failure), key=lambda t: t.val_loss)
