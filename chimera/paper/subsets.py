"""The error of every subset of an ensemble, for the best-combination analysis.

The members are split in two halves, and a subset's sum is one sum from each half. So 20 members
need two tables of 1,024 sums, not one of a million.
"""

import numpy as np
from scipy.spatial.distance import cdist

from chimera.runtime.targets import Classes, Labels, Numbers
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes

MOST_MEMBERS = 20


def members_of(subset: int) -> list[int]:
    return [member for member in range(subset.bit_length()) if subset >> member & 1]


def subset_errors(task: Task, votes: Votes, predictions: Array, targets: Array) -> Array:
    """Entry s is the error of the members whose bits are set in s. Entry 0 is infinite."""
    errors = _SCORERS[type(task.target)](task, votes, predictions, targets)
    errors[0] = np.inf
    return errors


def _of_classes(task: Task, votes: Votes, predictions: Array, targets: Array) -> Array:
    weights = votes.weights[:, 0]  # every vote gives a member one weight for all outputs
    opinions = votes.opinions(predictions) * weights[:, None, None]
    strata = targets if task.balanced else np.zeros(len(targets))
    parts = [strata == stratum for stratum in np.unique(strata)]
    errors = np.zeros(2 ** len(weights))
    for rows in parts:
        errors += _error_rates(opinions[:, rows], targets[rows]) / len(parts)
    return errors


def _of_numbers(task: Task, votes: Votes, predictions: Array, targets: Array) -> Array:
    weights = votes.weights[:, 0]
    residuals = (predictions - targets).reshape(len(weights), -1) * weights[:, None]
    low, high = _half_sums(residuals)
    totals = np.add.outer(*_half_sums(weights)[::-1]).ravel()
    totals[0] = 1
    return cdist(high, -low, "cityblock").ravel() / totals / residuals.shape[1]


def _of_labels(task: Task, votes: Votes, predictions: Array, targets: Array) -> Array:
    """Each label of each row is a choice between two classes."""
    known = np.isfinite(targets)
    present = predictions[:, known]
    opinions = np.stack([1 - present, present], 2) * votes.weights[:, :1, None]
    return _error_rates(opinions, targets[known].astype(int))


_SCORERS = {Classes: _of_classes, Numbers: _of_numbers, Labels: _of_labels}


def _half_sums(values: Array) -> tuple[Array, Array]:
    """The sum of every subset of the first half of `values`, and likewise of the second."""
    tables = []
    for half in np.array_split(values, 2):
        sums = np.zeros((2 ** len(half), *values.shape[1:]))
        for bit, value in enumerate(half):
            sums[2**bit : 2 ** (bit + 1)] = sums[: 2**bit] + value
        tables.append(sums)
    return tables[0], tables[1]


def _error_rates(opinions: Array, targets: Array) -> Array:
    """A subset gets a row wrong if its summed margin over some rival class is negative.

    For one rival, the low sums that a given high sum cannot rescue are a prefix of the sorted low
    sums. Prefixes are kept as bit sets, so one operation settles 64 subsets.
    """
    members = len(opinions)
    lows, highs = (len(table) for table in _half_sums(np.zeros(members)))
    single = np.packbits(np.eye(lows, max(lows, 64), dtype=bool), axis=1).view(np.uint64)
    prefixes = np.zeros((lows + 1, single.shape[1]), np.uint64)
    mistakes = np.zeros((highs, lows), np.int64)
    recent = np.zeros((highs, lows), np.uint8)  # adding bytes is eight times as fast
    for row, target in enumerate(targets):
        margins = opinions[:, row, target, None] - opinions[:, row]
        rivals = [k for k in np.flatnonzero((margins <= 0).any(0)) if k != target]
        if rivals:
            wrong = np.zeros((highs, single.shape[1]), np.uint64)
            low, high = (np.ascontiguousarray(t.T) for t in _half_sums(margins[:, rivals]))
            for rival, low_sums, high_sums in zip(rivals, low, high, strict=True):
                order = low_sums.argsort()
                np.bitwise_or.accumulate(single.take(order, 0), out=prefixes[1:])
                # A tie goes to the earlier class, as it does in argmax.
                ends = low_sums[order].searchsorted(
                    -high_sums, "right" if rival < target else "left"
                )
                wrong |= prefixes.take(ends, 0)
            recent += np.unpackbits(wrong.view(np.uint8), axis=1, count=lows)
        if row % 255 == 254:
            mistakes += recent
            recent[:] = 0
    return (mistakes + recent).ravel() / len(targets)
