"""Which image each of a job's entries is, and where earlier jobs put the images that they knew."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chimera.data.dataset import SPLITS, Dataset, Split
from chimera.data.load import Source
from chimera.data.splits.pseudonyms import pseudonyms
from chimera.runtime.images import Array


@dataclass(frozen=True)
class Manifest:
    """An entry for each image or volume: those of training, of validation, and then of the test."""

    names: Sequence[str]  # a stored manifest has none, unless its job had --store-images
    identities: Array  # of the pixels before any resizing
    splits: Array  # positions in SPLITS
    items: Array  # positions in the data
    twins: Array  # copies and near copies share a number
    groups: Array  # the pseudonyms of the groups that the data names, or none at all

    @classmethod
    def of(cls, source: Source, data: Dataset) -> "Manifest":
        parts = [data.items[data.leads(split)] for split in SPLITS]
        items, readable = np.concatenate(parts), np.flatnonzero(source.index.sizes)
        twins = np.unique(data.hashes, return_inverse=True)[1] if data.twins is None else data.twins
        return cls(
            names=list(map(source.listing.name, readable[items].tolist())),
            identities=source.identities[items],
            splits=np.repeat(np.arange(len(SPLITS), dtype=np.int8), list(map(len, parts))),
            items=items,
            twins=twins[items],
            groups=pseudonyms([] if data.group_names is None else data.group_names[items]),
        )

    def entries(self, split: Split) -> Array:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    @property
    def originals(self) -> Array:
        """For each entry, the first of its twins in the data, which may be itself."""
        order = self.items.argsort()
        _, firsts, homes = np.unique(self.twins[order], return_index=True, return_inverse=True)
        return order[firsts][homes][order.argsort()]


def known_splits(manifests: Sequence[Manifest], identities: Array, groups: Array | None) -> Array:
    """Each item's split in the first manifest that has it or its group, or else -1."""
    images, named = dict[int, int](), dict[int, int]()
    for manifest in reversed(manifests):
        images.update(zip(manifest.identities.tolist(), manifest.splits.tolist(), strict=True))
        named.update(zip(manifest.groups.tolist(), manifest.splits.tolist(), strict=False))
    known = np.array([images.get(identity, -1) for identity in identities.tolist()])
    if groups is None:
        return known
    # Groups may have been renamed, so a name counts only where no image of the group is known.
    unseen = ~np.isin(groups, groups[known >= 0])
    return np.where(unseen, [named.get(name, -1) for name in pseudonyms(groups).tolist()], known)
