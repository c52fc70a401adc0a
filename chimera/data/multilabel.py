"""Several labels for each image: tell them from one class, and turn them into flags."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from chimera.data.checks import spelt_twice
from chimera.data.labels import are_flags, as_classes
from chimera.data.listing import Listing
from chimera.data.names import some
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.targets.labels import SEPARATOR

Column = Sequence[str]
_MOST_LABELS = 2000
_QUOTED = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^,]+))\s*(?:,|$)""")


def hold_several(columns: Sequence[Column], names: Sequence[str], typed: bool) -> bool:
    """Whether these cells can only be several labels. With `typed`, brackets mark a list.

    `a|b` in a column with no empty cell could also be a class, as it was in the first release.
    """
    if columns[1:]:
        if not all_flags(columns):
            return False
        flags = _flags(columns)
        return bool(((np.nansum(flags, 1) > 1) | (flags.sum(1) == 0)).any())
    if typed and any(map(_is_list, columns[0])):
        return True
    joined = any(SEPARATOR in cell for cell in columns[0])
    return joined and names[0].strip().lower() == "labels" and "" in columns[0]


def all_flags(columns: Sequence[Column]) -> bool:
    filled = [set(column) - {""} for column in columns]
    return all(filled) and are_flags(list(map(list, filled)))


def mostly_flags(column: Column) -> bool:
    """Such a column is a label's, so its -1 or `n/a` is refused and the label is not lost."""
    counts = Counter(cell.removeprefix("-") for cell in column if cell)
    return 2 * sum(n for cell, n in counts.items() if are_flags([[cell]])) > counts.total()


def from_cells(columns: Sequence[Column], names: Sequence[str]) -> Array:
    """A listing's labels: rows x columns flags, or rows x 1 names that bars separate."""
    if columns[1:]:
        for name, column in zip(names, columns, strict=True):
            if odd := [cell for cell in set(column) - {""} if not are_flags([[cell]])]:
                raise InputError(
                    f"The column {name!r} holds {min(odd)!r}. Each label's column takes 1, 0, or "
                    "an empty cell where it is unknown. If it is no label, name those that are "
                    "with --label-column."
                )
        return _flags(columns)
    lists = [_items(cell) if _is_list(cell) else [cell] for cell in columns[0]]
    if len(set(map(len, lists))) == 1 and lists[0][1:] and all_flags(lists):
        return _flags(lists).T
    return np.array([[SEPARATOR.join(items)] for items in lists], object).reshape(-1, 1)


def _is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def _items(cell: str) -> list[str]:
    """Of a list as JSON or Python writes it."""
    found = ("".join(groups) for groups in _QUOTED.findall(cell[1:-1]))
    return [re.sub(r"\\(.)", r"\1", item) for item in found]


def _flags(columns: Sequence[Column]) -> Array:
    values = [[cell[0] in "1tT" if cell else np.nan for cell in column] for column in columns]
    return np.array(values, np.float32).T


def is_multilabel(listing: Listing) -> bool:
    """Floats stay numbers, and one-hot rows are more likely classes."""
    labels = np.asarray(listing.labels).reshape(listing.count, -1)
    flags = labels.dtype.kind in "biu" and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all()
    return listing.multilabel or bool(flags and (labels.sum(1) != 1).any())


def as_flags(listing: Listing) -> tuple[tuple[str, ...], Array]:
    """The labels' names, and items x labels of 1, 0, or NaN for unknown."""
    labels = np.asarray(listing.labels).reshape(listing.count, -1)
    if labels.shape[1] == 1:
        return _from_names(*as_classes(labels, listing.classes))
    if labels.dtype.kind not in "buif" or not np.isin(np.nan_to_num(labels), (0, 1)).all():
        raise InputError("Several labels must each be 1, 0, or NaN where one is unknown.")
    named = len(listing.targets) == labels.shape[1]
    names = listing.targets if named else tuple(map(str, range(labels.shape[1])))
    if joined := [name for name in names if SEPARATOR in name]:
        raise InputError(f"The label {joined[0]!r} holds a bar, which separates labels. Rename it.")
    return names, labels.astype(np.float32)


def _from_names(cells: tuple[str, ...], positions: Array) -> tuple[tuple[str, ...], Array]:
    sets = [set(filter(None, map(str.strip, cell.split(SEPARATOR)))) for cell in cells]
    if not (found := set[str]().union(*sets)):
        raise InputError("No image has a label. Fill them in.")
    if len(found) > _MOST_LABELS:
        raise InputError(
            f"{len(found):,} labels, such as {some(sorted(found), 3)}, are past the limit of "
            f"{_MOST_LABELS:,}. Separate an image's labels with {SEPARATOR}."
        )
    names = as_classes(np.array(sorted(found), object), ())[0]
    return names, np.array([[name in own for name in names] for own in sets], np.float32)[positions]


def rarest(flags: Array) -> Array:
    """Each row's stratum: its rarest label, or one more for a row that has none."""
    counts = np.where(flags == 1, np.nansum(flags, 0), np.inf)
    return np.where((flags == 1).any(1), counts.argmin(1), flags.shape[1])


def unknown_note(flags: Array) -> list[str]:
    share = np.isnan(flags).mean()
    note = (
        f"{share:.1%} of the labels are blank, and count as unknown. Where one is absent, write 0."
    )
    return [note] * bool(share)


def check_labels(names: tuple[str, ...], train: Array, val: Array) -> list[str]:
    """Notes on labels that cannot be learnt or checked, or that look like several."""
    if not (varied := (train == 1).any(0) & (train == 0).any(0)).any():
        problem = "No label is both present and absent in training, so none can be learnt."
        raise InputError(" ".join((problem, *unknown_note(train))))
    parts = [re.split(r"\s*[;,]\s*|\s+", name) for name in names]
    kinds = {
        "are not both present and absent in training, so they cannot be learnt": ~varied,
        "are on no validation image, so nothing checks them": varied & ~(val == 1).any(0),
        f"join other labels' names. Separate an image's labels with {SEPARATOR}": [
            bool(own[1:]) and not set(names).isdisjoint(own) for own in parts
        ],
    }
    notes = [*spelt_twice(names, "labels"), *unknown_note(np.concatenate([train, val]))]
    return notes + [
        f"The labels {some([repr(names[at]) for at in np.flatnonzero(found)])} {text}."
        for text, found in kinds.items()
        if np.any(found)
    ]
