"""What every kind of target provides.

Predictions are ... x rows x outputs arrays, as `decode` gives them. Selection uses this package
without torch, so the methods on tensors import it themselves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..votes import Array, Votes
from .counted import Metric

if TYPE_CHECKING:
    from torch import Tensor

    from ..task import Task


FIRM = 0.8  # a probability


@dataclass(frozen=True)
class Target(ABC):
    task: "Task"

    goals: ClassVar[tuple[str, ...]]  # what selection can optimise; the first is the default
    exact: ClassVar[bool]  # a prediction is one of the names, and so is right or wrong
    calibrates: ClassVar[bool] = False  # predictions are probabilities that a temperature scales
    guess_name: ClassVar[str]  # of the blind guess, in a sentence
    output_name: ClassVar[str]  # in an exported graph
    decision_name: ClassVar[str | None] = "prediction"  # and its second output, if it has one
    # What those hold, for the graph's metadata.
    output_meanings: ClassVar[tuple[str, ...]]
    figure: ClassVar[str]  # the report's picture of the mistakes
    noun: ClassVar[str]  # for the task's names

    def _for_whole_images(self) -> TypeError:
        return TypeError(f"this is for labels of whole images, and not for {self.task.kind}")

    # The link

    @abstractmethod
    def encode(self, targets: Array) -> Array:
        """Targets as a network learns them: integers, or floats."""

    @abstractmethod
    def decode(self, outputs: Array) -> Array:
        """A network's outputs as predictions."""

    def middle(self, slices: Array) -> Array:
        """Combine ... x slices x outputs into the one prediction of their volume."""
        raise self._for_whole_images()

    def pool(self, predictions: Array, owners: Array) -> Array:
        """Combine ... x rows x outputs into one row for each volume.

        `owners` numbers those from 0.
        """
        sizes = np.bincount(owners)
        if len(sizes) == len(owners):
            return predictions
        ordered = predictions[..., owners.argsort(kind="stable"), :]
        parts = np.split(ordered, sizes.cumsum()[:-1], axis=-2)
        return np.stack([self.middle(part) for part in parts], axis=-2)

    # Training

    def training_losses(
        self, outputs: "Tensor", encoded: "Tensor", delta: float, smoothing: float
    ) -> "Tensor":
        """Each row's loss. `delta` is the Huber loss's, and `smoothing` softens labels."""
        raise TypeError(f"no network trains for {self.task.kind}")

    def ridge_targets(self, encoded: Array) -> Array:
        """The rows x outputs values that a least-squares fit should give, or NaN if unknown."""
        raise self._for_whole_images()

    # Scoring

    @property
    @abstractmethod
    def headline(self) -> dict[str, Metric]:
        """The metrics that get intervals."""

    def row_weights(self, targets: Array) -> Array:
        """Each row's weight in a loss or a score. They average 1."""
        return np.ones(len(targets))

    @abstractmethod
    def row_losses(self, predictions: Array, targets: Array, delta: float) -> Array:
        """The training loss, times `row_weights`."""

    @abstractmethod
    def row_errors(self, predictions: Array, targets: Array) -> Array: ...

    @property
    @abstractmethod
    def error_metric(self) -> str:
        """The metric that the weighted mean of `row_errors` is, or lacks of 1."""

    @abstractmethod
    def other_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        """The metrics beside the headline ones and the loss."""

    def recalls(self, predictions: Array, targets: Array) -> dict[str, float]:
        """Each class's recall, by its name. Other targets have none."""
        return {}

    def by_label(self, predictions: Array, targets: Array) -> dict[str, dict[str, float]]:
        """Each label's own metrics, where an image has several."""
        return {}

    @abstractmethod
    def blind_guess(self, targets: Array) -> Array:
        """The prediction that ignores the image."""

    def observations(self, targets: Array, groups: Array) -> int:
        """How many independent ones these rows are, to tell a better model from a worse."""
        return len(np.unique(groups))

    # Learning from a teacher

    def as_predictions(self, targets: Array) -> Array:
        """The predictions of a model that is always right.

        `encode` and `training_losses` take such ones too.
        """
        return targets

    # Calibration

    def temper(self, predictions: Array, temperature: float) -> Array:
        return predictions

    def calibration_loss(self, predictions: Array, targets: Array) -> float:
        """What the temperature minimises."""
        return float(self.row_losses(predictions, targets, 0).mean())

    def probabilities(self, predictions: Array) -> Array:
        """Predictions as users get them: for the training data's shares, however classes weigh."""
        return predictions

    def fit_priors(self, predictions: Array, targets: Array, shares: Array) -> tuple[float, ...]:
        """What `probabilities` needs, from out-of-sample predictions and the training shares."""
        return ()

    def fit_thresholds(self, predictions: Array, targets: Array) -> tuple[float | None, ...]:
        """What `decide` needs, from out-of-sample predictions."""
        return ()

    def fit_margins(self, predictions: Array, targets: Array) -> tuple[tuple[float, ...], ...]:
        """What `interval` needs, from out-of-sample predictions."""
        return ()

    # Ensembles

    def failed(self, errors: Array, tolerance: float | None) -> Array:
        """The rows that boosting counts as mistakes, from their errors."""
        raise self._for_whole_images()

    def merits(self, errors: Array) -> Array:
        """Members' positive weights in a vote, from their mean errors."""
        raise self._for_whole_images()

    @abstractmethod
    def additive_loss(
        self, predictions: Array, targets: Array, rows: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """What each member adds to a sum on these rows, and the losses of several such sums."""

    # What users get

    def uncertainty(self, votes: Votes, predictions: Array) -> Array:
        """Each row's uncertainty, from the members' predictions."""
        raise self._for_whole_images()

    def doubt(self, predictions: Array, targets: Array) -> Array:
        """How strongly each row's prediction contradicts its target."""
        raise self._for_whole_images()

    def contradicts(self, predictions: Array, targets: Array) -> Array:
        """Whether each row's prediction is firmly against its target."""
        return self.doubt(predictions, targets) >= FIRM

    def certainty(self, prediction: Array) -> str:
        """How sure one row's prediction is, for people."""
        return ""

    def supporting(self, said: "Tensor") -> "Tensor":
        """How much each of a network's outputs speaks for one row of what `graph` gives."""
        return said.new_ones(said.shape)

    @abstractmethod
    def decide(self, combined: Array) -> Array:
        """Predictions in the form that targets have."""

    def text(self, target: Array) -> str:
        """One row's target, for people."""
        raise self._for_whole_images()

    def columns(self, combined: Array, uncertainty: Array) -> dict[str, Array]:
        """The table that a model returns."""
        raise self._for_whole_images()

    def interval(self, combined: Array) -> dict[str, Array]:
        """The columns that bound each prediction."""
        raise ValueError("only a model of numbers has intervals")

    @abstractmethod
    def constants(self, votes: Votes) -> dict[str, Array]:
        """The arrays that `graph` needs."""

    @abstractmethod
    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        """Do `decode`, `votes.combine` and `probabilities` in operations that every runtime has."""

    def decision_graph(self, said: "Tensor") -> "Tensor":
        """Do `decide` likewise, from what `graph` gives."""
        return said.argmax(1)
