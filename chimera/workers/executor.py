"""What the driver needs of the place where tasks run."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from chimera.backbones.features import Levels
from chimera.core.speed import Speed, Timing
from chimera.core.tasks import TrainTask
from chimera.data.dataset import Dataset, Split
from chimera.metrics.tallies import Tallies
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.runtime.backbones import Pass
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array
from chimera.training.options import Training
from chimera.training.outcome import Outcome, Parent


@dataclass(frozen=True)
class Order:
    task: TrainTask
    parent: Parent | None = None
    deadline: float = math.inf  # on the driver's monotonic clock


class Executor(Protocol):
    size: int  # how many tasks it runs at once

    def load(
        self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None = None
    ) -> None:
        """Give every worker the data, and the backbones' weights by their digests."""

    def add_backbones(self, backbones: Mapping[str, bytes]) -> None:
        """Give every worker more backbones."""

    def consult(self, teacher: Teacher, images: Array, deadline: float) -> SoftTargets:
        """Get a teacher's answers, for these images too. Its backbones must have been added."""

    def teach(self, targets: SoftTargets) -> None:
        """Make every later network train as a student."""

    def device_name(self) -> str: ...

    def measure_speed(self) -> Speed: ...

    def time_passes(self, passes: Sequence[Pass], levels: Levels) -> list[Timing]:
        """Time each on one batch, as fast as all the workers together would run it."""

    def predict(self, genome: Genome, weights: bytes, split: Split, deadline: float) -> Array:
        """Predict as many of the split's rows as the time allows."""

    def tally(
        self,
        models: Sequence[tuple[Genome, bytes]],
        shares: Sequence[float],
        split: Split,
        count: int,
        deadline: float,
    ) -> Tallies:
        """Score an ensemble of U-Nets on a split's first rows, as far as the time allows."""

    def run(self, orders: Iterator[Order]) -> Generator[Outcome, None, None]:
        """Take an order whenever a worker is free, and yield outcomes as they finish.

        Closing the generator cancels the tasks in flight.
        """
