"""What a reader finds, before any image is decoded."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.errors import InputError
from chimera.runtime.images import Array

MOST_ROWS = 2_000_000
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Listing:
    """Items, each an image or a volume, and what the data says about each.

    Floating-point labels are targets and others are classes. Integers index `classes`, if given.
    """

    count: int
    name: Callable[[int], str]
    contents: Callable[[], Iterable[Any]]  # the items in order, still encoded
    decode: Callable[[Any], Array]  # one of those to slices x H x W x C
    labels: Array | None = None
    splits: Array | None = None  # positions in SPLITS
    groups: Array | None = None
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # the target columns' names
    root: Path = Path()
    files: Sequence[str] = ()  # those that hold the pixels, relative to `root`
    loose: bool = False  # each item is one of `files`
    uniform: bool = False  # all items have one shape and type
    scanner: dict[str, Any] | None = None  # the description of simulated CT data

    def groups_by(self, pattern: str | None) -> Array | None:
        """From the files' paths, or with no pattern the data's own."""
        if not pattern:
            return self.groups
        if not self.loose:
            raise InputError("--group-by reads file paths, and this data has none. Add groups.")
        groups = []
        for file in self.files:
            if not (found := re.search(pattern, file)):
                raise InputError(
                    f"--group-by '{pattern}' does not match {file}. It must match all."
                )
            groups.append("/".join(found.groups("")) or found[0])
        return np.array(groups, object)


def check_count(count: int, source: object) -> None:
    if count > MOST_ROWS:
        raise InputError(
            f"{source} is past the limit of {MOST_ROWS:,} images or slices. Use a part of it."
        )


def split_column(splits: Iterable[Split], sizes: Sequence[int]) -> Array:
    """For parts that follow one another."""
    return np.repeat(np.array([SPLITS.index(split) for split in splits], np.int8), sizes)


def part_names(prefixes: Sequence[str], sizes: Sequence[int]) -> Callable[[int], str]:
    """Names such as `train.parquet[7]`, for parts that follow one another."""
    starts = np.cumsum([0, *sizes])

    def name(item: int) -> str:
        part = int(starts.searchsorted(item, "right")) - 1
        return f"{prefixes[part]}[{item - starts[part]}]"

    return name
