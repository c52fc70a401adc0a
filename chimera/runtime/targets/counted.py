"""Metrics that count each row `counts` times.

Several sets of counts give several values, which is how a whole bootstrap is scored at once.
scikit-learn's would take a call for each.
"""

from collections.abc import Callable

import numpy as np

from ..votes import Array

Metric = Callable[[Array, Array, Array], Array]  # of predictions, targets and counts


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
