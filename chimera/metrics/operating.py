"""The threshold at which one class reaches a rate, and the rates that a threshold gives."""

import math

import numpy as np

from chimera.metrics.intervals import share_interval
from chimera.runtime.targets.counted import sweep
from chimera.runtime.votes import Array

RATES = ("sensitivity", "specificity", "precision")
_MARGIN = 1e-6


def threshold_for(rate: str, wanted: float, scores: Array, present: Array) -> float | None:
    """None if no threshold can. A further row is allowed for, so that new rows reach it on average.

    That is the order statistic of split conformal prediction (Vovk et al., 2005).
    """
    scores = scores.astype(float)
    if rate == "precision":
        values, hits, said = sweep(scores, present)
        for spare in (1, 0):
            if len(enough := np.flatnonzero(hits >= wanted * (said + spare))):
                return float(values[enough[-1] :][:2].mean())
        return None
    sign, counted = (1, present) if rate == "sensitivity" else (-1, ~present)
    if not len(own := np.sort(sign * scores[counted])):
        return None
    last = own[max(math.floor((len(own) + 1) * (1 - wanted) + 1e-9), 1) - 1]
    # Halfway to the next row of the other side costs nothing here, and leaves a margin.
    beyond = [score for score in sign * scores[~counted] if score < last]
    return float(sign * (last + max(beyond, default=last - _MARGIN)) / 2)


def rows_needed(wanted: float) -> int:
    """With fewer, not even a flawless record would show this rate at 95% confidence."""
    return math.ceil(math.log(0.05) / math.log(wanted))


def rates(said: Array, present: Array, groups: Array) -> dict[str, float]:
    """Each with its interval, and the rows that it is a share of."""
    found: dict[str, float] = {}
    for name, rows in zip(RATES, (present, ~present, said), strict=True):
        found[f"{name}_rows"] = int(rows.sum())
        if len(right := (said == present)[rows]):
            low, high = share_interval(right, groups[rows])
            found |= {name: float(right.mean()), f"{name}_low": low, f"{name}_high": high}
    return found
