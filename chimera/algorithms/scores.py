"""Losses and metrics of predictions, which are ... x rows x outputs arrays."""

import numpy as np
from scipy.optimize import minimize_scalar

from chimera.runtime.task import Task
from chimera.runtime.votes import TINY, Array, temper


def row_errors(task: Task, predictions: Array, targets: Array) -> Array:
    """For each row, 1 if it is misclassified, or its absolute error."""
    if task.classifies:
        return (predictions.argmax(-1) != targets).astype(float)
    return np.abs(predictions - targets).mean(-1)


def error(task: Task, predictions: Array, targets: Array) -> float:
    """The error rate, or the mean absolute error."""
    return float(row_errors(task, predictions, targets).mean())


def row_losses(task: Task, predictions: Array, targets: Array, delta: float) -> Array:
    """Cross-entropy, or Huber loss on standardised targets."""
    if task.classifies:
        return -np.log(predictions[..., np.arange(len(targets)), targets] + TINY)
    gap = np.abs(predictions - targets) / np.array(task.scale)
    return np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2)).mean(-1)


def loss(task: Task, predictions: Array, targets: Array, delta: float) -> float:
    return float(row_losses(task, predictions, targets, delta).mean())


def chance_factor(rows: int) -> float:
    """By about this factor, two equally good networks' losses on so many rows can differ."""
    return float(np.exp(3 / np.sqrt(rows)))


def fit_temperature(probabilities: Array, targets: Array) -> float:
    """The temperature of least cross-entropy (Guo et al., 2017).

    As in Platt scaling, the targets are softened by 1 / (rows + 2). Otherwise a validation set
    with no mistakes would drive the temperature to zero.
    """
    doubt, rows = 1 / (len(targets) + 2), np.arange(len(targets))

    def objective(log_temperature: float) -> float:
        logs = np.log(temper(probabilities, np.exp(log_temperature)) + TINY)
        return -float((1 - doubt) * logs[rows, targets].mean() + doubt * logs.mean())

    found = minimize_scalar(objective, bounds=(-2.5, 2.5), options={"xatol": 0.01})
    return float(np.exp(found.x))


def calibration_error(probabilities: Array, targets: Array, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence = probabilities.max(1)
    gaps = confidence - (probabilities.argmax(1) == targets)
    cells = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(cells, gaps)).sum() / len(targets))


def auc(probabilities: Array, targets: Array) -> float | None:
    """The area under the ROC curve: each class that is present against the rest, averaged."""
    areas = []
    for label in present if len(present := np.unique(targets)) > 1 else ():
        own, rest = probabilities[targets == label, label], probabilities[targets != label, label]
        below, up_to = (np.searchsorted(np.sort(rest), own, end) for end in ("left", "right"))
        areas.append((below + up_to).mean() / 2 / len(rest))
    return float(np.mean(areas)) if areas else None


def metrics(task: Task, predictions: Array, targets: Array, delta: float) -> dict[str, float]:
    """The figures that people read."""
    found = {"loss": loss(task, predictions, targets, delta)}
    if not task.classifies:
        return found | {"mae": error(task, predictions, targets)}
    if (area := auc(predictions, targets)) is not None:
        found["auc"] = area
    return found | {
        "accuracy": 1 - error(task, predictions, targets),
        "calibration_error": calibration_error(predictions, targets),
    }
