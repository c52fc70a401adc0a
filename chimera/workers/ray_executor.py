"""The Ray executor. All workers share a backbone's pass, and one node keeps its features."""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from chimera.backbones.features import Levels
from chimera.core.speed import Speed, Timing
from chimera.core.tasks import Solve
from chimera.core.trials import Trial
from chimera.data.dataset import Dataset, Split
from chimera.errors import ChimeraError
from chimera.metrics.tallies import Tallies
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.runtime.backbones import Pass
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array
from chimera.training.options import Training
from chimera.training.outcome import Outcome
from chimera.workers.executor import Order
from chimera.workers.ray_pool import ActorPool, Call

LOST = "its worker was lost twice"


class RayExecutor:
    def __init__(self, pool: ActorPool) -> None:
        self.size, self._pool = pool.size, pool

    def load(
        self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None = None
    ) -> None:
        self._pool.load(data, options, backbones)

    def add_backbones(self, backbones: Mapping[str, bytes]) -> None:
        self._pool.tell("add_backbones", backbones)

    def consult(self, teacher: Teacher, images: Array, deadline: float) -> SoftTargets:
        return self._one(Call("consult", (teacher, images), deadline, at_home=True))

    def teach(self, targets: SoftTargets) -> None:
        self._pool.tell("teach", targets)

    def device_name(self) -> str:
        return f"{self.size} workers of Ray, each on {self._one(Call('device_name'))}"

    def time_passes(self, passes: Sequence[Pass], levels: Levels) -> list[Timing]:
        timings = self._one(Call("time_passes", (passes, levels)))
        return [replace(timing, seconds=timing.seconds / self.size) for timing in timings]

    def measure_speed(self) -> Speed:
        return self._one(Call("measure_speed"))

    def predict(self, genome: Genome, weights: bytes, split: Split, deadline: float) -> Array:
        return self._one(Call("predict", (genome, weights, split), deadline, bool(genome.reader)))

    def tally(
        self,
        models: Sequence[tuple[Genome, bytes]],
        shares: Sequence[float],
        split: Split,
        count: int,
        deadline: float,
    ) -> Tallies:
        return self._one(Call("tally", (models, shares, split, count), deadline))

    def run(self, orders: Iterator[Order]) -> Generator[Outcome, None, None]:
        for kind, some in itertools.groupby(orders, lambda order: order.task.genome.kind):
            if kind != "probe":
                yield from self._outcomes(some, at_home=kind in ("head", "patches"))
                continue
            timings: list[Timing] = []
            with closing(
                self._outcomes([self._spread(o, timings) for o in some], True)
            ) as outcomes:
                for outcome in outcomes:
                    yield replace(outcome, passes=(*timings, *outcome.passes))
                    timings.clear()

    def _outcomes(self, orders: Iterable[Order], at_home: bool) -> Generator[Outcome, None, None]:
        calls = (Call("run", (o.task, o.parent), o.deadline, at_home) for o in orders)
        with closing(self._pool.answers(calls)) as answers:
            for call, outcome in answers:
                self._pool.has_run = True
                task = call.arguments[0]
                if outcome is None:
                    yield Outcome(Trial(task, failure=LOST))
                else:  # all of a phase's trials share the driver's one copy of the sample
                    task = replace(outcome.trial.task, sample=task.sample)
                    yield replace(outcome, trial=replace(outcome.trial, task=task))

    def _spread(self, order: Order, timings: list[Timing]) -> Order:
        """Run the passes that a probe lacks. The probe itself makes up for a lost part."""
        task = order.task
        assert isinstance(task, Solve)
        end = order.deadline
        parts = self._one(Call("lacking", (task, self.size), at_home=True))
        if len(parts) < 2:
            return order
        for first in range(0, len(parts), self.size):
            if (start := time.monotonic()) >= end:
                break
            calls = (Call("extract", (part,), end) for part in parts[first : first + self.size])
            done = [extracted for _, extracted in self._pool.answers(calls) if extracted]
            list(self._pool.answers(iter([Call("keep", (done,), at_home=True)])))
            each, taken = [extracted.timing for extracted in done], time.monotonic() - start
            apart = sum(timing.seconds for timing in each)
            timings += [replace(t, seconds=t.seconds * taken / apart) for t in each]
        return order

    def _one(self, call: Call) -> Any:
        answers = [answer for _, answer in self._pool.answers(iter([call]))]
        if not answers or answers[0] is None:
            raise ChimeraError("Ray keeps losing its workers. Check the nodes' memory.")
        return answers[0]
