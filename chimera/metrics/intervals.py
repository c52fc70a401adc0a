"""95% confidence intervals for the metrics."""

import numpy as np

from chimera.runtime.task import Task
from chimera.runtime.votes import Array

_Z = 1.96


def intervals(task: Task, predictions: Array, targets: Array, groups: Array) -> dict[str, float]:
    """`accuracy_low`, `accuracy_high` and so on, from resampling whole groups.

    A few groups can agree by chance, and a flawless score resamples to itself. So no interval is
    narrower than the one that independent rows would give.
    """
    _, members = np.unique(groups, return_inverse=True)
    count, rng = members.max() + 1, np.random.default_rng(0)
    draws = min(max(2**24 // predictions.size, 100), 1000)
    counts = np.array(
        [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(draws)],
        np.float32,
    )[:, members]
    found: dict[str, float] = {}
    for name, metric in task.target.headline.items():
        value = float(metric(predictions, targets, np.ones(len(targets))))
        if not np.isnan(value):
            resampled = np.append(metric(predictions, targets, counts), value)
            ends = [*np.nanquantile(resampled, [0.025, 0.975])]
            ends += _independent(name, value, task.target.row_errors(predictions, targets), targets)
            found |= {f"{name}_low": float(min(ends)), f"{name}_high": float(max(ends))}
    return found


def _independent(name: str, value: float, errors: Array, targets: Array) -> list[float]:
    """The normal interval of a mean error, or Wilson's of a share."""
    if name == "mae":
        reach = _Z * errors.std() / np.sqrt(len(errors))
        return [max(value - reach, 0), value + reach]
    sizes = np.unique(targets[np.isfinite(targets)], return_counts=True)[1]
    rows = len(targets) if name == "accuracy" else len(sizes) ** 2 / (1 / sizes).sum()
    centre = value + _Z**2 / (2 * rows)
    reach = _Z * np.sqrt(max(value * (1 - value), 0) / rows + _Z**2 / (4 * rows**2))
    return [min(max((centre + side * reach) / (1 + _Z**2 / rows), 0), 1) for side in (-1, 1)]
