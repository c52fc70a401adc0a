"""Whether an image is unlike the good ones.

Targets are 1 for an anomalous image, and otherwise 0. A prediction is a score, in standard
deviations above that of a typical good image.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..votes import Array, Votes, sigmoid
from . import counted
from .base import Target

if TYPE_CHECKING:
    from torch import Tensor

NORMAL, ANOMALOUS = "normal", "anomalous"
_EVEN = 2  # the loss takes this score for even odds


def good_images_needed(false_alarms: float) -> int:
    """The fewest among whose scores a threshold can keep to this rate."""
    return math.ceil(1 / false_alarms) - 1


class Anomalies(Target):
    goals = ("auc",)
    exact = False
    guess_name = "calling every image normal"
    output_name = "values"
    output_meanings = (
        "N x 1 scores, in standard deviations above a typical good image",
        "N x 1, with 1 where an image is anomalous",
    )
    figure = "anomaly_scores"
    noun = "labels"

    @property
    def headline(self) -> dict[str, counted.Metric]:
        def flagged(kind: int) -> counted.Metric:
            return lambda scores, flags, counts: counted.share(
                self.decide(scores)[:, 0], counts * (flags[:, 0] == kind)
            )

        return {
            "auc": lambda scores, flags, counts: counted.binary_auc(
                scores[:, 0], flags[:, 0] == 1, counts
            ),
            "sensitivity": flagged(1),
            "false_alarm_rate": flagged(0),
        }

    def encode(self, targets: Array) -> Array:
        return targets

    def decode(self, outputs: Array) -> Array:
        return outputs

    def row_weights(self, targets: Array) -> Array:
        """The anomalous rows weigh as much as the good ones."""
        counts = np.bincount(flags := targets[:, 0].astype(int))
        return len(targets) / np.count_nonzero(counts) / counts[flags]

    def row_losses(self, predictions: Array, targets: Array, delta: float) -> Array:
        margins = (predictions[..., 0] - _EVEN) * (2 * targets[:, 0] - 1)
        return np.logaddexp(0, -margins) * self.row_weights(targets)

    def row_errors(self, predictions: Array, targets: Array) -> Array:
        return (self.decide(predictions) != targets).mean(-1)

    @property
    def error_metric(self) -> str:
        return "balanced_accuracy"

    def other_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        return {}

    def blind_guess(self, targets: Array) -> Array:
        return np.zeros(1)

    def observations(self, targets: Array, groups: Array) -> int:
        return 2 * min(len(np.unique(groups[targets[:, 0] == kind])) for kind in (0, 1))

    def fit_thresholds(self, predictions: Array, targets: Array) -> tuple[float | None, ...]:
        """The score that a new good image passes at the task's rate, on average.

        That is a conformal quantile, between ranks. Where the images are too few for one, it is the
        bound that Student's t gives for one more draw, or their highest score if that is higher.
        """
        from scipy.stats import t  # only a job calls this

        rate, good = self.task.false_alarms, np.sort(predictions[targets == 0].astype(float))
        assert rate
        if len(good) >= good_images_needed(rate):
            return (float(np.nextafter(np.quantile(good, 1 - rate, method="weibull"), np.inf)),)
        if len(good) < 2:
            return (float(good.max(initial=_EVEN)),)
        reach = t.ppf(1 - rate, len(good) - 1) * good.std(ddof=1) * math.sqrt(1 + 1 / len(good))
        return (float(max(good[-1], good.mean() + reach)),)

    def failed(self, errors: Array, tolerance: float | None) -> Array:
        return errors > 0

    def merits(self, errors: Array) -> Array:
        return 1.001 - errors

    def additive_loss(
        self, predictions: Array, targets: Array, rows: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """A last column counts the members in a sum."""
        scores = np.pad(predictions[:, rows, 0], ((0, 0), (0, 1)), constant_values=1)
        return scores, lambda sums: self.row_losses(
            sums[:, :-1, None] / sums[:, -1:, None], targets[rows], 0
        ).mean(1)

    def uncertainty(self, votes: Votes, predictions: Array) -> Array:
        """How near the score lies to the threshold, from 0 to 0.5."""
        return sigmoid(-np.abs(votes.combine(predictions)[:, 0] - self.threshold))

    def doubt(self, predictions: Array, targets: Array) -> Array:
        """It passes 0.5 where the decision contradicts the label, and keeps the scores' order."""
        beyond = (predictions[:, 0] - self.threshold) * (1 - 2 * targets[:, 0])
        return (1 + beyond / (1 + np.abs(beyond))) / 2

    def contradicts(self, predictions: Array, targets: Array) -> Array:
        """An anomaly that it misses is no reason to doubt the label."""
        return super().contradicts(predictions, targets) & (targets[:, 0] == 0)

    def certainty(self, prediction: Array) -> str:
        return f"score {prediction[0]:.1f}"

    @property
    def threshold(self) -> float:
        [cut] = self.task.thresholds or [None]
        return _EVEN if cut is None else cut

    def decide(self, combined: Array) -> Array:
        return (combined >= self.threshold).astype(int)

    def text(self, target: Array) -> str:
        return ANOMALOUS if target[0] else NORMAL

    def columns(self, combined: Array, uncertainty: Array) -> dict[str, Array]:
        said = np.array([NORMAL, ANOMALOUS], object)[self.decide(combined)[:, 0]]
        return {"prediction": said, "anomaly_score": combined[:, 0]}

    def constants(self, votes: Votes) -> dict[str, Array]:
        return {"weights": votes.fractions}

    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        return (outputs * constants["weights"]).sum(0)

    def decision_graph(self, said: "Tensor") -> "Tensor":
        return (said >= self.threshold).long()
