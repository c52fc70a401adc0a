"""Labelled images as a job uses them."""

import hashlib
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from chimera.runtime.images import Array
from chimera.runtime.task import Task

if TYPE_CHECKING:
    from chimera.data.regions.masks import Masks

_SCORED_PIXELS, _LEAST_SCORED = 2**22, 6
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    """All rows, and which belong to each split. A row is an image, a volume, or one of its slices.

    Targets are class positions (N) or values or flags (N x T). Each split's rows are in a
    shuffled order, so the first n of them are a fair subset.
    """

    task: Task
    images: Array  # N x H x W x C, or N x D x H x W x C, in the files' units; perhaps a mapped file
    targets: Array
    rows: dict[Split, Array]
    items: Array  # each row's image or volume
    hashes: Array  # of each item's pixels
    groups: Array  # each item's group, as a number
    notes: tuple[str, ...] = ()  # what a reader of the scores should know
    anonymous_notes: tuple[str, ...] = ()  # the part of that which names no file or subject
    held_back: int = 0  # so many of the last validation rows are kept from the search
    understood: str = ""  # how the data was read, in one line
    # Whether each item is a test, or given validation, item whose twin or subject is in an earlier
    # split. Such test items count towards no score.
    twinned: Array | None = None  # None if no item is
    twins: Array | None = None  # each item's group of twins, if any were found
    group_names: Array | None = None  # each item's, if the data has them
    traits: Array | None = None  # as an index has them
    masks: "Masks | None" = None

    @property
    def scored_rows(self) -> tuple[int, int]:
        """How many validation and test rows a candidate is scored on.

        With masks, those are a bounded number of pixels, and only a result meets the test rows.
        """
        val, test = len(self.rows["val"]), len(self.rows["test"])
        if not self.masks:
            return val, test
        return min(val, max(_SCORED_PIXELS // math.prod(self.task.shape[1:]), _LEAST_SCORED)), 0

    def targets_of(self, split: Split) -> Array:
        return self.targets[self.rows[split]]

    def groups_of(self, rows: Array) -> Array:
        return self.groups[self.items[rows]]

    def leads(self, split: Split) -> Array:
        """The first row of each of a split's items. Their predictions are in this order."""
        rows = self.rows[split]
        return rows[np.sort(np.unique(self.items[rows], return_index=True)[1])]

    @property
    def searched(self) -> tuple[int, int]:
        """How many of the first validation rows the search may score, and the items in those."""
        rows = self.rows["val"][: len(self.rows["val"]) - self.held_back]
        return len(rows), len(np.unique(self.items[rows]))

    def owners(self, split: Split) -> Array:
        """For each of a split's rows, the position of its item in `leads`."""
        items = self.items[self.leads(split)]
        positions = np.empty(len(self.hashes), int)
        positions[items] = np.arange(len(items))
        return positions[self.items[self.rows[split]]]

    def digest(self, *splits: Split, ordered: bool = True) -> str:
        """Identifies the pixels and labels of these splits."""
        digest = hashlib.sha256(repr((self.task.kind, self.task.shape, self.task.names)).encode())
        for split in splits:
            rows = self.rows[split] if ordered else np.sort(self.rows[split])
            digest.update(split.encode() + self.targets[rows].tobytes())
            digest.update(self.hashes[self.items[rows]].tobytes())
        return digest.hexdigest()[:16]
