"""Training steps that a GPU records once, as a CUDA graph, and then replays."""

import warnings
from collections import deque
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Step = Callable[..., Tensor]
_WARM_UP = 3  # plain steps, which make the optimiser's state and choose the kernels
_AHEAD = 3  # steps that may be queued; with more, the clock would not say how far training is


def replayed(step: Step, device: torch.device) -> Step:
    """Make a step faster on a GPU, which runs small kernels sooner than Python can launch them.

    Its arguments must be tensors of fixed shapes, and nothing else may vary between its calls.
    Its result holds until the next call.
    """
    return _Replayed(step, device) if device.type == "cuda" else step


@cache  # each stream that multiplies matrices keeps a workspace for good
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class _Replayed:
    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        self._recordable = True
        self._recorded: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None
        self._queued = deque[torch.cuda.Event]()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP:
                return self._rehearse(inputs)
            result = self._replay(inputs) if self._recordable else self._step(*inputs)
            self._queued.append(torch.cuda.current_stream().record_event())
        if len(self._queued) > _AHEAD:
            self._queued.popleft().synchronize()
        return result

    def _rehearse(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """Run plainly. A step that waits for the device, as some backbones do, has no graph."""
        side, main = _side_stream(self._device), torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side), warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        main.wait_stream(side)
        self._recordable = not any("called a synchronizing" in str(w.message) for w in seen)
        return result

    def _replay(self, inputs: tuple[Tensor, ...]) -> Tensor:
        if not self._recorded:
            graph, places = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
            side = _side_stream(self._device)
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                self._recorded = graph, places, self._step(*places)
        graph, places, result = self._recorded
        for place, x in zip(places, inputs, strict=True):
            place.copy_(x)
        graph.replay()
        return result
