"""How well the labels follow from what should say nothing of them, such as a file's size."""

import math

import numpy as np

from chimera.data.dataset import Dataset
from chimera.data.decoding.decode import TRAITS
from chimera.data.mapped import each_row
from chimera.metrics import scores
from chimera.metrics.paired import paired_difference
from chimera.runtime.images import Array

_MOST_ROWS, _MOST_VALUES = 1000, 2**27
_CLEAR = 3  # paired standard errors


def find_shortcuts(data: Dataset) -> dict[str, dict[str, float]]:
    """The metrics of each trait that clearly beats a blind guess, on labelled rows."""
    if data.masks or data.task.finds_anomalies:
        return {}
    most = min(_MOST_ROWS, max(_MOST_VALUES // math.prod(data.task.shape), 50))
    rows = np.concatenate([data.leads("train"), data.leads("val")])[:most]
    task, targets, groups = data.task, data.targets[rows], data.groups_of(rows)
    traits = {"mean brightness": np.array([image.mean() for image in each_row(data.images, rows)])}
    if data.traits is not None:
        traits |= dict(zip(TRAITS, data.traits[data.items[rows]].T, strict=True))
    guess, shortcuts = scores.blind_guess(task, targets), {}
    blind = scores.blind_losses(task, guess, targets, 1)
    for name, values in traits.items():
        if not np.ptp(values):
            continue
        predicted = np.array(
            [scores.blind_guess(task, targets[near]) for near in _neighbours(values, groups)]
        )
        predicted = 0.95 * predicted + 0.05 * guess
        if task.balanced:
            predicted /= guess.clip(1e-9)
            predicted /= predicted.sum(1, keepdims=True)
        losses = scores.row_losses(task, predicted, targets, 1)
        if paired_difference(blind, losses, groups).beyond(_CLEAR):
            shortcuts[name] = scores.metrics(task, predicted, targets, 1)
    return shortcuts


def _neighbours(values: Array, groups: Array) -> list[Array]:
    """For each row, those of other groups with the nearest values; failing that, all rows."""
    reach, order = max(math.isqrt(len(values)) // 2, 3), values.argsort(kind="stable")
    windows = (order[max(at - reach, 0) : at + reach + 1] for at in order.argsort())
    neighbours = (near[groups[near] != group] for near, group in zip(windows, groups, strict=True))
    return [near if len(near) else order for near in neighbours]
