"""What a search needs to know of a family of networks: from scratch, or fine-tuned."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Checkpoint
from chimera.core.tuning import Tuning
from chimera.runtime.genome import Genome
from chimera.runtime.task import Task


@dataclass(frozen=True)
class TrainingTime:
    """The seconds in which one network must train on `rows`, and then score `scored_rows`."""

    speed: Speed
    seconds: float
    rows: int
    scored_rows: int
    max_epochs: int

    def images(self, genome: Genome) -> float:
        """How many images a network can train on.

        It may come to adopt a flip, which doubles its scoring.
        """
        scoring = self.speed.scoring_seconds(replace(genome, augment=("hflip",)), self.scored_rows)
        return self.speed.images(genome, max(self.seconds - scoring, 0))


@dataclass(frozen=True)
class Start:
    genome: Genome
    parent: str | None = None  # the key of the checkpoint whose weights it takes


@dataclass(frozen=True)
class Sources:
    """What a job's networks start from."""

    task: Task
    scratch: bool
    checkpoints: Sequence[Checkpoint]

    def __bool__(self) -> bool:
        return self.scratch or bool(self.checkpoints)


@dataclass(frozen=True)
class Family(ABC):
    space: Space
    tuning: Tuning

    refits: ClassVar[bool] = False  # on few rows, a finalist trains on the validation rows too
    haste: ClassVar[int] = 1  # it learns an image by heart this many times sooner than others
    slow_starter: ClassVar[bool] = False  # what it has not learnt yet may still be to come

    @staticmethod
    @abstractmethod
    def owns(genome: Genome) -> bool: ...

    @abstractmethod
    def starts(
        self, sources: Sources, brief: TrainingTime, final: TrainingTime, rng: random.Random
    ) -> Iterator[Start]:
        """The likeliest first, sized for a `brief` trial or for the `final` training."""

    def trainable(self, genome: Genome) -> Genome:
        """The form in which gradients train it."""
        return genome

    @abstractmethod
    def finalist(self, genome: Genome, time: TrainingTime) -> Genome:
        """Sized for a long training. It can take over the genome's weights."""

    @abstractmethod
    def member_images(self, rows: int) -> float:
        """What one member should see before time is spent on another."""
