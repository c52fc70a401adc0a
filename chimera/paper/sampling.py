"""Boosting's data strategies: the next training sample, from the ensemble's mistakes."""

from collections.abc import Callable

import numpy as np

from chimera.core.tasks import Sample
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.search.rules import BoostingRules

Strategy = Callable[[Array, BoostingRules, np.random.Generator], Sample]


def failed_rows(task: Task, predictions: Array, targets: Array, tolerance: float | None) -> Array:
    """Misclassified rows, or those whose error is above the tolerance (by default the median)."""
    return task.target.failed(task.target.row_errors(predictions, targets), tolerance)


def row_weights(failed: Array, alpha: float) -> Array:
    """exp(alpha x accuracy) for a failed row, and its inverse for the others."""
    return np.exp(np.where(failed, alpha, -alpha) * (1 - failed.mean()))


def _none(failed: Array, rules: BoostingRules, rng: np.random.Generator) -> Sample:
    return Sample.everything(len(failed))


def _failed(failed: Array, rules: BoostingRules, rng: np.random.Generator) -> Sample:
    correct = rng.permutation(np.flatnonzero(~failed))
    kept = max(round(rules.keep_correct * len(correct)), 2 - int(failed.sum()))
    return Sample(np.sort(np.concatenate([np.flatnonzero(failed), correct[:kept]])))


def _resample(failed: Array, rules: BoostingRules, rng: np.random.Generator) -> Sample:
    weights = row_weights(failed, rules.alpha)
    return Sample(rng.choice(len(failed), len(failed), p=weights / weights.sum()))


def _loss(failed: Array, rules: BoostingRules, rng: np.random.Generator) -> Sample:
    return Sample(np.arange(len(failed)), row_weights(failed, rules.alpha))


STRATEGIES: dict[str, Strategy] = {
    "none": _none,
    "failed": _failed,
    "resample": _resample,
    "loss": _loss,
}
