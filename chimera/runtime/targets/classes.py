"""One class for each image. Targets are the classes' positions, and predictions probabilities."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..votes import TINY, Array, Votes, softmax, temper
from . import counted
from .base import FIRM, Target

if TYPE_CHECKING:
    from torch import Tensor

_LOGIT_SCALE = 5.0  # from a regression on one-hot targets to logits
_PRIOR_STEPS, _PRIOR_TOLERANCE = 50, 0.005


class Classes(Target):
    goals = ("accuracy", "balanced_accuracy", "auc", "loss")
    exact = calibrates = True
    guess_name = "the majority guess"
    output_name = "probabilities"
    output_meanings = (
        "N x classes, in the order of `names`",
        "N indices into `names`, with the thresholds applied; it may differ from the likeliest",
    )
    figure = "confusion_matrix"
    noun = "classes"

    @property
    def headline(self) -> dict[str, counted.Metric]:
        return {
            "accuracy": lambda predictions, *known: counted.accuracy(
                self._ranked(predictions), *known
            ),
            "balanced_accuracy": lambda predictions, *known: counted.balanced_accuracy(
                self._ranked(predictions), *known
            ),
            "auc": lambda predictions, *known: counted.auc(self.probabilities(predictions), *known),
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
        """Weigh the rows. In a balanced task, every class has the same total."""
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
        return {"calibration_error": calibration_error(self.probabilities(predictions), targets)}

    def recalls(self, predictions: Array, targets: Array) -> dict[str, float]:
        shares = counted.recalls(self._ranked(predictions), targets, np.ones(len(targets)))
        names = (self.task.names[label] for label in np.unique(targets))
        return dict(zip(names, shares.tolist(), strict=True))

    def blind_guess(self, targets: Array) -> Array:
        return np.bincount(targets, minlength=len(self.task.names)) / len(targets)

    def as_predictions(self, targets: Array) -> Array:
        return (targets[:, None] == np.arange(len(self.task.names))).astype(np.float32)

    def temper(self, predictions: Array, temperature: float) -> Array:
        return temper(predictions, temperature)

    def calibration_loss(self, predictions: Array, targets: Array) -> float:
        """Cross-entropy, with the targets softened by 1 / (rows + 2) as in Platt scaling.

        Otherwise a validation set with no mistakes would drive the temperature to zero.
        """
        doubt, logs = 1 / (len(targets) + 2), np.log(predictions + TINY)
        of_truth = logs[np.arange(len(targets)), targets] * self.row_weights(targets)
        return -float((1 - doubt) * of_truth.mean() + doubt * logs.mean())

    def probabilities(self, predictions: Array) -> Array:
        if not self.task.priors:
            return predictions
        return _normalised(predictions * np.array(self.task.priors) + TINY**2)

    def fit_priors(self, predictions: Array, targets: Array, shares: Array) -> tuple[float, ...]:
        """Find the factors under which each class's mean probability is its share.

        The shares themselves would do for a model that followed the classes' weights exactly, but
        one that overfits ignores them. One made-up row that could be any class keeps the factors
        near the shares where the real rows say little.
        """
        if not self.task.priors:
            return ()
        counts, extra = np.bincount(targets, minlength=len(shares)), 1 / len(targets)
        weights, factors = shares[targets] / counts[targets], shares + TINY
        present = (counts > 0) & (shares > 0)
        for _ in range(_PRIOR_STEPS):
            means = weights @ _normalised(predictions * factors + TINY**2) + extra * factors
            steps = np.where(present, (1 + extra) * shares / means, 1)
            factors = _normalised(factors * steps)
            if np.abs(steps - 1).max() < _PRIOR_TOLERANCE:
                break
        return tuple(factors.tolist())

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
        decided = self.decide(votes.combine(predictions))
        mean = self.probabilities(votes.average(votes.opinions(predictions)))
        return 1 - mean[np.arange(len(decided)), decided]

    def doubt(self, predictions: Array, targets: Array) -> Array:
        return 1 - predictions[np.arange(len(targets)), targets]

    def contradicts(self, predictions: Array, targets: Array) -> Array:
        return (predictions.argmax(1) != targets) & (predictions.max(1) >= FIRM)

    def certainty(self, prediction: Array) -> str:
        return f"{self.probabilities(prediction)[self.decide(prediction)]:.0%}"

    def supporting(self, said: "Tensor") -> "Tensor":
        """The predicted class, against the others by their probabilities."""
        places = said.new_tensor(range(len(said)))
        decided = (places == self.decision_graph(said[None])).float()
        rivals = (1 - decided) * (said / said.new_tensor(self.task.priors or 1) + TINY)
        return decided - rivals / rivals.sum()

    def decide(self, combined: Array) -> Array:
        return self._ranked(combined).argmax(-1)

    def _ranked(self, predictions: Array) -> Array:
        """Scores whose highest names the class to say.

        Where every class weighs the same, that is the likeliest if all were evenly common. A class
        that has a threshold wins from that probability on, and loses below it.
        """
        scores = predictions if self.task.balanced else self.probabilities(predictions)
        for at, threshold in enumerate(self.task.thresholds):
            if threshold is not None:
                passes = self.probabilities(predictions)[..., at].astype(float) >= threshold
                scores = scores.astype(float)
                scores[..., at] = np.where(passes, 2, -1)
        return scores

    def text(self, target: Array) -> str:
        return self.task.names[int(target)]

    def columns(self, combined: Array, uncertainty: Array) -> dict[str, Array]:
        names, probabilities = self.task.names, self.probabilities(combined)
        return {
            "prediction": np.array(names, object)[self.decide(combined)],
            "uncertainty": uncertainty,
            **{f"probability_{name}": probabilities[:, k] for k, name in enumerate(names)},
        }

    def constants(self, votes: Votes) -> dict[str, Array]:
        confusions = {} if votes.confusions is None else {"confusions": votes.confusions}
        priors = {"log_priors": np.log(self.task.priors)} if self.task.priors else {}
        return {"weights": votes.fractions, **confusions, **priors}

    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        opinions = outputs.softmax(2)
        if "confusions" in constants:
            opinions = opinions @ constants["confusions"]
        mean = (opinions * constants["weights"]).sum(0)
        return ((mean + TINY).log() / votes.temperature + constants.get("log_priors", 0)).softmax(1)

    def decision_graph(self, said: "Tensor") -> "Tensor":
        task = self.task
        scores = said / said.new_tensor(task.priors) if task.balanced and task.priors else said
        if any(cut is not None for cut in task.thresholds):
            cuts = said.new_tensor([cut or 0 for cut in task.thresholds])
            free = said.new_tensor([cut is None for cut in task.thresholds])
            scores = free * scores / scores.sum(1, True) + (1 - free) * (3 * (said >= cuts) - 1)
        return scores.argmax(1)


def _normalised(values: Array) -> Array:
    return values / values.sum(-1, keepdims=True)


def calibration_error(probabilities: Array, targets: Array, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence = probabilities.max(1)
    gaps = confidence - (probabilities.argmax(1) == targets)
    cells = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(cells, gaps)).sum() / len(targets))
