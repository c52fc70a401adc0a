"""A pool of Ray actors, which replaces those that it loses."""

import logging
import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from chimera import __version__
from chimera.data.dataset import SPLITS, Dataset
from chimera.errors import ChimeraError, import_extra
from chimera.training.device import choose_device, keep_freed_memory, share_gpu
from chimera.training.options import Training
from chimera.workers.worker import Worker

log = logging.getLogger(__name__)
_PATIENCE = 300  # seconds with no worker at all
_FAILED_STARTS = 3  # for each worker, in a row


@dataclass(frozen=True)
class Share:
    """What one worker reserves."""

    cpus: float
    gpus: float


@dataclass
class Call:
    """A call of a worker's method."""

    method: str
    arguments: tuple[Any, ...] = ()
    deadline: float | None = None  # the method's last argument is the time left until then
    at_home: bool = False  # it needs the one node that keeps the backbones' features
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
    ) -> str:
        if version != __version__:
            raise ChimeraError(f"A node has Chimera {__version__}. Install {version} on it.")
        keep_freed_memory()
        torch.set_num_threads(max(1, int(share.cpus)))
        if share.gpus:
            share_gpu(choose_device(options.device), share.gpus)
        rows = {split: data.rows[split].copy() for split in SPLITS}  # torch wants them writable
        self._worker = Worker(replace(data, rows=rows), options, backbones)
        return self.node()

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)

    def node(self) -> str:
        return import_extra("ray", "ray").get_runtime_context().get_node_id()


class ActorPool:
    def __init__(self, ray: Any, size: int, share: Share) -> None:
        self.size, self._ray, self._share = size, ray, share
        self._actor = ray.remote(
            num_cpus=share.cpus, num_gpus=share.gpus, scheduling_strategy="SPREAD"
        )(ChimeraWorker)
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}  # by the answer that shows each to be ready
        self._busy: dict[Any, tuple[Any, Call]] = {}
        self._told: list[tuple[str, Any]] = []
        self._nodes: dict[Any, str] = {}  # by actor
        self._failed_starts, self._home = 0, ""
        self.has_run = False  # until then, it waits for a worker past any deadline

    def load(self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None) -> None:
        shared = self._ray.put(replace(data, images=np.asarray(data.images)))
        self._setup = (__version__, shared, options, self._share, self._ray.put(backbones))
        self._replenish()

    def tell(self, method: str, argument: object) -> None:
        """Call a method on every worker, and on each that replaces one.

        An actor takes its calls in their order.
        """
        self._told.append(told := (method, self._ray.put(argument)))
        for actor in (*self._idle, *self._starting.values()):
            actor.call.remote(*told)

    def close(self) -> None:
        self._cancel()
        for actor in (*self._idle, *self._starting.values()):
            self._ray.kill(actor)

    def answers(self, calls: Iterator[Call]) -> Generator[tuple[Call, Any], None, None]:
        """A call that loses two workers answers None. With no worker left, the deadline ends it."""
        waiting: deque[Call] = deque()
        answered: list[tuple[Call, Any]] = []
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

    def _too_late(self, call: Call) -> bool:
        return self.has_run and time.monotonic() > (call.deadline or math.inf)

    def _dispatch(self, waiting: deque[Call], calls: Iterator[Call]) -> None:
        self._replenish()
        while self._idle or not (self._busy or waiting):
            if not waiting:
                if (call := next(calls, None)) is None:
                    return
                waiting.append(call)
            if (actor := self._free_for(call := waiting[0])) is None:
                return
            self._idle.remove(actor)
            left = () if call.deadline is None else (call.deadline - time.monotonic(),)
            answer = actor.call.remote(call.method, *call.arguments, *left)
            self._busy[answer] = actor, waiting.popleft()

    def _free_for(self, call: Call) -> Any:
        """The home moves only when it has no worker left."""
        live = [self._nodes[a] for a in (*self._idle, *(a for a, _ in self._busy.values()))]
        if live and self._home not in live:
            self._home = live[0]
        able = (a for a in self._idle[::-1] if not call.at_home or self._nodes[a] == self._home)
        return next(able, None)

    def _collect(self, waiting: deque[Call]) -> list[tuple[Call, Any]]:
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
                self._nodes.setdefault(actor, answer)  # its first answer is its node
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
            self._starting[other.node.remote()] = other

    def _replenish(self) -> None:
        for _ in range(self.size - len(self._idle) - len(self._starting) - len(self._busy)):
            actor = self._actor.remote()
            self._starting[actor.load.remote(*self._setup)] = actor
            for told in self._told:
                actor.call.remote(*told)

    def _cancel(self) -> None:
        while self._busy:
            self._ray.kill(self._busy.popitem()[1][0])
