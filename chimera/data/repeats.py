"""Keep one row for each file, so that no file is drawn into two splits."""

import numpy as np

from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.errors import InputError


def without_repeats(listing: Listing, skip_bad: bool) -> Listing:
    """Rows that agree become one in each of the data's own splits. Others are refused."""
    if not listing.loose or len(set(listing.files)) == listing.count:
        return listing
    assert listing.labels is not None and listing.splits is not None
    files, labels = listing.files, listing.labels.reshape(listing.count, -1).tolist()
    seen = dict(zip(files, labels, strict=True))
    torn = {file for file, label in zip(files, labels, strict=True) if label != seen[file]}
    if torn:
        found = printable(f"{len(torn):,} files, such as {min(torn)}, are in several rows")
        if not skip_bad:
            raise InputError(
                f"{found} with different labels. A row for each box or label is for detection or "
                "a multi-label task, which are not supported. Give each file one row, or leave "
                "these files out with --skip-bad."
            )
        listing = listing.noting(f"{found} with different labels, and are left out.")
    firsts: dict[tuple[str, int], int] = {}
    for row, key in enumerate(zip(files, np.asarray(listing.splits).tolist(), strict=True)):
        firsts.setdefault(key, row)
    keep = np.zeros(listing.count, bool)
    keep[[row for (file, _), row in firsts.items() if file not in torn]] = True
    if repeats := sum(file not in torn for file in files) - keep.sum():
        listing = listing.noting(
            f"{repeats:,} rows repeat the file and label of another, and are left out. Images are "
            "read whole, and any boxes are not used."
        )
    return listing.only(keep)
