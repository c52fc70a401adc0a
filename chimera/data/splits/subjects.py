"""Take a column such as `lesion_id` as the groups, so that no subject is in two splits."""

from dataclasses import replace

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.listing import Listing, spelt_alike
from chimera.data.names import CLASS_WORDS, words
from chimera.data.options import NONE, Reading, Splitting
from chimera.data.splits.drawing import draw_splits
from chimera.data.splits.grouping import divides
from chimera.errors import InputError
from chimera.runtime.images import Array

FOLDERS = "/"  # in place of a column's name, for folders such as `patient1`
# Widest first, since a patient has several studies, and a study several slides.
_SUBJECTS = (
    *("group", "patient", "subject", "participant", "person", "individual", "donor", "animal"),
    *("case", "study", "exam", "accession", "visit", "specimen", "biopsy", "lesion", "slide"),
    *("wsi", "series", "scan", "video"),
)
_IDS = {"id", "uid", "uuid", "identifier"}
_NUMBERINGS = _IDS | {"instance", "no", "nr", "num", "number", "code", "name", "barcode", "key"}
_NO_SUBJECTS = CLASS_WORDS | {"annotator", "labeler", "labeller", "rater", "reader", "fold"}
_FEWEST, _FEWEST_UNKNOWN = 3, 10  # groups: one for each split, or more for an id of unknown things


def _rank(name: str) -> int | None:
    """A column's place among the subjects. Ids of anything else, such as `plant_id`, come last."""
    if name == FOLDERS:
        return 0
    parts = list(words(name))
    for at, subject in enumerate(_SUBJECTS):
        if "".join(parts) in (subject, f"{subject}id", f"{subject}uid"):
            return at
        if subject in parts[:-1] and _NUMBERINGS.issuperset(parts[parts.index(subject) + 1 :]):
            return at
    if parts and parts[-1] in _IDS and _NO_SUBJECTS.isdisjoint(parts):
        return len(_SUBJECTS)
    return None


def may_be_subjects(name: str) -> bool:
    """True of `lesion_id`, `StudyInstanceUID` and `slide`, but not of `patient_age`."""
    return _rank(name) is not None


def filled(column: Array) -> Array:
    """Groups in which each item with a blank is alone."""
    names = [name or f"(row {row + 1})" for row, name in enumerate(column.tolist())]
    return np.array(names, object)


def with_subjects(listing: Listing, reading: Reading) -> Listing:
    """Group items by the widest subjects that can be split, unless they have groups."""
    if reading.group_column == NONE:
        if listing.groups is not None or listing.subjects:
            listing = listing.applying("group_column")
        return replace(listing, groups=None)
    if listing.groups is not None:
        return replace(listing, groups=spelt_alike(listing.groups))
    if reading.group_by:
        return listing
    too_few = ""
    for name in sorted(listing.subjects, key=lambda name: _rank(name) or 0):
        groups = spelt_alike(filled(listing.subjects[name]))
        numbers = np.unique(groups, return_inverse=True)[1]
        count, known = numbers.max() + 1, _rank(name) != len(_SUBJECTS)
        if count == listing.count:
            continue
        source = "their subjects' folders" if name == FOLDERS else f"the column {name!r}"
        if _can_split(listing, numbers, known):
            return replace(
                listing, groups=groups, unused=tuple(n for n in listing.unused if n != name)
            ).noting(
                f"The images are in {count:,} groups by {source}, and each group stays in one "
                f"split. If those are no subjects, give --group-column {NONE}."
            )
        if known and count > 1:
            too_few = too_few or (
                f"By {source} the images are of {count:,} subjects, too few to test on others "
                f"than it trains on. If those are no subjects, give --group-column {NONE}."
            )
    return replace(listing, too_few_subjects=too_few)


def _can_split(listing: Listing, groups: Array, known: bool) -> bool:
    """Whether each split can get whole groups of most classes. `known` ids are of subjects."""
    assert listing.labels is not None and listing.splits is not None
    labels, strata = listing.labels.reshape(listing.count, -1), np.zeros(listing.count, int)
    if labels.dtype.kind != "f" and not listing.multilabel:
        strata = np.unique(labels[:, 0], return_inverse=True)[1]
        if 2 * strata.max() > listing.count:  # they are measurements
            strata[:] = 0
    groups_of_class = np.bincount(np.unique([strata, groups], axis=1)[0])
    if np.median(groups_of_class[strata]) < _FEWEST:
        return False
    if not known and (divides(listing.splits, groups) or groups.max() + 1 < _FEWEST_UNKNOWN):
        return False
    given = {split: np.flatnonzero(listing.splits == at) for at, split in enumerate(SPLITS)}
    given = {split: items for split, items in given.items() if len(items)}
    if "train" not in given:  # such data is only scored
        return True
    try:
        return all(map(len, draw_splits(given, strata, groups, Splitting()).values()))
    except InputError:
        return False
