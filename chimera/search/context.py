"""What every stage of a fast search runs with."""

import math
from dataclasses import dataclass

from chimera.core.space import Space
from chimera.core.speed import Clock, Speed
from chimera.core.tasks import Sample
from chimera.core.trials import Evaluate
from chimera.core.tuning import Tuning
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.search.colony import Bees
from chimera.search.table import Table


@dataclass(frozen=True)
class Limits:
    """The user's counts. Its fields are named after the settings."""

    members: int
    min_members: int
    max_epochs: int
    batch_size: int | None
    refit: bool
    batches: int


@dataclass(frozen=True)
class SearchContext:
    evaluate: Evaluate
    clock: Clock
    table: Table
    sample: Sample  # the training rows
    groups: Array  # of the training rows
    held_out: tuple[int, int]  # how many validation and test rows there are
    space: Space
    limits: Limits
    bees: Bees
    tuning: Tuning
    reserve: float = 0.0  # seconds that belong to later work

    @property
    def task(self) -> Task:
        return self.table.scorer.task

    @property
    def rows(self) -> int:
        return len(self.sample.rows)

    def left(self, speed: Speed) -> float:
        """The seconds that this stage may still use."""
        return math.inf if speed.left is None else speed.left - self.reserve
