"""Keep twins in one split, and find the held-out items that still repeat an earlier one."""

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.data.options import Splitting
from chimera.data.splits.drawing import draw_splits
from chimera.data.splits.grouping import joined
from chimera.errors import InputError
from chimera.runtime.images import Array

Items = dict[Split, Array]


def twins_together(
    given: Items,
    strata: Array,
    groups: Array | None,
    twins: Array,
    splitting: Splitting,
    plain: Items,
) -> tuple[Items, Array] | None:
    """Draw splits that divide no group and no twins, and give the groups that these make.

    None if such splits could not do what the `plain` ones, which ignore twins, do.
    """
    train, items = given["train"], plain
    merged = twins if groups is None else joined(groups, twins)
    before = len(train) if groups is None else len(np.unique(groups[train]))
    merges = len(np.unique(merged[train])) < before
    if merges and groups is not None and np.bincount(merged).max() > len(merged) / 2:
        return None  # as when every subject has one blank image
    if merges and len(given) < len(SPLITS):
        homes = np.bincount(np.unique([strata[train], merged[train]], axis=1)[0])
        if np.mean(homes[strata[train]] == 1) > 0.5:  # most classes could only be in training
            return None
        try:
            items = draw_splits(given, strata, merged, splitting, twins=groups is None)
        except InputError:
            return None
    no_test = len(plain["test"]) and not len(items["test"])
    no_hold_back = splitting.hold_back and len(np.unique(merged[items["val"]])) < 2
    return None if no_test or no_hold_back else (items, merged)


def repeating(kinships: list[Array], given: Items, items: Items) -> Array | None:
    """Mark the test items, and given validation items, that have kin in an earlier split.

    Each of the `kinships` gives related items one number. None if no item is marked.
    """
    train, val, test = (items[split] for split in SPLITS)
    marked = np.zeros(sum(map(len, items.values())), bool)
    for kin in kinships:
        marked[test] |= np.isin(kin[test], kin[np.r_[train, val]])
        if "val" in given:
            marked[val] |= np.isin(kin[val], kin[train])
    return marked if marked.any() else None


def repeating_notes(marked: Array, items: Items) -> list[str]:
    notes = []
    if count := marked[items["val"]].sum():
        notes.append(
            f"{count:,} of the validation images have a twin or their subject in training, so "
            "only the test score holds for new images."
        )
    if count := marked[items["test"]].sum():
        notes.append(
            f"{count:,} of the {len(items['test']):,} test images have a twin or their subject in "
            "training or validation, and are left out of the test scores."
        )
    return notes


def copies_notes(hashes: Array, items: Items) -> list[str]:
    """Count the held-out copies of training images, for splits that ignore twins."""
    words: dict[Split, str] = {"val": "validation", "test": "test"}
    return [
        f"{count:,} of the {word} images are also in training, which inflates the score."
        for split, word in words.items()
        if (count := np.isin(hashes[items[split]], hashes[items["train"]]).sum())
    ]
