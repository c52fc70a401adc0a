"""The threshold at which one class reaches a rate, and the rates that a threshold gives."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from chimera.metrics.intervals import share_interval
from chimera.runtime.targets.counted import sweep
from chimera.runtime.votes import Array

RATES = ("sensitivity", "specificity", "precision")
_MARGIN, _SURE = 1e-6, 1e-7  # float32 cannot tell a probability that is nearer to 1


class Cut(NamedTuple):
    threshold: float
    shown: bool  # the rows are enough to show the rate with the confidence that was asked for


def threshold_for(
    rate: str, wanted: float, confidence: float, scores: Array, present: Array, groups: Array
) -> Cut | None:
    """Find the threshold at which new images reach a rate, with so much confidence.

    It is the boldest one at which the rate's lower bound (Clopper and Pearson, 1934) is `wanted`.
    None if no threshold reaches the rate even on these rows.
    """
    scores = scores.astype(float)
    if rate == "precision":
        return _for_precision(wanted, confidence, scores, present, groups)
    sign, counted = (1, present) if rate == "sensitivity" else (-1, ~present)
    if not len(ordered := np.sort(sign * scores[counted])):
        return None
    worth = _worth(scores[counted], groups[counted])
    misses = np.arange(len(ordered))
    allowed = np.flatnonzero(_chance(wanted, len(ordered) - misses, misses, worth) >= confidence)
    last = ordered[allowed[-1]] if len(allowed) else ordered[0]
    # Halfway to the next row of the other side costs nothing here, and widens the margin.
    beyond = [score for score in sign * scores[~counted] if score < last]
    cut = (last + max(beyond, default=last - _MARGIN)) / 2
    if not len(allowed) and len(ordered) > 1:
        logits = sign * logit(scores[counted].clip(_SURE, 1 - _SURE))
        limit = _tolerance_limit(logits, worth, wanted, confidence)
        cut = min(cut, sign * expit(sign * limit))
    return Cut(float(sign * cut), bool(len(allowed)))


def _for_precision(
    wanted: float, confidence: float, scores: Array, present: Array, groups: Array
) -> Cut | None:
    """Where no threshold shows the precision, the one that comes nearest."""
    values, hits, flagged = sweep(scores, present)
    if not (reached := hits >= wanted * flagged).any():
        return None
    chances = reached * _chance(
        wanted, hits, flagged - hits, _worth(scores[present], groups[present])
    )
    enough = np.flatnonzero(chances >= confidence)
    at = enough[-1] if len(enough) else chances.argmax()
    return Cut(float(values[at:][:2].mean()), bool(len(enough)))


def _chance(wanted: float, hits: Array, misses: Array, worth: float) -> Array:
    """The confidence that the true rate is at least `wanted`, after so many hits and misses."""
    return np.nan_to_num(stats.beta.sf(wanted, worth * hits, worth * misses + 1))


def _worth(scores: Array, groups: Array) -> float:
    """What one row is worth, up to 1, where the rows of a group score alike (Kish, 1965)."""
    ranks = stats.rankdata(scores) - (len(scores) + 1) / 2
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], ranks)
    return min((ranks @ ranks + 1) / (sums @ sums + 1), 1)


def _tolerance_limit(values: Array, worth: float, share: float, confidence: float) -> float:
    """The value above which this share of a normal population lies, with this confidence."""
    count = max(worth * len(values), 2)
    shift = stats.norm.ppf(share) * math.sqrt(count)
    spreads = stats.nct.ppf(confidence, count - 1, shift) / math.sqrt(count)
    return float(values.mean() - spreads * values.std(ddof=1))


def rows_needed(wanted: float, confidence: float) -> int:
    """The fewest independent rows on which a flawless record would show this rate."""
    return math.ceil(math.log(1 - confidence) / math.log(wanted))


def rates(flagged: Array, present: Array, groups: Array) -> dict[str, float]:
    """Sensitivity, specificity and precision, each with its interval and its count of rows."""
    figures: dict[str, float] = {}
    for name, rows in zip(RATES, (present, ~present, flagged), strict=True):
        figures[f"{name}_rows"] = int(rows.sum())
        if len(right := (flagged == present)[rows]):
            low, high = share_interval(right, groups[rows])
            figures |= {name: float(right.mean()), f"{name}_low": low, f"{name}_high": high}
    return figures
