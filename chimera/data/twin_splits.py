"""Keep twins in one split, and say where copies and twins are in several."""

from collections.abc import Callable

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.data.options import Splitting
from chimera.data.splits import draw_splits
from chimera.errors import InputError
from chimera.runtime.images import Array

_WORDS = {"val": "validation", "test": "test"}


def by_twins(
    given: dict[Split, Array],
    strata: Array,
    twins: Array,
    splitting: Splitting,
    notes: list[str],
    name: Callable[[int], str],
) -> tuple[dict[Split, Array], Array | None]:
    """Splits that keep twins together, and their groups. Failing that, the plain splits."""
    plain, sizes = draw_splits(given, strata, None, splitting), np.bincount(twins)
    groups, pair = int((sizes > 1).sum()), np.flatnonzero(twins == sizes.argmax())[:2]
    found = (
        f"{sizes[sizes > 1].sum():,} images look like twins (copies or near copies, such as "
        f"{' and '.join(map(name, pair))}), in {groups:,} "
        f"group{'s' * (groups > 1)}"
    )
    items = _twins_together(given, strata, twins, splitting, plain)
    if items is None:
        notes.append(
            f"{found}. Too few other images are left to keep each group in one split, so the "
            "scores may be inflated. Add images of other objects, or give --no-twins."
        )
        return plain, None
    kept = "" if len(given) == len(SPLITS) else ", which stay together in the drawn splits"
    notes.append(f"{found}{kept}. To treat them as unrelated, give --no-twins.")
    return items, twins


def _twins_together(
    given: dict[Split, Array],
    strata: Array,
    twins: Array,
    splitting: Splitting,
    plain: dict[Split, Array],
) -> dict[Split, Array] | None:
    """None if the splits could not do what the plain ones do."""
    train, items = given["train"], plain
    if len(given) < len(SPLITS) and len(np.unique(twins[train])) < len(train):
        homes = np.bincount(np.unique([strata[train], twins[train]], axis=1)[0])
        if np.mean(homes[strata[train]] == 1) > 0.5:  # most classes could only be in training
            return None
        try:
            items = draw_splits(given, strata, twins, splitting, twins=True)
        except InputError:
            return None
    no_test = len(plain["test"]) and not len(items["test"])
    no_hold_back = splitting.hold_back and len(np.unique(twins[items["val"]])) < 2
    return None if no_test or no_hold_back else items


def twinned_items(
    twins: Array, given: dict[Split, Array], items: dict[Split, Array]
) -> Array | None:
    twinned, (train, val, test) = np.zeros(len(twins), bool), (items[s] for s in SPLITS)
    twinned[test] = np.isin(twins[test], twins[np.r_[train, val]])
    if "val" in given:
        twinned[val] = np.isin(twins[val], twins[train])
    return twinned if twinned.any() else None


def shared_twins(twinned: Array, hashes: Array, items: dict[Split, Array]) -> list[str]:
    """Leaves out the copies of training images, which `shared_images` counts."""
    notes, copied = [], np.isin(hashes, hashes[items["train"]])
    for split, earlier in zip(SPLITS[1:], ("training", "training or validation"), strict=True):
        own = items[split]
        if count := np.count_nonzero(twinned[own] & ~copied[own]):
            notes.append(
                f"{count:,}{' more' * bool(copied[own].any())} of the {_WORDS[split]} images have "
                f"a twin in {earlier}, which inflates the score."
            )
    return notes


def shared_images(hashes: Array, items: dict[Split, Array]) -> list[str]:
    seen = {s: np.isin(hashes[items[s]], hashes[items["train"]]).sum() for s in SPLITS[1:]}
    return [
        f"{count:,} of the {_WORDS[split]} images are also in training, which inflates the score."
        for split, count in seen.items()
        if count
    ]
