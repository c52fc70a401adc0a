"""Losses and metrics of predictions, which are ... x rows x outputs arrays, for any target."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from chimera.runtime.task import Task
from chimera.runtime.votes import Array

_CALIBRATION_VALUES = 2**20  # plenty to fit one number


def row_weights(task: Task, targets: Array) -> Array:
    """Each row's weight. They average 1, and in a balanced task every class has the same total."""
    return task.target.row_weights(targets)


def mean_errors(task: Task, predictions: Array, targets: Array) -> Array:
    """The error rate, by class if the task is balanced, or the mean absolute error."""
    return (task.target.row_errors(predictions, targets) * row_weights(task, targets)).mean(-1)


def shortfall(metric: str, value: float) -> float:
    """A metric's value such that lower is better, and back."""
    return value if metric in ("mae", "loss", "false_alarm_rate") else 1 - value


def error(task: Task, predictions: Array, targets: Array) -> float:
    """What selection minimises: the task's metric, or what that lacks of 1."""
    if task.goal in ("auc", "average_precision", "dice"):
        area = task.target.headline[task.goal](predictions, targets, np.ones(len(targets)))
        return 1 - float(np.nan_to_num(area, nan=0.5))
    if task.goal == "loss":
        return loss(task, predictions, targets, 0)
    return float(mean_errors(task, predictions, targets))


def row_losses(task: Task, predictions: Array, targets: Array, delta: float) -> Array:
    """Weighted cross-entropy, or Huber loss on standardised targets."""
    return task.target.row_losses(predictions, targets, delta)


def loss(task: Task, predictions: Array, targets: Array, delta: float) -> float:
    return float(row_losses(task, predictions, targets, delta).mean())


def blind_guess(task: Task, targets: Array) -> Array:
    """The prediction that ignores the image: each class's share, or the median."""
    return task.target.blind_guess(targets)


def blind(task: Task, guess: Array, rows: int) -> Array:
    """Repeat a blind guess for so many rows. Where every class weighs the same, it is even."""
    return np.tile(np.full_like(guess, 1 / len(guess)) if task.balanced else guess, (rows, 1))


def blind_losses(task: Task, guess: Array, targets: Array, delta: float) -> Array:
    return row_losses(task, blind(task, guess, len(targets)), targets, delta)


def fit_temperature(task: Task, probabilities: Array, targets: Array) -> float:
    """The temperature of least loss (Guo et al., 2017), or 1 for a target that has none."""
    target = task.target
    if not target.calibrates:
        return 1.0
    step = math.ceil(len(targets) / max(_CALIBRATION_VALUES // len(task.names), 500))
    probabilities, targets = probabilities[::step], targets[::step]

    def objective(log_temperature: float) -> float:
        tempered = target.temper(probabilities, np.exp(log_temperature))
        return target.calibration_loss(tempered, targets)

    optimum = minimize_scalar(objective, bounds=(-2.5, 2.5), options={"xatol": 0.01})
    return float(np.exp(optimum.x))


def metrics(task: Task, predictions: Array, targets: Array, delta: float) -> dict[str, float]:
    """The figures that people read. Rows of one class have no AUC."""
    target, once = task.target, np.ones(len(targets))
    figures = {name: float(f(predictions, targets, once)) for name, f in target.headline.items()}
    figures["loss"] = loss(task, predictions, targets, delta)
    figures |= target.other_metrics(predictions, targets)
    return {name: value for name, value in figures.items() if not np.isnan(value)}
