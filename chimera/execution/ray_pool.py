"""The Ray executor: a pool of actors, which replaces those that it loses."""

import logging
import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from chimera import __version__
from chimera.core.speed import Speed
from chimera.core.trials import Trial
from chimera.data.dataset import SPLITS, Dataset, Split
from chimera.errors import ChimeraError
from chimera.execution.executor import Order
from chimera.execution.worker import Outcome, Worker
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array
from chimera.training.device import choose_device, share_gpu
from chimera.training.options import Training

log = logging.getLogger(__name__)
LOST = "its worker was lost twice"
_PATIENCE = 300  # seconds with no worker at all
_FAILED_STARTS = 3  # for each worker, in a row


@dataclass(frozen=True)
class Share:
    """What one worker reserves."""

    cpus: float
    gpus: float


@dataclass
class _Call:
    method: str
    arguments: tuple[Any, ...] = ()
    deadline: float | None = None  # the method's last argument is the time left until then
    losses: int = 0


class ChimeraWorker:
    """The actor. Its data stays in the node's object store, which all its workers map."""

    def load(
        self,
        version: str,
        data: Dataset,
        options: Training,
        share: Share,
        backbones: Mapping[str, bytes] | None,
    ) -> None:
        if version != __version__:
            raise ChimeraError(f"A node has Chimera {__version__}. Install {version} on it.")
        torch.set_num_threads(max(1, int(share.cpus)))
        if share.gpus:
            share_gpu(choose_device(options.device), share.gpus)
        rows = {split: data.rows[split].copy() for split in SPLITS}  # torch wants them writable
        self._worker = Worker(replace(data, rows=rows), options, backbones)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)

    def ping(self) -> None:
        """Fails if the actor is dead."""


class RayExecutor:
    def __init__(self, ray: Any, size: int, share: Share) -> None:
        self.size, self._ray, self._share = size, ray, share
        self._actor = ray.remote(
            num_cpus=share.cpus, num_gpus=share.gpus, scheduling_strategy="SPREAD"
        )(ChimeraWorker)
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}  # by the answer that shows each to be ready
        self._busy: dict[Any, tuple[Any, _Call]] = {}
        self._failed_starts, self._has_run = 0, False

    def load(
        self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None = None
    ) -> None:
        shared = self._ray.put(replace(data, images=np.asarray(data.images)))
        self._setup = (__version__, shared, options, self._share, self._ray.put(backbones))
        self._replenish()

    def measure_speed(self) -> Speed:
        return self._one(_Call("measure_speed"))

    def predict(self, genome: Genome, weights: bytes, split: Split, deadline: float) -> Array:
        return self._one(_Call("predict", (genome, weights, split), deadline))

    def run(self, orders: Iterator[Order]) -> Generator[Outcome, None, None]:
        calls = (_Call("run", (order.task, order.parent), order.deadline) for order in orders)
        with closing(self._answers(calls)) as answers:
            for call, outcome in answers:
                self._has_run = True
                task = call.arguments[0]
                if outcome is None:
                    yield Outcome(Trial(task, failure=LOST))
                else:  # all of a phase's trials share the driver's one copy of the sample
                    task = replace(outcome.trial.task, sample=task.sample)
                    yield replace(outcome, trial=replace(outcome.trial, task=task))

    def close(self) -> None:
        self._cancel()
        for actor in (*self._idle, *self._starting.values()):
            self._ray.kill(actor)

    def _one(self, call: _Call) -> Any:
        found = [answer for _, answer in self._answers(iter([call]))]
        if not found or found[0] is None:
            raise ChimeraError("Ray keeps losing its workers. Check the nodes' memory.")
        return found[0]

    def _answers(self, calls: Iterator[_Call]) -> Generator[tuple[_Call, Any], None, None]:
        """A call that loses two workers answers None. With no worker left, the deadline ends it."""
        waiting: deque[_Call] = deque()
        answered: list[tuple[_Call, Any]] = []
        last_active = time.monotonic()
        try:
            while True:
                self._dispatch(waiting, calls)  # first, so that workers train while the driver logs
                yield from answered
                if self._busy:
                    last_active = time.monotonic()
                elif not waiting or self._too_late(waiting[0]):
                    return
                elif time.monotonic() > last_active + _PATIENCE:
                    raise ChimeraError("Ray has had no room for a worker for five minutes.")
                answered = self._collect(waiting)
        finally:
            self._cancel()

    def _too_late(self, call: _Call) -> bool:
        return self._has_run and time.monotonic() > (call.deadline or math.inf)

    def _dispatch(self, waiting: deque[_Call], calls: Iterator[_Call]) -> None:
        self._replenish()
        while self._idle or not (self._busy or waiting):
            if not waiting:
                if (call := next(calls, None)) is None:
                    return
                waiting.append(call)
            if self._idle:
                actor, call = self._idle.pop(), waiting.popleft()
                left = () if call.deadline is None else (call.deadline - time.monotonic(),)
                self._busy[actor.call.remote(call.method, *call.arguments, *left)] = actor, call

    def _collect(self, waiting: deque[_Call]) -> list[tuple[_Call, Any]]:
        """Wait briefly for one worker to answer, start or die."""
        errors = self._ray.exceptions
        for ready in self._ray.wait([*self._starting, *self._busy], timeout=0.5)[0]:
            actor, call = self._busy.pop(ready, None) or (self._starting.pop(ready), None)
            try:
                answer = self._ray.get(ready)
            except errors.RayTaskError as error:
                self._ray.kill(actor)
                raise error.cause from error
            except errors.RayError as error:
                self._lose(actor, error, starting=call is None)
                if call and not call.losses:
                    waiting.append(replace(call, losses=1))
                    return []
                answer = None
            else:
                self._idle.append(actor)
                self._failed_starts = 0
            if call:
                return [(call, answer)]
        return []

    def _lose(self, actor: Any, error: Exception, starting: bool) -> None:
        self._ray.kill(actor)
        self._failed_starts += starting
        if self._failed_starts > _FAILED_STARTS * self.size:
            raise ChimeraError(
                "Ray's workers die as they start. Install this Chimera on every node, and check "
                f"their memory. Ray says: {str(error).strip().splitlines()[-1]}"
            ) from error
        log.warning("A worker was lost, and will be replaced.")
        while self._idle:  # they may have shared its node, and must not cost a task its second try
            other = self._idle.pop()
            self._starting[other.ping.remote()] = other

    def _replenish(self) -> None:
        for _ in range(self.size - len(self._idle) - len(self._starting) - len(self._busy)):
            actor = self._actor.remote()
            self._starting[actor.load.remote(*self._setup)] = actor

    def _cancel(self) -> None:
        while self._busy:
            self._ray.kill(self._busy.popitem()[1][0])
