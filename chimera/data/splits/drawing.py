"""Draw the splits that the data lacks."""

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.data.options import Splitting
from chimera.errors import InputError
from chimera.runtime.images import Array

# A split with no stated share takes this share of the items that are left, up to this many.
_TEST, _VAL = (0.2, 10_000), (0.15, 5_000)


def draw_splits(
    given: dict[Split, Array],
    strata: Array,
    groups: Array | None,
    splitting: Splitting,
    twins: bool = False,
) -> dict[Split, Array]:
    """Item numbers for every split, shuffled. Shares are of the given training items.

    `twins` says that the groups are small and mostly of one stratum, so they can be dealt evenly.
    """
    rng, s = np.random.default_rng(splitting.split_seed), splitting
    items, total = dict(given), len(given["train"])
    covering = s.task == "multilabel"  # every stratum gives a row before any gives two

    def take(pool: Array, wanted: float, spare: int) -> Array:
        """Draw items from `pool`, leaving at least `spare` of its groups."""
        if not wanted or not len(pool):
            return pool[:0]
        if groups is None:
            return _take(pool, strata, max(1, round(wanted)), rng, covering)
        if twins:
            return take_evenly(pool, items["train"], strata, groups, wanted, rng, covering)
        return _take_groups(pool, items["train"], strata, groups, wanted, spare, rng)

    if "test" not in items:
        default = min(min(_TEST[0], 1 / s.repeats) * total, _TEST[1])
        wanted, pool = default if s.test_share is None else s.test_share * total, items["train"]
        for repeat in range(1, (s.repeat or 1) + 1):  # each takes what the earlier ones left
            items["test"] = take(pool, wanted, s.repeats - repeat)
            pool = np.setdiff1d(pool, items["test"])
        items["train"] = np.setdiff1d(items["train"], items["test"])
        if wanted and not len(items["test"]) and s.repeats > 1:
            raise InputError(f"The data is too small for {s.repeats} test splits. Lower --repeats.")
    rng = np.random.default_rng([s.split_seed, s.repeat or 1])
    if "val" not in items:
        default = min(_VAL[0] * len(items["train"]), _VAL[1])
        wanted = default if s.val_share is None else s.val_share * total
        items["val"] = take(items["train"], wanted, 1)
        items["train"] = np.setdiff1d(items["train"], items["val"])
    if len(items["train"]) < 2 or len(items["val"]) < 1:
        unit = "images" if groups is None else "groups"
        raise InputError(
            f"{total} images leave {len(items['train'])} for training and {len(items['val'])} for "
            f"validation, and at least 2 and 1 are needed. Give 3 {unit} a class or more, "
            "or lower --val-share and --test-share."
        )
    return {split: rng.permutation(items[split]) for split in SPLITS}


def hold_back(rows: Array, groups: Array, share: float) -> tuple[Array, int]:
    """The rows with this share of their groups moved to the end, and how many rows that is."""
    names = groups[np.sort(np.unique(groups, return_index=True)[1])]  # shuffled, as the rows are
    count = min(max(round(share * len(names)), 1), len(names) - 1) if share else 0
    held = np.isin(groups, names[:count])
    return rows[held.argsort(kind="stable")], int(held.sum())


def _take(
    rows: Array, strata: Array, count: int, rng: np.random.Generator, covering: bool
) -> Array:
    """Take up to `count` rows evenly from the strata, but never a stratum's last row.

    scikit-learn's stratified splitters refuse classes of one row, and small splits.
    """
    rows = rng.permutation(rows)
    depth = np.empty(len(rows))
    for stratum in np.unique(strata[rows]):
        members = np.flatnonzero(strata[rows] == stratum)
        depth[members] = (np.arange(len(members)) + 0.5) / len(members)
        depth[members[0]] -= covering
        depth[members[-1]] = np.inf
    order = np.argsort(depth, kind="stable")
    count = min(max(count, int((depth < 0).sum())), int(np.isfinite(depth).sum()))
    return rows[order[:count]]


def take_evenly(
    pool: Array,
    train: Array,
    strata: Array,
    groups: Array,
    wanted: float,
    rng: np.random.Generator,
    covering: bool = False,
) -> Array:
    """Draw whole groups, evenly over the strata.

    Each counts towards the rarest stratum that it has.
    """
    names, members = np.unique(groups[pool], return_inverse=True)
    members = rng.permutation(len(names))[members]
    sizes, totals = np.bincount(members), np.bincount(strata[train])
    by_rarity = np.lexsort((strata[pool], totals[strata[pool]]))
    homes = strata[pool][by_rarity][np.unique(members[by_rarity], return_index=True)[1]]
    depth = np.empty(len(names))
    for stratum in np.unique(homes):
        inside = sizes[homes == stratum]
        depth[homes == stratum] = (inside.cumsum() - inside + 0.5) / inside.sum()
        depth[np.argmax(homes == stratum)] -= covering
    last = np.full(len(totals), -1)
    np.maximum.at(last, strata[pool], members)
    last[strata[np.setdiff1d(train, pool)]] = -1  # these strata stay in training anyway
    depth[last[last >= 0]] = np.inf
    order = np.argsort(depth, kind="stable")[: np.isfinite(depth).sum()]
    if not len(order):
        return pool[:0]
    return pool[np.isin(members, order[: np.abs(sizes[order].cumsum() - wanted).argmin() + 1])]


def _take_groups(
    pool: Array,
    train: Array,
    strata: Array,
    groups: Array,
    wanted: float,
    spare: int,
    rng: np.random.Generator,
) -> Array:
    """Of many random draws of whole groups, the nearest to an even share of every stratum.

    It leaves each stratum in training, which scikit-learn's StratifiedGroupKFold does not promise.
    """
    totals = np.bincount(strata[train])
    names, members = np.unique(groups[pool], return_inverse=True)
    sizes, share = np.bincount(members), wanted / len(train)
    homes = np.bincount(np.unique([strata[train], groups[train]], axis=1)[0], minlength=len(totals))
    free = np.setdiff1d(np.arange(len(names)), members[homes[strata[pool]] == 1])
    best, least = pool[:0], np.inf
    for _ in range(min(max(2_000_000 // len(pool), 4), 300)):
        order = rng.permutation(free)[: max(0, len(names) - spare)]
        if not len(order):
            break
        chosen = np.zeros(len(names), bool)
        chosen[order[: np.abs(sizes[order].cumsum() - wanted).argmin() + 1]] = True
        taken = pool[chosen[members]]
        shares = (np.bincount(strata[taken], minlength=len(totals)) / totals.clip(1))[totals > 0]
        misfit = np.abs(shares - share).sum() + (shares == 0).sum()
        if shares.max() < 1 and misfit < least:
            best, least = taken, misfit
    return best
