"""95% confidence intervals for the metrics."""

from collections.abc import Sequence

import numpy as np

from chimera.runtime.task import Task
from chimera.runtime.votes import Array

_Z = 1.96


def intervals(task: Task, predictions: Array, targets: Array, groups: Array) -> dict[str, float]:
    """Bootstrap 95% intervals over whole groups: `accuracy_low`, `accuracy_high` and so on.

    A few groups can agree by chance, and a flawless score resamples to itself. So no interval is
    narrower than the one that independent rows would give.
    """
    counts = resampled(groups, predictions.size)
    bounds: dict[str, float] = {}
    for name, metric in task.target.headline.items():
        value = float(metric(predictions, targets, np.ones(len(targets))))
        if not np.isnan(value):
            draws = np.append(metric(predictions, targets, counts), value)
            ends = [*np.nanquantile(draws, [0.025, 0.975])]
            ends += _independent(name, value, task.target.row_errors(predictions, targets), targets)
            bounds |= {f"{name}_low": float(min(ends)), f"{name}_high": float(max(ends))}
    return bounds


def share_interval(right: Array, groups: Array) -> tuple[float, float]:
    counts, value = resampled(groups, len(right)), float(right.mean())
    ends = [
        *np.quantile(counts @ right / counts.sum(1), [0.025, 0.975]),
        *_wilson(value, len(right)),
    ]
    return float(min(ends)), float(max(ends))


def difference(
    name: str, tasks: Sequence[Task], predictions: Sequence[Array], targets: Array, groups: Array
) -> tuple[float, float, float]:
    """The second side's metric less the first's, and its interval on the same resampled groups.

    Rows may agree by chance, so for a share the interval reaches at least 3 / rows each way.
    """
    counts = np.vstack([np.ones(len(targets)), resampled(groups, predictions[0].size)])
    first, second = (
        task.target.headline[name](values, targets, counts)
        for task, values in zip(tasks, predictions, strict=True)
    )
    (low, high), gap = np.nanquantile(second - first, [0.025, 0.975]), float((second - first)[0])
    least = 3 / len(targets) * (name != "mae")
    return gap, float(min(low, gap - least)), float(max(high, gap + least))


def resampled(groups: Array, values: int) -> Array:
    """Draws x rows counts. Predictions of many values get fewer draws."""
    _, members = np.unique(groups, return_inverse=True)
    count, rng = members.max() + 1, np.random.default_rng(0)
    draws = min(max(2**24 // values, 100), 1000)
    return np.array(
        [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(draws)],
        np.float32,
    )[:, members]


def _independent(name: str, value: float, errors: Array, targets: Array) -> list[float]:
    """The normal interval of a mean error, or Wilson's of a share."""
    if name == "mae":
        reach = _Z * errors.std() / np.sqrt(len(errors))
        return [max(value - reach, 0), value + reach]
    sizes = np.unique(targets[np.isfinite(targets)], return_counts=True)[1]
    counts = {"accuracy": len(targets), "false_alarm_rate": sizes[0], "sensitivity": sizes[-1]}
    return _wilson(value, counts.get(name, len(sizes) ** 2 / (1 / sizes).sum()))


def _wilson(value: float, rows: float) -> list[float]:
    centre = value + _Z**2 / (2 * rows)
    reach = _Z * np.sqrt(max(value * (1 - value), 0) / rows + _Z**2 / (4 * rows**2))
    return [min(max((centre + side * reach) / (1 + _Z**2 / rows), 0), 1) for side in (-1, 1)]
