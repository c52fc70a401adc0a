"""Keep known images in the splits that they had, and draw only the new ones."""

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.data.splits.drawing import take_evenly
from chimera.data.splits.grouping import divides
from chimera.runtime.images import Array

Items = dict[Split, Array]


def keep_splits(
    drawn: Items,
    given: Items,
    strata: Array,
    groups: Array | None,
    known: Array,
    subjects: Array | None,
) -> tuple[Items, list[str]]:
    """Mend the `drawn` splits so that no known item moves. `known` has positions in SPLITS, or -1.

    Only the given training items can move, and only to splits that the data lacks. A new item joins
    its group, and where its twins are in several splits, the earliest. `groups` are the data's
    `subjects`, joined by twins.
    """
    pool, lacking = given["train"], [s for s in SPLITS[:0:-1] if s not in given]
    places, now = np.full((2, len(known)), -1)
    places[pool] = np.where(np.isin(known[pool], [0, *map(SPLITS.index, lacking)]), known[pool], -1)
    for at, split in enumerate(SPLITS):
        now[drawn[split]] = at
    if np.array_equal(places[old := np.flatnonzero(places >= 0)], now[old]):
        return drawn, []
    groups = np.arange(len(known)) if groups is None else groups
    homes = np.full(groups.max() + 1, len(SPLITS))
    np.minimum.at(homes, groups[old], places[old])
    if subjects is not None and divides(places[old], subjects[old]):
        return drawn, ["The split is drawn anew, since that of earlier jobs divides some groups."]
    joining = pool[(places[pool] < 0) & (homes[groups[pool]] < len(SPLITS))]
    places[joining] = homes[groups[joining]]
    rng, fresh = np.random.default_rng(0), int(np.sum(places[pool] < 0))
    for split in lacking:  # it makes up for any shortfall, with up to twice its share of the new
        at, usual = SPLITS.index(split), len(drawn[split])
        wanted = min(usual - float(np.sum(places == at)), max(2 * usual * fresh / len(pool), 1.0))
        if wanted >= 1 and len(new := pool[places[pool] < 0]):
            places[take_evenly(new, pool[places[pool] <= 0], strata, groups, wanted, rng)] = at
    places[pool] = places[pool].clip(0)
    items = given | {s: np.flatnonzero(places == SPLITS.index(s)) for s in ("train", *lacking)}
    if len(items["train"]) < 2 or not len(items["val"]):
        return drawn, ["The split is drawn anew, since that of earlier jobs leaves too few images."]
    rng = np.random.default_rng(0)  # a resumed job, which knows every item, gets the same order
    return {split: rng.permutation(items[split]) for split in SPLITS}, []
