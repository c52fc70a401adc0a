"""Turn `--data` into decoded rows."""

import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chimera.data.anomalies import as_anomalies, trains_on_good_alone
from chimera.data.corrections import corrected
from chimera.data.dataset import SPLITS
from chimera.data.decoding.cache import decoded
from chimera.data.decoding.decode import Index
from chimera.data.decoding.problems import report
from chimera.data.decoding.units import check_units
from chimera.data.decoding.unpadded import without_padding
from chimera.data.duplicates.repeats import without_repeats
from chimera.data.duplicates.twins import find_twins
from chimera.data.listing import Listing, spelt_alike
from chimera.data.multilabel import with_bars
from chimera.data.names import expanded, printable, quoted, some, split_of
from chimera.data.options import NONE, Reading
from chimera.data.readers.layouts import list_path
from chimera.data.readers.named import NAMED
from chimera.data.readers.spellings import with_one_spelling
from chimera.data.regions.masks import Masks, with_masks
from chimera.data.splits.subjects import with_subjects
from chimera.errors import InputError
from chimera.runtime.images import Array


@dataclass(frozen=True)
class Source:
    """A listing with its pixels, not yet split."""

    listing: Listing
    images: Array
    index: Index
    masks: Masks | None = None

    @property
    def skipped(self) -> list[str]:
        problems = self.index.problems.items()
        return [f"{self.listing.name(item)}: {printable(why)}" for item, why in problems]

    @cached_property
    def identities(self) -> Array:
        """A hash for each readable item. Each further copy of an image has the next number."""
        hashes = self.index.identities[self.index.sizes > 0]
        order = hashes.argsort(kind="stable")
        hashes[order] += (
            np.arange(len(hashes)) - hashes[order].searchsorted(hashes[order])
        ).astype("u8")
        return hashes

    @cached_property
    def twins(self) -> Array | None:
        """Each readable item's group of twins, if any item has a twin."""
        readable = self.index.sizes > 0
        images = without_padding(self.images, self.index.traits[readable])
        twins = find_twins(images, self.index.hashes[readable])
        return twins if twins.max() + 1 < len(twins) else None


def list_data(data: str, reading: Reading, known: tuple[str, ...] = ()) -> Listing:
    """The labelled items of a named data set or a path. `known` are a model's classes."""
    if reading.label_column and reading.target_column:
        raise InputError("Give --label-column or --target-column, and not both.")
    if data in NAMED:
        listing = NAMED[data]()
    elif os.path.exists(path := expanded(data)):  # noqa: PTH110 - unlike pathlib, it takes any text
        listing = list_path(path, reading, True, known)
    else:
        place = printable(os.path.abspath(path))  # noqa: PTH100
        raise InputError(f"No data at {place}. Give a path, or one of {', '.join(NAMED)}.")
    if listing.marked:
        listing = without_repeats(listing, reading.skip_bad).applying("ignore_value")
    elif reading.task == "segmentation":
        raise InputError(f"{data} has no masks. Leave out --task segmentation.")
    elif listing.count and listing.labels is not None:
        listing = _with_clean_labels(listing, reading, known)
    if listing.count and (
        reading.task == "anomaly" or (not reading.task and trains_on_good_alone(listing))
    ):
        listing = as_anomalies(listing, reading.normal or (), known)
    if not listing.count:
        raise InputError(" ".join((f"{printable(data)} has no images.", *listing.notes)))
    if reading.partition > 1 and not listing.scanner:
        raise InputError("Only `ct simulate` makes partitions. For other data, use --split-seed.")
    if reading.split_column == NONE:
        listing = replace(listing, splits=np.zeros(listing.count, np.int8))
        listing = listing.applying("split_column").noting("The data's own splits are not used.")
    listing = with_subjects(listing, reading)
    if reading.corrections:
        listing = corrected(listing, reading)
        if listing.groups is not None:
            listing = replace(listing, groups=spelt_alike(listing.groups))
    reading.check_applied(listing.options, printable(data))
    if listing.unused:
        return listing.noting(f"These columns are not used: {quoted(listing.unused, 20)}.")
    return listing


def _with_clean_labels(listing: Listing, reading: Reading, known: tuple[str, ...]) -> Listing:
    """One labelled row for each file, and one spelling for each label."""
    listing = _without_unlabelled(listing)
    if listing.multilabel:
        listing = with_bars(without_repeats(listing, reading.skip_bad))
        return with_one_spelling(listing, known)
    return without_repeats(with_one_spelling(listing, known), reading.skip_bad)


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


def _check_split_folders(listing: Listing) -> None:
    """Refuse to draw new splits across folders that are named after splits."""
    assert listing.labels is not None and listing.splits is not None
    if not listing.loose or listing.splits.any():
        return
    folders = {file.rpartition("/")[0] for file in listing.files}
    parts = {part for folder in folders for part in folder.split("/")}
    names = sorted(part for part in parts - set(listing.labels.ravel()) if split_of(part))
    if len(splits := set(map(split_of, names))) > 1 and "train" in splits:
        raise InputError(
            f"The folders {some(names)} look like splits, but do not divide all the images. To "
            "keep them, leave out the other images with --exclude GLOB, or give a table with a "
            f"column 'split'. To draw new splits, give --split-column {NONE}."
        )


def decode_all(listing: Listing, reading: Reading, data: str = "") -> Source:
    listing = replace(listing, dims=reading.dims or listing.dims)
    if listing.scanner and listing.dims == 3:
        raise InputError("Simulated CT data holds separate windows of slices. Leave out --dims 3.")
    masks = None
    if listing.marked:
        if listing.dims == 3:
            raise InputError("Masks are for 2-D images. Leave out --dims 3.")
        listing, masks = with_masks(listing, reading)
    images, index = decoded(listing, data, reading)
    if listing.normal is not None and (listing.dims == 3 or index.sizes.max() > 1):
        raise InputError("Anomalies are found in 2-D images, and this data has volumes.")
    if index.sizes.max() > 1 and not (reading.dims or listing.scanner):
        listing = listing.noting(
            "Volumes are learnt slice by slice. If the label depends on a shape in 3-D, give "
            "--dims 3."
        )
    source = Source(listing, images, index, masks and masks.only(index.sizes > 0))
    report(source.skipped, reading.skip_bad)
    check_units(images, index, listing)
    if len(stated := [depth for depth in index.depths if depth.endswith("-bit")]) > 1:
        note = f"The {' and '.join(stated)} files are scaled to one range, by their depths."
        source = replace(source, listing=listing.noting(note))
    return source


def read(data: str, reading: Reading | None = None) -> Source:
    """List and decode data to train on. Data that can be read in two ways is refused."""
    reading = reading or Reading()
    if reading.group_by and reading.group_column not in (None, NONE):
        raise InputError("Give --group-by or --group-column, and not both.")
    listing = list_data(data, reading)
    if listing.doubt and not reading.task:
        raise InputError(
            f"{listing.doubt} If the folders are the classes, give --task classification."
        )
    if listing.too_few_subjects:
        raise InputError(listing.too_few_subjects)
    if not reading.split_column:
        _check_split_folders(listing)
    return decode_all(listing, reading, data)
