"""Losses and metrics of predictions, which are ... x rows x outputs arrays."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from chimera.runtime.task import Task
from chimera.runtime.votes import TINY, Array, temper


def row_weights(task: Task, targets: Array) -> Array:
    """They average 1. In a balanced task, every class has the same total."""
    if not task.balanced:
        return np.ones(len(targets))
    counts = np.bincount(targets)
    return len(targets) / np.count_nonzero(counts) / counts[targets]


def row_errors(task: Task, predictions: Array, targets: Array) -> Array:
    """For each row, 1 if it is misclassified, or its absolute error."""
    if task.classifies:
        return (predictions.argmax(-1) != targets).astype(float)
    return np.abs(predictions - targets).mean(-1)


def mean_errors(task: Task, predictions: Array, targets: Array) -> Array:
    """The error rate, by class if the task is balanced, or the mean absolute error."""
    return (row_errors(task, predictions, targets) * row_weights(task, targets)).mean(-1)


def error(task: Task, predictions: Array, targets: Array) -> float:
    """What selection minimises: the task's metric, or what that lacks of 1."""
    if task.goal == "auc":
        return 1 - float(np.nan_to_num(auc(predictions, targets, np.ones(len(targets))), nan=0.5))
    if task.goal == "loss":
        return loss(task, predictions, targets, 0)
    return float(mean_errors(task, predictions, targets))


def row_losses(task: Task, predictions: Array, targets: Array, delta: float) -> Array:
    """Weighted cross-entropy, or Huber loss on standardised targets."""
    if task.classifies:
        logs = np.log(predictions[..., np.arange(len(targets)), targets] + TINY)
        return -logs * row_weights(task, targets)
    gap = np.abs(predictions - targets) / np.array(task.scale)
    return np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2)).mean(-1)


def loss(task: Task, predictions: Array, targets: Array, delta: float) -> float:
    return float(row_losses(task, predictions, targets, delta).mean())


def blind_guess(task: Task, targets: Array) -> Array:
    """The prediction that ignores the image: each class's share, or the median."""
    if task.classifies:
        return np.bincount(targets, minlength=len(task.names)) / len(targets)
    return np.median(targets, axis=0)


def chance_factor(rows: int) -> float:
    """By about this factor, two equally good networks' losses on so many rows can differ."""
    return float(np.exp(3 / np.sqrt(rows)))


def fit_temperature(task: Task, probabilities: Array, targets: Array) -> float:
    """The temperature of least cross-entropy (Guo et al., 2017).

    As in Platt scaling, the targets are softened by 1 / (rows + 2). Otherwise a validation set
    with no mistakes would drive the temperature to zero.
    """
    doubt, rows = 1 / (len(targets) + 2), np.arange(len(targets))
    weights = row_weights(task, targets)

    def objective(log_temperature: float) -> float:
        logs = np.log(temper(probabilities, np.exp(log_temperature)) + TINY)
        return -float((1 - doubt) * (logs[rows, targets] * weights).mean() + doubt * logs.mean())

    found = minimize_scalar(objective, bounds=(-2.5, 2.5), options={"xatol": 0.01})
    return float(np.exp(found.x))


def calibration_error(probabilities: Array, targets: Array, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence = probabilities.max(1)
    gaps = confidence - (probabilities.argmax(1) == targets)
    cells = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(cells, gaps)).sum() / len(targets))


# The metrics below count each row `counts` times. Several sets of counts give several values, which
# is how a whole bootstrap is scored at once. scikit-learn's would take a call for each.


def _ratio(part: Array, whole: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return part / whole


def _mean_over_classes(values: list[Array]) -> Array:
    """A class with no rows has NaN, and is left out."""
    return _ratio(np.nansum(values, 0), np.isfinite(values).sum(0))


def accuracy(probabilities: Array, targets: Array, counts: Array) -> Array:
    return _ratio(counts @ (probabilities.argmax(1) == targets), counts.sum(-1))


def recalls(probabilities: Array, targets: Array, counts: Array) -> dict[int, Array]:
    members = {int(label): targets == label for label in np.unique(targets)}
    return {c: accuracy(probabilities[m], targets[m], counts[..., m]) for c, m in members.items()}


def balanced_accuracy(probabilities: Array, targets: Array, counts: Array) -> Array:
    return _mean_over_classes(list(recalls(probabilities, targets, counts).values()))


def auc(probabilities: Array, targets: Array, counts: Array) -> Array:
    """The area under the ROC curve: each class that is present against the rest, averaged."""
    areas = []
    for label in np.unique(targets):
        values, own, rest = probabilities[:, label], targets == label, targets != label
        order = np.flatnonzero(rest)[values[rest].argsort()]
        passed = np.insert(counts[..., order].cumsum(-1), 0, 0, axis=-1)
        below = passed[..., values[order].searchsorted(values[own], "left")]
        up_to = passed[..., values[order].searchsorted(values[own], "right")]
        pairs = counts[..., own].sum(-1) * passed[..., -1]
        areas.append(_ratio((counts[..., own] * (below + up_to)).sum(-1) / 2, pairs))
    return _mean_over_classes(areas)


def mae(values: Array, targets: Array, counts: Array) -> Array:
    return _ratio(counts @ np.abs(values - targets).mean(1), counts.sum(-1))


def headline(task: Task) -> dict[str, Callable[[Array, Array, Array], Array]]:
    return {
        m.__name__: m for m in ((accuracy, balanced_accuracy, auc) if task.classifies else (mae,))
    }


def metrics(task: Task, predictions: Array, targets: Array, delta: float) -> dict[str, float]:
    """The figures that people read. Rows of one class have no AUC."""
    once = np.ones(len(targets))
    found = {name: float(f(predictions, targets, once)) for name, f in headline(task).items()}
    found["loss"] = loss(task, predictions, targets, delta)
    if task.classifies:
        found["calibration_error"] = calibration_error(predictions, targets)
    elif task.tolerance:
        close = (np.abs(predictions - targets) <= task.tolerance).all(1)
        found["within_tolerance"] = float(close.mean())
    return {name: value for name, value in found.items() if not np.isnan(value)}
