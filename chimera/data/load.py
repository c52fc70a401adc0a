"""Turn `--data` into decoded rows."""

import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chimera.data.cache import decoded
from chimera.data.dataset import SPLITS
from chimera.data.decoding import Index
from chimera.data.layouts import list_path
from chimera.data.listing import Listing
from chimera.data.names import expanded, printable, some, split_of
from chimera.data.options import Reading
from chimera.data.problems import report
from chimera.data.readers.named import NAMED
from chimera.data.repeats import without_repeats
from chimera.data.twins import find_twins
from chimera.data.units import check_units
from chimera.errors import InputError
from chimera.runtime.images import Array


@dataclass(frozen=True)
class Source:
    """A listing with its pixels, not yet split."""

    listing: Listing
    images: Array
    index: Index

    @property
    def skipped(self) -> list[str]:
        problems = self.index.problems.items()
        return [f"{self.listing.name(item)}: {printable(why)}" for item, why in problems]

    @cached_property
    def identities(self) -> Array:
        """Of the readable items. Each further copy of an image has the next number."""
        found = self.index.identities[self.index.sizes > 0]
        order = found.argsort(kind="stable")
        found[order] += (np.arange(len(found)) - found[order].searchsorted(found[order])).astype(
            "u8"
        )
        return found

    @cached_property
    def twins(self) -> Array | None:
        """Each readable item's group of twins, if any item has a twin."""
        twins = find_twins(self.images, self.index.hashes[self.index.sizes > 0])
        return twins if twins.max() + 1 < len(twins) else None


def list_data(data: str, reading: Reading, known: tuple[str, ...] = ()) -> Listing:
    """The labelled items of a named data set or a path. `known` are a model's classes."""
    if data in NAMED:
        listing = NAMED[data]()
    elif os.path.exists(path := expanded(data)):  # noqa: PTH110 - unlike pathlib, it takes any text
        listing = list_path(path, reading, True, known)
    else:
        place = printable(os.path.abspath(path))  # noqa: PTH100
        raise InputError(f"No data at {place}. Give a path, or one of {', '.join(NAMED)}.")
    if listing.count:
        listing = without_repeats(_without_unlabelled(listing), reading.skip_bad)
        listing = listing.noting(*([] if known else _ignored_splits(listing)))
    if not listing.count:
        raise InputError(" ".join((f"{printable(data)} has no images.", *listing.notes)))
    if reading.partition > 1 and not listing.scanner:
        raise InputError("Only `ct simulate` makes partitions. For other data, use --split-seed.")
    if reading.label_by and (listing.targets or not listing.loose):
        raise InputError("--label-by is for a folder of images, and this data has its own labels.")
    return listing


def _without_unlabelled(listing: Listing) -> Listing:
    """-1 is no label where the classes have names, or if it fills the test split and no other."""
    assert listing.labels is not None and listing.splits is not None
    test = listing.splits == SPLITS.index("test")
    if not listing.classes and not test.any():
        return listing
    labels = listing.labels.reshape(listing.count, -1)
    none = (labels == ("-1" if labels.dtype.kind in "OU" else -1)).all(1)
    if not none.any() or not (listing.classes or np.array_equal(none, test)):
        return listing
    note = f"{none.sum():,} rows have the label -1, and are left out as unlabelled."
    return listing.only(~none).noting(note)


def _ignored_splits(listing: Listing) -> list[str]:
    assert listing.splits is not None
    if not listing.loose or listing.splits.any():
        return []
    folders = {file.rpartition("/")[0] for file in listing.files}
    names = sorted(filter(split_of, {part for folder in folders for part in folder.split("/")}))
    if len(splits := set(map(split_of, names))) < 2 or "train" not in splits:
        return []
    return [
        f"The folders {some(names)} are not used as splits, so new ones are drawn. To keep them, "
        "leave out the images that are in none with --exclude GLOB, or give a table with a "
        "column 'split'."
    ]


def decode_all(listing: Listing, reading: Reading, data: str = "") -> Source:
    listing = replace(listing, dims=reading.dims or listing.dims)
    if listing.scanner and listing.dims == 3:
        raise InputError("Simulated CT data holds separate windows of slices. Leave out --dims 3.")
    images, index = decoded(listing, data, reading)
    if index.sizes.max() > 1 and not (reading.dims or listing.scanner):
        listing = listing.noting(
            "Volumes are learnt slice by slice. If the label depends on a shape in 3-D, give "
            "--dims 3."
        )
    source = Source(listing, images, index)
    report(source.skipped, reading.skip_bad)
    check_units(images, index, listing)
    if len(stated := [depth for depth in index.depths if depth.endswith("-bit")]) > 1:
        note = f"The {' and '.join(stated)} files are scaled to one range, by their depths."
        source = replace(source, listing=listing.noting(note))
    return source


def read(data: str, reading: Reading | None = None) -> Source:
    reading = reading or Reading()
    return decode_all(list_data(data, reading), reading, data)
