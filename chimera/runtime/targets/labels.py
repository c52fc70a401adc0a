"""Any number of labels for each image. Targets are 1, 0, or NaN where a label is unknown."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..votes import Array, Votes, sigmoid
from . import counted
from .base import Target
from .counted import Metric

if TYPE_CHECKING:
    from torch import Tensor

SEPARATOR = "|"
_LOGIT_SCALE = 5.0  # from a regression on 0 and 1 to logits
_SURE = 1e-7  # float32 cannot tell a probability that is nearer to 1


class Labels(Target):
    goals = ("average_precision", "auc", "loss")
    exact, calibrates = False, True
    guess_name = "guessing each label's share"
    output_name = "probabilities"
    output_meanings = (
        "N x labels, in the order of `names`",
        "N x labels, with 1 where a label reaches its threshold",
    )
    figure = "label_scores"
    noun = "labels"

    @property
    def headline(self) -> dict[str, Metric]:
        return {name: partial(counted.mean_of, each) for name, each in self._each.items()}

    @property
    def _each(self) -> dict[str, Metric]:
        """These give a value for each label."""
        return {
            "average_precision": partial(counted.each_label, counted.average_precision),
            "auc": partial(counted.each_label, counted.binary_auc),
            "f1": lambda predictions, *known: counted.each_label(
                counted.f1, self.decide(predictions), *known
            ),
        }

    def encode(self, targets: Array) -> Array:
        return targets

    def decode(self, outputs: Array) -> Array:
        return sigmoid(outputs)

    def middle(self, slices: Array) -> Array:
        return np.mean(slices, axis=-2)

    def training_losses(
        self, outputs: "Tensor", encoded: "Tensor", delta: float, smoothing: float
    ) -> "Tensor":
        """Binary cross-entropy, without smoothing, which would swamp a rare label."""
        from torch.nn.functional import binary_cross_entropy_with_logits as entropy

        return (entropy(outputs, encoded.nan_to_num(), reduction="none") * ~encoded.isnan()).mean(1)

    def ridge_targets(self, encoded: Array) -> Array:
        return _LOGIT_SCALE * (encoded - 0.5)

    def row_losses(self, predictions: Array, targets: Array, delta: float) -> Array:
        return -np.log(_of_the_truth(predictions, targets)).mean(-1)

    def row_errors(self, predictions: Array, targets: Array) -> Array:
        return (self.decide(predictions) == 1 - targets).mean(-1)

    @property
    def error_metric(self) -> str:
        return "label_accuracy"

    def other_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        return {}

    def by_label(self, predictions: Array, targets: Array) -> dict[str, dict[str, float]]:
        once = np.ones(len(targets))
        figures = {name: each(predictions, targets, once) for name, each in self._each.items()}
        figures["positives"] = np.nansum(targets, 0)
        figures["threshold"] = np.array(self.task.thresholds or [0.5] * len(self.task.names))
        return {
            label: {name: float(v[at]) for name, v in figures.items() if np.isfinite(v[at])}
            for at, label in enumerate(self.task.names)
        }

    def blind_guess(self, targets: Array) -> Array:
        return (np.nansum(targets, 0) + 0.5) / (np.isfinite(targets).sum(0) + 1)

    def temper(self, predictions: Array, temperature: float) -> Array:
        bounded = predictions.astype(float).clip(_SURE, 1 - _SURE)
        return sigmoid(np.log(bounded / (1 - bounded)) / temperature)

    def calibration_loss(self, predictions: Array, targets: Array) -> float:
        """Binary cross-entropy, with the targets softened as for classes."""
        doubt = 1 / (len(targets) + 2)
        as_given, other = (
            self.row_losses(predictions, t, 0).mean() for t in (targets, 1 - targets)
        )
        return float((1 - doubt) * as_given + doubt * other)

    def fit_thresholds(self, predictions: Array, targets: Array) -> tuple[float | None, ...]:
        return tuple(map(_best_f1, predictions.T, targets.T))

    def failed(self, errors: Array, tolerance: float | None) -> Array:
        return errors > 0

    def merits(self, errors: Array) -> Array:
        return 1 - errors + _SURE

    def additive_loss(
        self, predictions: Array, targets: Array, rows: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        of_truth = _of_the_truth(predictions[:, rows], targets[rows])
        return of_truth, lambda sums: -np.log(sums).mean((1, 2))

    def uncertainty(self, votes: Votes, predictions: Array) -> Array:
        """The chance that its least certain label is decided wrongly."""
        combined = votes.combine(predictions)
        return np.abs(self.decide(combined) - combined).max(1)

    def doubt(self, predictions: Array, targets: Array) -> Array:
        return 1 - _of_the_truth(predictions, targets).min(1)

    def certainty(self, prediction: Array) -> str:
        """The probabilities of the labels that it gives, or with none that of the likeliest."""
        given = prediction[self.decide(prediction) == 1]
        return ", ".join(f"{p:.0%}" for p in given) or f"at most {prediction.max():.0%}"

    def supporting(self, said: "Tensor") -> "Tensor":
        """The labels that it gives, or with none the likeliest."""
        decided = self.decision_graph(said).float()
        return decided + (1 - decided.amax(0)) * (said == said.amax(0))

    def decide(self, combined: Array) -> Array:
        return (combined >= np.array(self.task.thresholds or 0.5)).astype(int)

    def text(self, target: Array) -> str:
        """An unknown label has a question mark."""
        names = self.task.names
        return SEPARATOR.join(
            names[at] + "?" * bool(target[at] != 1) for at in np.flatnonzero(target)
        )

    def columns(self, combined: Array, uncertainty: Array) -> dict[str, Array]:
        return {
            "prediction": np.array(list(map(self.text, self.decide(combined))), object),
            "uncertainty": uncertainty,
            **{f"probability_{name}": combined[:, k] for k, name in enumerate(self.task.names)},
        }

    def constants(self, votes: Votes) -> dict[str, Array]:
        return {"weights": votes.fractions}

    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        return (outputs.sigmoid() * constants["weights"]).sum(0)

    def decision_graph(self, said: "Tensor") -> "Tensor":
        return (said >= said.new_tensor(self.task.thresholds or 0.5)).long()


def _of_the_truth(predictions: Array, targets: Array) -> Array:
    """The probability of each label's true state. An unknown one has 1, and so costs nothing."""
    of_truth = np.where(targets == 1, predictions, 1 - predictions)
    return np.where(np.isnan(targets), 1, of_truth).clip(_SURE)


def _best_f1(scores: Array, flags: Array) -> float:
    """Halfway between the last score that it takes in and the next."""
    known = np.isfinite(flags)
    if not (positives := flags[known].sum()):
        return 0.5
    values, hits, flagged = counted.sweep(scores[known], flags[known])
    best = int((hits / (flagged + positives)).argmax())
    return float(np.append(values, 0)[best : best + 2].mean())
