"""Weigh members on validation data. Predictions are members x rows x outputs."""

from collections.abc import Callable

import numpy as np

from chimera.errors import InputError
from chimera.metrics.scores import mean_errors, row_weights
from chimera.runtime.targets import Classes
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes


def equal_votes(members: int, outputs: int) -> Votes:
    return Votes(np.ones((members, outputs)))


def _mean(task: Task, predictions: Array, targets: Array) -> Votes:
    return equal_votes(len(predictions), len(task.names))


def _accuracy(task: Task, predictions: Array, targets: Array) -> Votes:
    weights = task.target.merits(mean_errors(task, predictions, targets))
    return Votes(np.tile(weights[:, None] / weights.sum(), len(task.names)))


def _confusion(task: Task, predictions: Array, targets: Array) -> Votes:
    """P(true | predicted), smoothed with one made-up row for each predicted class."""
    members, _, classes = predictions.shape
    counts = np.full((members, classes, classes), 1 / classes)
    cells = (np.arange(members)[:, None], predictions.argmax(2), targets)
    np.add.at(counts, cells, row_weights(task, targets))
    return Votes(np.ones((members, classes)), counts / counts.sum(2, keepdims=True))


VOTES: dict[str, Callable[[Task, Array, Array], Votes]] = {
    "mean": _mean,
    "accuracy": _accuracy,
    "confusion": _confusion,
}


def check_vote(task: Task, vote: str) -> None:
    if vote == "confusion" and not isinstance(task.target, Classes):
        raise InputError("The confusion vote needs classes. Use --vote mean or --vote accuracy.")
