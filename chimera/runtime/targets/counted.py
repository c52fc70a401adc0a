"""Metrics that count each row `counts` times.

Several sets of counts give several values, which is how a whole bootstrap is scored at once.
scikit-learn's would take a call for each.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ..votes import Array

Metric = Callable[[Array, Array, Array], Array]  # of predictions, targets and counts
_SMALL_CLASS = 32  # up to so many rows, comparing them with all others is quicker than a sort
_PAIRS = 2**21  # compared at once
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def _ratio(part: Array, whole: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return part / whole


def _by_class(values: Array, targets: Array) -> Array:
    """From ... x rows to the classes that are present x ..., by sums."""
    order = targets.argsort(kind="stable")
    starts = np.unique(targets[order], return_index=True)[1]
    return np.ascontiguousarray(np.add.reduceat(values[..., order], starts, axis=-1).T)


def _mean_over_classes(values: Array) -> Array:
    """A class with no rows has NaN, and is left out."""
    return _ratio(np.nansum(values, 0), np.isfinite(values).sum(0))


def share(flags: Array, counts: Array) -> Array:
    return _ratio(counts @ flags, counts.sum(-1))


def accuracy(probabilities: Array, targets: Array, counts: Array) -> Array:
    return share(probabilities.argmax(1) == targets, counts)


def recalls(probabilities: Array, targets: Array, counts: Array) -> Array:
    """The recalls of the classes that are present."""
    right = counts * (probabilities.argmax(1) == targets)
    return _ratio(_by_class(right, targets), _by_class(counts, targets))


def balanced_accuracy(probabilities: Array, targets: Array, counts: Array) -> Array:
    return _mean_over_classes(recalls(probabilities, targets, counts))


def auc(probabilities: Array, targets: Array, counts: Array) -> Array:
    """The area under the ROC curve: each class that is present against the rest, averaged."""
    labels, homes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    rivals = np.ascontiguousarray(probabilities.T[labels])
    of_truth = rivals[homes, np.arange(len(homes))]
    rivals[homes, np.arange(len(homes))] = np.inf  # a row is no rival of its own class
    beaten = np.empty_like(counts)  # by each row; a win counts twice, and a tie once
    few = np.flatnonzero(sizes[homes] <= _SMALL_CLASS)
    for start in range(0, len(few), step := max(_PAIRS // len(homes), 1)):
        rows = few[start : start + step]
        others, values = rivals[homes[rows]], of_truth[rows, None]
        wins = (others < values).view(np.uint8) + (others <= values)
        beaten[..., rows] = counts.astype(np.float32, copy=False) @ wins.astype(np.float32).T
    for home in np.flatnonzero(sizes > _SMALL_CLASS):
        order, rows = rivals[home].argsort(), np.flatnonzero(homes == home)
        passed = np.insert(counts[..., order].cumsum(-1), 0, 0, axis=-1)
        below, up_to = (rivals[home, order].searchsorted(of_truth[rows], side) for side in _SIDES)
        beaten[..., rows] = passed[..., below] + passed[..., up_to]
    members = _by_class(counts, targets)
    pairs = members * (counts.sum(-1) - members)
    return _mean_over_classes(_ratio(_by_class(counts * beaten, targets) / 2, pairs))


def mae(values: Array, targets: Array, counts: Array) -> Array:
    return _ratio(counts @ np.abs(values - targets).mean(1), counts.sum(-1))


def each_label(metric: Metric, scores: Array, flags: Array, counts: Array) -> Array:
    """Labels x ... values of a metric of one label, each on the rows where that is known.

    A label that no row is known to lack gets NaN, since any model would be flawless on it.
    """
    return np.array(
        [
            metric(column[rows], truth[rows] == 1, counts[..., rows])
            if (truth == 0).any()
            else np.full(counts.shape[:-1], np.nan)
            for column, truth, rows in zip(scores.T, flags.T, np.isfinite(flags.T), strict=True)
        ]
    )


def mean_of(each: Metric, scores: Array, flags: Array, counts: Array) -> Array:
    return _mean_over_classes(each(scores, flags, counts))


def sweep(scores: Array, present: Array) -> tuple[Array, Array, Array]:
    """The distinct scores from the highest, and from each on, the right findings and all."""
    values, places = np.unique(-scores.astype(float), return_inverse=True)
    return -values, np.bincount(places, present).cumsum(), np.bincount(places).cumsum()


def _by_score(scores: Array, present: Array, counts: Array) -> tuple[Array, Array]:
    """For each distinct score from the highest, its rows that have the label, and the others."""
    return _by_class(counts * present, -scores), _by_class(counts * ~present, -scores)


def binary_auc(scores: Array, present: Array, counts: Array) -> Array:
    hits, others = _by_score(scores, present, counts)
    return _ratio((others * (hits.cumsum(0) - hits / 2)).sum(0), hits.sum(0) * others.sum(0))


def average_precision(scores: Array, present: Array, counts: Array) -> Array:
    hits, others = _by_score(scores, present, counts)
    precisions = hits.cumsum(0) / (hits + others).cumsum(0).clip(1)
    return _ratio((hits * precisions).sum(0), hits.sum(0))


def f1(flagged: Array, present: Array, counts: Array) -> Array:
    """NaN for a label that no row has, as the other metrics give."""
    positives = counts @ present
    scores = _ratio(2 * counts @ (flagged * present), positives + counts @ flagged)
    return np.where(positives > 0, scores, np.nan)
