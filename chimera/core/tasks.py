"""What a recipe can ask of a worker. Each kind of task has one handler there."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array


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
    """How long a network trains.

    `steps` is the plan. With `seconds`, the schedule ends then, or after `most_steps`.
    """

    steps: int
    batch: int
    seconds: float | None = None
    most_steps: int | None = None


@dataclass(frozen=True)
class Scored:
    """How many of each split's first rows are scored. None means all."""

    val: int | None = None
    test: int | None = None


ALL_ROWS = Scored()


@dataclass(frozen=True)
class TrainTask:
    """One network to make and score. Its key is a name and a seed, and says nothing else."""

    key: str
    genome: Genome
    sample: Sample | None = field(default=None, compare=False)
    parent: str | None = None  # the key of the trial or checkpoint whose weights it starts from
    mutations: tuple[str, ...] = ()
    _: KW_ONLY
    scored: Scored = ALL_ROWS
    delta: float | None = None  # of the Huber loss that it trains with, if not the setting's


@dataclass(frozen=True)
class Converge(TrainTask):
    """Train as the paper does, until early stopping."""


@dataclass(frozen=True, kw_only=True)
class Fit(TrainTask):
    """Train for one cycle of the rate. Augmentations that prove harmless join the genome."""

    budget: Budget
    adopt: tuple[str, ...] = ()
    adopt_later: tuple[str, ...] = ()  # these are probed once it has learnt more


@dataclass(frozen=True)
class Refit(Fit):
    """Train on the validation rows too. It keeps its parent's validation scores."""

    @property
    def stands_for(self) -> str:
        """The key of the trial whose validation scores it keeps."""
        return str(self.parent)


@dataclass(frozen=True, kw_only=True)
class Fold(Refit):
    """Repeat the finalist `lead` from its published weights, and predict the rows left out.

    The finalist left out the validation rows, so with its folds it covers every labelled row.
    """

    lead: str

    @property
    def stands_for(self) -> str:
        return self.lead


@dataclass(frozen=True, kw_only=True)
class Solve(TrainTask):
    """Fit the output layer alone, in closed form, on `steps` times `batch` rows."""

    budget: Budget
    keeps_maps: bool = field(default=False, compare=False)  # heads will read its pass


@dataclass(frozen=True)
class Score(TrainTask):
    """Score the parent's weights as they are."""


@dataclass(frozen=True)
class Checkpoint:
    """A network that comes with weights. A task names `key` as its parent to start from them."""

    key: str
    genome: Genome
    ready: bool = False  # it was trained on this very data, so it can be scored as it is
