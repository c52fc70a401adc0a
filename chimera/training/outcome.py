"""What a worker is given with a task, and what it gives back."""

from dataclasses import dataclass, field

import safetensors.torch

from chimera.core.speed import Timing
from chimera.core.trials import Trial
from chimera.runtime.trunks import Weights
from chimera.runtime.votes import Array
from chimera.training.record import Record


@dataclass(frozen=True)
class Parent:
    """The weights that a network starts from."""

    weights: bytes
    lr_bounds: tuple[float, float] | None = None  # None if it never trained on this data
    val: Array | None = None  # for a refit, the validation predictions that it keeps


@dataclass(frozen=True)
class Outcome:
    """A trial with its arrays. A failed one has none."""

    trial: Trial
    weights: bytes = b""
    predictions: dict[str, Array] = field(default_factory=dict)
    record: Record | None = None
    training_seconds: float = 0.0
    latency_ms: float = 0.0  # for one image of a batch
    rows: dict[str, int] = field(default_factory=dict)  # how many went into the predictions
    cut_short: bool = False  # the deadline left rows unscored
    passes: tuple[Timing, ...] = ()  # those that no cache had


def as_bytes(state: Weights) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in state.items()})
