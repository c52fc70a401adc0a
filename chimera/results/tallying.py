"""Tally a predicted mask against the true one, whose classes may be numbered otherwise."""

import numpy as np

from chimera.data.names import quoted
from chimera.data.regions.legend import Legend
from chimera.errors import InputError
from chimera.metrics.tallies import Tallies
from chimera.runtime.images import Array
from chimera.runtime.targets.regions import UNLABELLED
from chimera.runtime.task import Task


def matched(legend: Legend, task: Task) -> Array:
    """For each of the data's classes, the model's of that name or value. Unlabelled stays so."""
    by_name = legend.reading == "shapes"
    theirs, known = (
        (legend.names, task.names) if by_name else (legend.mask_values, task.mask_values)
    )
    table = np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
    table[0] = 0
    if len(theirs) == len(known) == 2:
        table[1] = 1
        return table
    if unknown := [
        name for name, key in zip(legend.names[1:], theirs[1:], strict=True) if key not in known
    ]:
        raise InputError(
            f"The model has no class {quoted(unknown)}, only {quoted(task.names[1:], 40)}."
        )
    table[1 : len(theirs)] = [known.index(key) for key in theirs[1:]]
    return table


def tallied(
    said: Array, truth: Array, objects: Array, table: Array, task: Task, zoom: float = 1
) -> Tallies:
    """Tally one image. `table` has `matched` the classes of the `truth` and of its `objects`."""
    counts = np.full(len(task.names), np.nan if np.isnan(objects).any() else 0.0)
    counts[table[: len(objects)]] = objects
    return Tallies.of(said, table[truth], counts, zoom)
