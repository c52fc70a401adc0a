"""The in-process executor."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence

from chimera.backbones.features import Levels
from chimera.core.speed import Speed, Timing
from chimera.data.dataset import Dataset, Split
from chimera.metrics.tallies import Tallies
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.runtime.backbones import Pass
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array
from chimera.training.options import Training
from chimera.training.outcome import Outcome
from chimera.workers.executor import Order
from chimera.workers.worker import Worker


class LocalExecutor:
    """Runs tasks one after another, on one worker in the driver's own process."""

    size = 1

    def load(
        self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None = None
    ) -> None:
        self._worker = Worker(data, options, backbones)

    def add_backbones(self, backbones: Mapping[str, bytes]) -> None:
        self._worker.add_backbones(backbones)

    def consult(self, teacher: Teacher, images: Array, deadline: float) -> SoftTargets:
        return self._worker.consult(teacher, images, deadline - time.monotonic())

    def teach(self, targets: SoftTargets) -> None:
        self._worker.teach(targets)

    def device_name(self) -> str:
        return self._worker.device_name()

    def time_passes(self, passes: Sequence[Pass], levels: Levels) -> list[Timing]:
        return self._worker.time_passes(passes, levels)

    def measure_speed(self) -> Speed:
        return self._worker.measure_speed()

    def predict(self, genome: Genome, weights: bytes, split: Split, deadline: float) -> Array:
        return self._worker.predict(genome, weights, split, deadline - time.monotonic())

    def tally(
        self,
        models: Sequence[tuple[Genome, bytes]],
        shares: Sequence[float],
        split: Split,
        count: int,
        deadline: float,
    ) -> Tallies:
        return self._worker.tally(models, shares, split, count, deadline - time.monotonic())

    def run(self, orders: Iterator[Order]) -> Generator[Outcome, None, None]:
        for order in orders:
            yield self._worker.run(order.task, order.parent, order.deadline - time.monotonic())
