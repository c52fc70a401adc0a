"""What the algorithms ask for, and what they get back."""

import hashlib
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from chimera.data.dataset import Split
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array, Votes


def seed_for(seed: int, key: str) -> int:
    """A stable seed for one key, so that no draw depends on the order in which jobs run."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{key}".encode()).digest()[:8]) >> 1


def rng_for(seed: int, key: str) -> random.Random:
    return random.Random(seed_for(seed, key))


@dataclass(frozen=True, eq=False)
class Sample:
    """Positions in the training split, perhaps repeated, and each one's weight in the loss.

    Positions past its end, which only a refit has, go on into the validation split.
    """

    rows: Array
    weights: Array | None = None

    @classmethod
    def everything(cls, count: int) -> "Sample":
        return cls(np.arange(count))


@dataclass(frozen=True)
class Budget:
    """How long to train. If the steps would overrun `seconds`, the schedule speeds up to fit."""

    steps: int
    batch: int
    seconds: float | None = None
    scored_rows: int | None = None  # score only this many validation rows
    test_rows: int | None = None  # and only this many test rows


@dataclass(frozen=True)
class TrainTask:
    """One network to train. With no budget it trains until early stopping."""

    key: str
    genome: Genome
    sample: Sample | None = field(default=None, compare=False)
    parent: str | None = None  # the key of the trial whose weights it starts from
    mutations: tuple[str, ...] = ()
    budget: Budget | None = None
    adopt: tuple[str, ...] = ()  # augmentations to add to the genome, if they prove harmless
    refit: bool = False  # it trains on the validation rows too, and keeps its parent's scores
    delta: float | None = None  # of the Huber loss that it trains with, if not the setting's


@dataclass(frozen=True)
class Checkpoint:
    """A network that comes with weights. A job names `key` as its parent to start from them."""

    key: str
    genome: Genome
    ready: bool = False  # it was trained on this very data, so it can be scored as it is


@dataclass(frozen=True)
class Trial:
    """A finished job. A failed one has an infinite loss, so that it loses every comparison."""

    task: TrainTask
    val_loss: float = math.inf
    lr_bounds: tuple[float, float] | None = None
    seconds: float = 0.0
    failure: str | None = None


@dataclass(frozen=True)
class Ensemble:
    members: tuple[Trial, ...]
    votes: Votes


class Stop(Exception):
    """Raised by `evaluate` at the deadline, once everything that has trained is logged."""


Evaluate = Callable[[Sequence[TrainTask]], list[Trial]]
Predict = Callable[[Trial, Split], Array]


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that did not fail, by validation loss."""
    return sorted((trial for trial in trials if not trial.failure), key=lambda t: t.val_loss)
