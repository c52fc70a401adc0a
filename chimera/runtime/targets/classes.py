"""One class for each image. Targets are the classes' positions, and predictions probabilities."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..votes import TINY, Array, Votes, relative_entropy, softmax, temper
from . import counted
from .base import Target

if TYPE_CHECKING:
    from torch import Tensor

_LOGIT_SCALE = 5.0  # from a regression on one-hot targets to logits


class Classes(Target):
    goals = ("accuracy", "balanced_accuracy", "auc", "loss")
    exact = calibrates = True
    guess_name = "the majority guess"
    output_name = "probabilities"
    figure = "confusion_matrix"
    noun = "classes"

    @property
    def headline(self) -> dict[str, counted.Metric]:
        return {
            "accuracy": lambda found, *known: counted.accuracy(self._ranked(found), *known),
            "balanced_accuracy": lambda found, *known: counted.balanced_accuracy(
                self._ranked(found), *known
            ),
            "auc": counted.auc,
        }

    def encode(self, targets: Array) -> Array:
        return targets

    def decode(self, outputs: Array) -> Array:
        return softmax(outputs)

    def middle(self, slices: Array) -> Array:
        return np.mean(slices, axis=-2)

    def training_losses(
        self, outputs: "Tensor", encoded: "Tensor", delta: float, smoothing: float
    ) -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, encoded, reduction="none", label_smoothing=smoothing)

    def ridge_targets(self, encoded: Array) -> Array:
        return _LOGIT_SCALE * self.as_predictions(encoded)

    def row_weights(self, targets: Array) -> Array:
        """In a balanced task, every class has the same total."""
        if not self.task.balanced:
            return super().row_weights(targets)
        counts = np.bincount(targets)
        return len(targets) / np.count_nonzero(counts) / counts[targets]

    def row_losses(self, predictions: Array, targets: Array, delta: float) -> Array:
        logs = np.log(predictions[..., np.arange(len(targets)), targets] + TINY)
        return -logs * self.row_weights(targets)

    def row_errors(self, predictions: Array, targets: Array) -> Array:
        return (self.decide(predictions) != targets).astype(float)

    @property
    def error_metric(self) -> str:
        return "balanced_accuracy" if self.task.balanced else "accuracy"

    def other_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        return {"calibration_error": calibration_error(predictions, targets)}

    def recalls(self, predictions: Array, targets: Array) -> dict[str, float]:
        found = counted.recalls(self._ranked(predictions), targets, np.ones(len(targets)))
        names = (self.task.names[label] for label in np.unique(targets))
        return dict(zip(names, found.tolist(), strict=True))

    def blind_guess(self, targets: Array) -> Array:
        return np.bincount(targets, minlength=len(self.task.names)) / len(targets)

    def as_predictions(self, targets: Array) -> Array:
        return (targets[:, None] == np.arange(len(self.task.names))).astype(np.float32)

    def divergences(self, predictions: Array, answers: Array, delta: float) -> Array:
        return relative_entropy(answers, predictions).sum(-1) * self.row_weights(answers.argmax(1))

    def temper(self, predictions: Array, temperature: float) -> Array:
        return temper(predictions, temperature)

    def calibration_loss(self, predictions: Array, targets: Array) -> float:
        """As in Platt scaling, the targets are softened by 1 / (rows + 2).

        Otherwise a validation set with no mistakes would drive the temperature to zero.
        """
        doubt, logs = 1 / (len(targets) + 2), np.log(predictions + TINY)
        own = logs[np.arange(len(targets)), targets] * self.row_weights(targets)
        return -float((1 - doubt) * own.mean() + doubt * logs.mean())

    def failed(self, errors: Array, tolerance: float | None) -> Array:
        return errors > 0

    def merits(self, errors: Array) -> Array:
        return 1 - errors + TINY

    def additive_loss(
        self, predictions: Array, targets: Array, rows: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Accuracy moves in steps, which a greedy choice would overfit: cross-entropy stands in."""
        weights = self.row_weights(targets)[rows]
        return predictions[:, rows, targets[rows]], lambda sums: -np.log(sums + TINY) @ weights

    def uncertainty(self, votes: Votes, predictions: Array) -> Array:
        """The vote that the predicted class did not get."""
        said = self.decide(votes.combine(predictions))
        return 1 - votes.average(votes.opinions(predictions))[np.arange(len(said)), said]

    def doubt(self, predictions: Array, targets: Array) -> Array:
        return 1 - predictions[np.arange(len(targets)), targets]

    def supporting(self, combined: Array) -> Array:
        """The predicted class, against the others by their probabilities."""
        said = np.arange(len(combined)) == self.decide(combined)
        rivals = np.where(said, 0, combined + TINY)
        return said - rivals / rivals.sum()

    def decide(self, combined: Array) -> Array:
        return self._ranked(combined).argmax(-1)

    def _ranked(self, probabilities: Array) -> Array:
        """A class that has a threshold wins from there on, and loses below it."""
        for at, threshold in enumerate(self.task.thresholds):
            if threshold is not None:
                probabilities = probabilities.astype(float)
                probabilities[..., at] = np.where(probabilities[..., at] >= threshold, 2, -1)
        return probabilities

    def text(self, target: Array) -> str:
        return self.task.names[int(target)]

    def columns(self, combined: Array, uncertainty: Array) -> dict[str, Array]:
        names = self.task.names
        return {
            "prediction": np.array(names, object)[self.decide(combined)],
            "uncertainty": uncertainty,
            **{f"probability_{name}": combined[:, k] for k, name in enumerate(names)},
        }

    def constants(self, votes: Votes) -> dict[str, Array]:
        confusions = {} if votes.confusions is None else {"confusions": votes.confusions}
        return {"weights": votes.fractions, **confusions}

    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        opinions = outputs.softmax(2)
        if "confusions" in constants:
            opinions = opinions @ constants["confusions"]
        mean = (opinions * constants["weights"]).sum(0)
        return ((mean + TINY).log() / votes.temperature).softmax(1)


def calibration_error(probabilities: Array, targets: Array, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence = probabilities.max(1)
    gaps = confidence - (probabilities.argmax(1) == targets)
    cells = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(cells, gaps)).sum() / len(targets))
