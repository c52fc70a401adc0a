"""What the driver needs of the place where tasks run."""

import math
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from chimera.core.speed import Speed
from chimera.core.tasks import TrainTask
from chimera.data.dataset import Dataset, Split
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array
from chimera.training.options import Training
from chimera.workers.worker import Outcome, Parent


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
        """On the labelled rows and on these images. The teacher's backbones must be shelved."""

    def teach(self, lesson: SoftTargets) -> None:
        """From now on, every network trains as a student."""

    def measure_speed(self) -> Speed: ...

    def predict(self, genome: Genome, weights: bytes, split: Split, deadline: float) -> Array:
        """For as many of the split's rows as the time allows."""

    def run(self, orders: Iterator[Order]) -> Generator[Outcome, None, None]:
        """Take an order whenever a worker is free, and yield outcomes as they finish.

        Closing the generator cancels the tasks in flight.
        """
