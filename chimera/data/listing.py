"""What a reader finds, before any image is decoded."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS, Split
from chimera.data.names import printable, subject_key
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.limits import Decoded

MOST_ROWS = 2_000_000
RELABELLED, ADDED = 1, 2  # what a file of corrections did to an item


@dataclass(frozen=True)
class Listing:
    """Items, each an image or a volume, and what the data says about each.

    Floating-point labels are targets and others are classes. Integers index `classes`, if given.
    """

    count: int
    name: Callable[[int], str]
    contents: Callable[[], Iterable[Any]]  # the items in order, still encoded
    decode: Callable[[Any, int], Decoded | Array]  # one of those, by a reading version
    labels: Array | None = None
    splits: Array | None = None  # positions in SPLITS
    groups: Array | None = None
    changes: Array | None = None  # 0, RELABELLED or ADDED
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # the target columns' names
    root: Path = Path()
    files: Sequence[str] = ()  # those that hold the pixels, relative to `root`
    tables: tuple[str, ...] = ()  # those of a folder that were read
    loose: bool = False  # each item is one of `files`
    multilabel: bool = False  # the labels are flags, or names that bars separate
    normal: tuple[str, ...] | None = None  # the good classes, if the labels flag anomalies
    marked: bool = False  # the labels are regions, and a content is the image's and a `Marker`
    canvas: tuple[float, int, int] | None = None  # for those: the zoom, the height and the width
    dims: int = 2  # with 3, an item is one row, whatever its slices
    file_of: Callable[[Any], tuple[int, bytes]] = lambda content: (0, b"")  # its size and format
    uniform: bool = False  # all items have one shape and type
    scanner: dict[str, Any] | None = None  # the description of simulated CT data
    chosen: bytes = b""  # tells apart choices of items from the same files
    understood: str = ""  # the layout, in one line
    notes: tuple[str, ...] = ()  # what was left out
    doubt: str = ""  # another way to read the labels, which stops a job unless --task is given
    too_few_subjects: str = ""  # why it cannot be split, which stops a job
    options: frozenset[str] = frozenset()  # the fields of `Reading` that the reader applied
    subjects: Mapping[str, Array] = field(default_factory=dict)  # columns that may be groups
    unused: tuple[str, ...] = ()  # the names of the columns that were not read

    def noting(self, *notes: str) -> "Listing":
        return replace(self, notes=(*self.notes, *notes))

    def applying(self, *options: str) -> "Listing":
        return replace(self, options=self.options.union(options))

    def only(self, keep: Array) -> "Listing":
        """The items at which `keep` is true."""
        items = np.flatnonzero(keep)
        labels, splits, groups, changes = (
            None if column is None else column[items]
            for column in (self.labels, self.splits, self.groups, self.changes)
        )
        return replace(
            self,
            count=len(items),
            name=lambda item: self.name(int(items[item])),
            contents=lambda: itertools.compress(self.contents(), keep),
            labels=labels,
            splits=splits,
            groups=groups,
            changes=changes,
            subjects={name: column[items] for name, column in self.subjects.items()},
            files=list(itertools.compress(self.files, keep)) if self.loose else self.files,
            chosen=b"" if self.loose else self.chosen + np.packbits(keep).tobytes(),
        )

    def groups_by(self, pattern: str | None) -> Array | None:
        """Find each item's group in its path, or with no pattern take the data's own."""
        if not pattern:
            return self.groups
        if not self.loose:
            raise InputError("--group-by reads file paths, and this data has none. Add groups.")
        groups = captured(pattern, self.files)
        if None in groups:
            file = printable(self.files[groups.index(None)])
            raise InputError(f"--group-by '{pattern}' does not match {file}. It must match all.")
        return spelt_alike(np.array(groups, object))


def joined(parts: Sequence[Listing]) -> Listing:
    """The items of all, with no labels, splits or groups. In all else it is like the first."""
    first, counts = parts[0], [part.count for part in parts]
    if len(parts) == 1:
        return first
    starts, loose = np.cumsum([0, *counts]), all(part.loose for part in parts)
    files = [*first.files]
    for part in parts[1:]:
        files += (str((part.root / file).absolute()) for file in part.files)

    def name(item: int) -> str:
        at = int(starts.searchsorted(item, "right")) - 1
        return parts[at].name(int(item - starts[at]))

    return replace(
        first,
        count=sum(counts),
        name=name,
        contents=lambda: ((part, content) for part in parts for content in part.contents()),
        decode=lambda pair, version: pair[0].decode(pair[1], version),
        file_of=lambda pair: pair[0].file_of(pair[1]),
        labels=None,
        splits=None,
        groups=None,
        subjects={},
        files=files,
        loose=loose,
        uniform=False,
        chosen=b"" if loose else repr([(part.count, part.chosen) for part in parts]).encode(),
    )


def spelt_alike(groups: Array) -> Array:
    """Give each group the most common spelling of its name."""
    if groups.dtype.kind not in "OU":
        return groups
    names = Counter(groups.tolist())
    usual = {subject_key(name): name for name, _ in reversed(names.most_common())}
    respelt = {name: usual[subject_key(name)] for name in names}
    return np.array([respelt[name] for name in groups.tolist()], groups.dtype)


def captured(pattern: str, texts: Iterable[str]) -> list[str | None]:
    """Find in each text what the pattern's parentheses capture, or else its first match."""
    matches = map(re.compile(pattern).search, texts)
    return [match and ("/".join(match.groups("")) or match[0]) for match in matches]


def check_count(count: int, source: object) -> None:
    if count > MOST_ROWS:
        raise InputError(
            f"{source} is past the limit of {MOST_ROWS:,} images or slices. Use a part of it."
        )


def split_column(splits: Iterable[Split], sizes: Sequence[int] | int = 1) -> Array:
    """Give each row its split, for parts that follow one another."""
    return np.repeat(np.array([SPLITS.index(split) for split in splits], np.int8), sizes)


def part_names(prefixes: Sequence[str], sizes: Sequence[int]) -> Callable[[int], str]:
    """Names such as `train.parquet[7]`, for parts that follow one another."""
    starts = np.cumsum([0, *sizes])

    def name(item: int) -> str:
        part = int(starts.searchsorted(item, "right")) - 1
        return printable(f"{prefixes[part]}[{item - starts[part]}]")

    return name
