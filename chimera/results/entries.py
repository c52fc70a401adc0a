"""A model's scores on some rows, as one column of a scorecard."""

from chimera.config import Settings
from chimera.metrics import scores
from chimera.reports.summary import Entry
from chimera.runtime.task import Task
from chimera.runtime.votes import Array


def entry(task: Task, predictions: Array, targets: Array, settings: Settings) -> Entry:
    target, metrics = task.target, scores.metrics(task, predictions, targets, settings.huber_delta)
    return Entry(
        metrics, target.recalls(predictions, targets), target.by_label(predictions, targets)
    )
