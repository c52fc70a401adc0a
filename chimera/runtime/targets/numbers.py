"""One or several numbers for each image. Networks learn `(target - centre) / scale`."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..votes import TINY, Array, Votes
from . import counted
from .base import Target

if TYPE_CHECKING:
    from torch import Tensor


_FAR = 20  # times the reach of the other values, or standard deviations
_MOST_OUTLIERS = 0.1  # of the rows
_COVERED = 0.9
_LEAST_MARGIN = 0.25  # of the mean error, however small a prediction is


def outliers(targets: Array) -> Array:
    """Which of rows x targets values lie beyond a wide gap, as 1e9 does among values below 10.

    A long tail has no such gap. Each value counts once, so that many zeros hide no spread.
    """
    far = np.zeros(targets.shape, bool)
    for at, column in enumerate(targets.T if len(targets) else ()):
        values = np.unique(column)
        middle = values[len(values) // 2]
        reaches = np.sort(np.abs(values - middle))[max(len(values) // 2, 1) :]
        for reach in reaches[:-1][reaches[1:] > _FAR * reaches[:-1]]:
            beyond = np.abs(column - middle) > reach
            if beyond.sum() <= max(_MOST_OUTLIERS * len(column), 1):
                far[:, at] = beyond
                break
    return far


_FAR_BEYOND = 6  # times the median error


class Numbers(Target):
    goals = ("mae",)
    exact = False
    guess_name = "guessing the median"
    output_name = "values"
    decision_name = None
    output_meanings = ("N x targets, in the order of `names` and in their own units",)
    figure = "residuals"
    noun = "targets"

    @property
    def headline(self) -> dict[str, counted.Metric]:
        return {"mae": counted.mae}

    def encode(self, targets: Array) -> Array:
        return (targets - self.task.centre) / np.array(self.task.scale)

    def decode(self, outputs: Array) -> Array:
        return np.maximum(outputs * np.array(self.task.scale) + self.task.centre, self._least)

    @property
    def _least(self) -> Array:
        return np.where(self.task.counts or False, 0.0, np.finfo(np.float32).min)

    def middle(self, slices: Array) -> Array:
        return np.median(slices, axis=-2)

    def training_losses(
        self, outputs: "Tensor", encoded: "Tensor", delta: float, smoothing: float
    ) -> "Tensor":
        from torch.nn.functional import huber_loss

        encoded = encoded.clamp(-_FAR, _FAR)  # an outlier would drown the other rows' losses
        if not delta:
            return (outputs - encoded).abs().mean(1)
        return huber_loss(outputs, encoded, reduction="none", delta=delta).mean(1)

    def ridge_targets(self, encoded: Array) -> Array:
        """One outlier would decide a least-squares fit, so it counts as unknown."""
        return np.where(outliers(encoded), np.nan, encoded)

    def row_losses(self, predictions: Array, targets: Array, delta: float) -> Array:
        centre, scale = np.array(self.task.centre), np.array(self.task.scale)
        near = np.clip(targets, centre - _FAR * scale, centre + _FAR * scale)  # as in training
        gap = np.minimum(np.abs(predictions - targets), np.abs(predictions - near)) / scale
        return np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2)).mean(-1)

    def row_errors(self, predictions: Array, targets: Array) -> Array:
        return np.abs(predictions - targets).mean(-1)

    @property
    def error_metric(self) -> str:
        return "mae"

    def other_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        if not self.task.tolerance:
            return {}
        close = (np.abs(predictions - targets) <= self.task.tolerance).all(1)
        return {"within_tolerance": float(close.mean())}

    def blind_guess(self, targets: Array) -> Array:
        return np.median(targets, axis=0)

    def fit_margins(self, predictions: Array, targets: Array) -> tuple[tuple[float, ...], ...]:
        return tuple(map(_margin, predictions.T.astype(float), targets.T, ~outliers(targets).T))

    def failed(self, errors: Array, tolerance: float | None) -> Array:
        """Whether each error is above the tolerance, which by default is the median."""
        return errors > (np.median(errors) if tolerance is None else tolerance)

    def merits(self, errors: Array) -> Array:
        return 1 / (errors + TINY * min(self.task.scale))

    def additive_loss(
        self, predictions: Array, targets: Array, rows: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        return (predictions - targets)[:, rows], lambda sums: np.abs(sums).mean((1, 2))

    def uncertainty(self, votes: Votes, predictions: Array) -> Array:
        """The spread of the members' values."""
        return np.sqrt(votes.average((predictions - votes.combine(predictions)) ** 2).mean(1))

    def doubt(self, predictions: Array, targets: Array) -> Array:
        """The error in standard deviations of the target."""
        return (np.abs(predictions - targets) / np.array(self.task.scale)).mean(1)

    def contradicts(self, predictions: Array, targets: Array) -> Array:
        """The error exceeds the target's own deviation, and is far beyond the usual one."""
        doubts = self.doubt(predictions, targets)
        return doubts > max(1, _FAR_BEYOND * np.median(doubts))

    def decide(self, combined: Array) -> Array:
        return combined

    def text(self, target: Array) -> str:
        return ", ".join(
            np.format_float_positional(value, 7, fractional=False, trim="-") for value in target
        )

    def columns(self, combined: Array, uncertainty: Array) -> dict[str, Array]:
        return dict(zip(self._titles, combined.T, strict=True)) | {"uncertainty": uncertainty}

    @property
    def _titles(self) -> list[str]:
        names = self.task.names
        return [f"prediction_{name}" for name in names] if names[1:] else ["prediction"]

    def interval(self, combined: Array) -> dict[str, Array]:
        if not self.task.margins:
            raise ValueError("it is of an earlier release; `chimera prune` gives it intervals")
        intercept, slope, least = np.array(self.task.margins).T
        margin = np.maximum(intercept + slope * combined, least)
        ends = {"low": np.maximum(combined - margin, self._least), "high": combined + margin}
        return {
            f"{title}_{end}": values[:, at]
            for at, title in enumerate(self._titles)
            for end, values in ends.items()
        }

    def constants(self, votes: Votes) -> dict[str, Array]:
        centre, scale = np.array(self.task.centre), np.array(self.task.scale)
        return {"weights": votes.fractions, "centre": centre, "scale": scale, "least": self._least}

    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        values = (outputs * constants["scale"] + constants["centre"]).maximum(constants["least"])
        return (values * constants["weights"]).sum(0)


def _margin(predictions: Array, targets: Array, usual: Array) -> tuple[float, ...]:
    """Normalised conformal prediction (Papadopoulos et al., 2002).

    A line gives the usual error at each prediction, and is scaled until it covers enough rows.
    """
    errors = np.abs(predictions - targets)
    mean, offsets = errors[usual].mean() + TINY, predictions - predictions[usual].mean()
    slope = offsets[usual] @ errors[usual] / (offsets[usual] @ offsets[usual] + TINY)
    ratios = np.sort(errors / np.maximum(mean + slope * offsets, _LEAST_MARGIN * mean))
    factor = ratios[min(math.ceil(_COVERED * (len(ratios) + 1)), len(ratios)) - 1]
    line = mean - slope * predictions[usual].mean(), slope, _LEAST_MARGIN * mean
    return tuple(float(factor * value) for value in line)
