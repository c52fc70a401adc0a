"""Draw the splits that the data lacks."""

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.errors import InputError
from chimera.runtime.images import Array

# A split with no stated share takes this share of the rows that are left, up to this many.
_DEFAULTS: dict[Split, tuple[float, int]] = {"test": (0.2, 10_000), "val": (0.15, 5_000)}


def draw_splits(
    given: dict[Split, Array], strata: Array, shares: dict[Split, float | None], seed: int
) -> dict[Split, Array]:
    """Row numbers for every split, shuffled. Shares are of the given training rows."""
    rng = np.random.default_rng(seed)
    rows, total = dict(given), len(given["train"])
    for split, (default, most) in _DEFAULTS.items():
        if split in rows:
            continue
        share = shares[split]
        wanted = min(default * len(rows["train"]), most) if share is None else share * total
        count = max(1, round(wanted)) if wanted else 0
        rows[split], rows["train"] = _take(rows["train"], strata, count, rng)
    if len(rows["train"]) < 2 or len(rows["val"]) < 1:
        raise InputError(
            f"{total} images leave {len(rows['train'])} for training and {len(rows['val'])} for "
            "validation, and at least 2 and 1 are needed. Give 3 images a class or more, "
            "or lower --val-share and --test-share."
        )
    return {split: rng.permutation(rows[split]) for split in SPLITS}


def _take(rows: Array, strata: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Take up to `count` rows evenly from the strata, but never a stratum's last row.

    scikit-learn's stratified splitters refuse classes of one row, and small splits.
    """
    rows = rng.permutation(rows)
    depth = np.empty(len(rows))
    for stratum in np.unique(strata[rows]):
        members = np.flatnonzero(strata[rows] == stratum)
        depth[members] = (np.arange(len(members)) + 0.5) / len(members)
        depth[members[-1]] = np.inf
    order = np.argsort(depth, kind="stable")
    count = min(count, int(np.isfinite(depth).sum()))
    return rows[order[:count]], rows[order[count:]]
