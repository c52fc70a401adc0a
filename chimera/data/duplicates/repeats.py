"""Keep one row for each file, so that no file is drawn into two splits."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.errors import InputError
from chimera.runtime.targets.labels import SEPARATOR


def without_repeats(listing: Listing, skip_bad: bool) -> Listing:
    """Rows that agree become one in each of the data's own splits. Others are refused."""
    if not listing.loose or len(set(listing.files)) == listing.count:
        return listing
    assert listing.labels is not None and listing.splits is not None
    listing = _united(listing) if listing.multilabel else listing
    files, labels = listing.files, list(map(str, np.asarray(listing.labels).tolist()))
    seen = dict(zip(files, labels, strict=True))
    torn = {file for file, label in zip(files, labels, strict=True) if label != seen[file]}
    if torn:
        problem = printable(f"{len(torn):,} files, such as {min(torn)}, are in several rows")
        if not skip_bad:
            raise InputError(
                f"{problem} with different labels. If each row adds a label to its file, give "
                "--task multilabel. Otherwise give each file one row, or leave these files out "
                "with --skip-bad."
            )
        listing = listing.noting(f"{problem} with different labels, and are left out.")
    firsts: dict[tuple[str, int], int] = {}
    for row, key in enumerate(zip(files, np.asarray(listing.splits).tolist(), strict=True)):
        firsts.setdefault(key, row)
    keep = np.zeros(listing.count, bool)
    keep[[row for (file, _), row in firsts.items() if file not in torn]] = True
    if repeats := sum(file not in torn for file in files) - keep.sum():
        fate = "and label of another, and are left out"
        fate = "of another, and add their labels to it" if listing.multilabel else fate
        listing = listing.noting(
            f"{repeats:,} rows repeat the file {fate}. Images are read whole, and any boxes are "
            "not used."
        )
    return listing.only(keep)


def _united(listing: Listing) -> Listing:
    """Each row of a file gets the labels of all."""
    labels, rows = np.array(listing.labels), defaultdict[str, list[int]](list)
    for row, file in enumerate(listing.files):
        rows[file].append(row)
    for same_file in rows.values():
        if labels.dtype.kind == "O":
            labels[same_file] = SEPARATOR.join(dict.fromkeys(labels[same_file, 0]))
        else:
            labels[same_file] = np.fmax.reduce(labels[same_file])
    return replace(listing, labels=labels)
