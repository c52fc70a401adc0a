"""Several labels for each image: tell them from one class, and turn them into flags."""

import ast
import itertools
import json
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from chimera.data.labels import are_flags, as_classes, is_flag_array, is_one_hot
from chimera.data.listing import Listing
from chimera.data.names import cell_text, quoted, some
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.targets.labels import SEPARATOR

Column = Sequence[str]
_MOST_LABELS = 2000
_MARKS = {";": "semicolons", ",": "commas", " ": "spaces"}  # that may stand for a bar


def items_of(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy writes it, or of Label Studio's `choices`."""
    if not cell.startswith(("[", "{")):
        return None
    value = None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        try:
            value = json.loads(cell)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # of a stray backslash
                value = ast.literal_eval(re.sub(r"'\s+'", "', '", cell))
    if isinstance(value, dict):
        value = value.get("choices")
    return list(map(cell_text, value)) if isinstance(value, list) else None


def hold_several(columns: Sequence[Column], names: Sequence[str]) -> bool:
    """Whether these cells can only be several labels for each image."""
    if columns[1:]:
        if not all_flags(columns):
            return False
        flags = _flags(columns)
        return bool(((np.nansum(flags, 1) > 1) | (flags.sum(1) == 0)).any())
    cells = set(columns[0])
    if any(len(items) != 1 for items in map(items_of, cells) if items is not None):
        return not are_intervals(cells)
    if barred := [_parts(cell, SEPARATOR) for cell in cells if SEPARATOR in cell]:
        plural = names[0].strip().lower() in ("labels", "tags")
        return plural or any(not cells.isdisjoint(filter(None, parts)) for parts in barred)
    words = {cell for cell in cells if re.search(r"[^\W\d]", cell)}  # `1,5` may be a number
    return bool(joining(words, ";") or joining(words, ","))


def are_intervals(cells: Collection[str]) -> bool:
    """Whether the cells are intervals such as `[0, 10]` and `[10, 20]`, which may be classes."""
    pairs = all(re.fullmatch(r"\[-?[\d.]+, ?-?[\d.]+\]", cell) for cell in cells)
    return pairs and not all_flags([items_of(cell) or () for cell in cells])


def _parts(cell: str, mark: str) -> list[str]:
    return [part.strip() for part in cell.split(mark) if part.strip()]


def joining(cells: Collection[str], mark: str) -> list[str]:
    """The cells that are other cells with this mark between them."""
    parts = {cell: _parts(cell, mark) for cell in cells}
    return sorted(
        c
        for c, split_up in parts.items()
        if split_up[1:] and all(part in parts for part in split_up)
    )


def all_flags(columns: Sequence[Column]) -> bool:
    filled = [set(column) - {""} for column in columns]
    return all(filled) and are_flags(list(map(list, filled)))


def mostly_flags(column: Column) -> bool:
    """Whether a column is mostly 0 and 1. It is then a label's, so its -1 or `n/a` is refused and
    the label is not lost.
    """
    counts = Counter(cell.removeprefix("-") for cell in column if cell)
    return 2 * sum(n for cell, n in counts.items() if are_flags([[cell]])) > counts.total()


def check_flags(columns: Sequence[Column], names: Sequence[str]) -> None:
    for name, column in zip(names, columns, strict=True):
        if odd := [cell for cell in set(column) - {""} if not are_flags([[cell]])]:
            raise InputError(
                f"The column {name!r} holds {min(odd)!r}. Each label's column takes 1, 0, or "
                "an empty cell where it is unknown. If it is no label, name those that are "
                "with --label-column."
            )


def from_cells(columns: Sequence[Column], names: Sequence[str]) -> Array:
    """A listing's labels: rows x columns flags, or rows x 1 names that bars separate."""
    if columns[1:]:
        check_flags(columns, names)
        return _flags(columns)
    parsed = {cell: _listed(cell) for cell in set(columns[0])}
    lists = [parsed[cell] for cell in columns[0]]
    if len(set(map(len, lists))) == 1 and lists[0][1:] and all_flags(lists):
        return _flags(lists).T
    return np.array([[SEPARATOR.join(items)] for items in lists], object).reshape(-1, 1)


def _listed(cell: str) -> list[str]:
    if (items := items_of(cell)) is not None:
        return items
    if cell.startswith("[") and cell.endswith("]"):  # a list with no quotes
        return _parts(cell[1:-1], ",")
    return [cell]


def with_bars(listing: Listing) -> Listing:
    """Put bars between an image's labels where semicolons, commas or spaces separate them."""
    labels = listing.labels
    if labels is None or labels.dtype.kind != "O" or labels.size != listing.count:
        return listing
    cells = set(labels.ravel()) - {""}
    if any(SEPARATOR in cell for cell in cells):
        return listing
    for mark, marks in _MARKS.items():
        parts = {cell: _parts(cell, mark) for cell in cells}
        if mark == " ":
            parts = _with_phrases(parts)
        uses = Counter(part for cell_parts in parts.values() for part in set(cell_parts))
        recur = max(uses.values(), default=0) > 1 and any(
            cell_parts[1:] for cell_parts in parts.values()
        )
        if recur and (mark != " " or joining(cells, mark) or len(uses) < len(cells)):
            barred = [[SEPARATOR.join(parts.get(cell, ()))] for cell in labels.ravel()]
            understood = f"{listing.understood[:-1]}, with {marks} between an image's labels."
            return replace(listing, labels=np.array(barred, object), understood=understood)
    return listing


def _with_phrases(words: dict[str, list[str]]) -> dict[str, list[str]]:
    """Words that never come apart, such as `leaf spot`, are one label."""
    after, before = defaultdict(set), defaultdict(set)
    for cell_words in words.values():
        for first, second in itertools.pairwise(["", *cell_words, ""]):
            after[first].add(second)
            before[second].add(first)
    phrases: dict[str, list[str]] = {cell: cell_words[:1] for cell, cell_words in words.items()}
    for cell, cell_words in words.items():
        for first, second in itertools.pairwise(cell_words):
            if after[first] == {second} and before[second] == {first}:
                phrases[cell][-1] += f" {second}"
            else:
                phrases[cell].append(second)
    return phrases


def _flags(columns: Sequence[Column]) -> Array:
    values = [[cell[0] in "1tT" if cell else np.nan for cell in column] for column in columns]
    return np.array(values, np.float32).T


def is_multilabel(listing: Listing) -> bool:
    """One-hot rows are classes, and any other rows of 0 and 1 are several labels."""
    labels = np.asarray(listing.labels).reshape(listing.count, -1)
    flags = labels.shape[1] > 1 and is_flag_array(labels)
    return listing.multilabel or (flags and not is_one_hot(labels))


def as_flags(listing: Listing) -> tuple[tuple[str, ...], Array]:
    """The labels' names, and items x labels of 1, 0, or NaN for unknown."""
    labels = np.asarray(listing.labels).reshape(listing.count, -1)
    if labels.shape[1] == 1:
        return _from_names(*as_classes(labels, listing.classes))
    if not is_flag_array(labels):
        raise InputError("Several labels must each be 1, 0, or NaN where one is unknown.")
    named = len(listing.targets) == labels.shape[1]
    names = listing.targets if named else tuple(map(str, range(labels.shape[1])))
    if joined := [name for name in names if SEPARATOR in name]:
        raise InputError(f"The label {joined[0]!r} holds a bar, which separates labels. Rename it.")
    return names, labels.astype(np.float32)


def _from_names(cells: tuple[str, ...], positions: Array) -> tuple[tuple[str, ...], Array]:
    sets = [set(filter(None, map(str.strip, cell.split(SEPARATOR)))) for cell in cells]
    if not (labels := set[str]().union(*sets)):
        raise InputError("No image has a label. Fill them in.")
    if len(labels) > _MOST_LABELS:
        raise InputError(
            f"{len(labels):,} labels, such as {some(sorted(labels), 3)}, are past the limit of "
            f"{_MOST_LABELS:,}. Separate an image's labels with {SEPARATOR}."
        )
    names = as_classes(np.array(sorted(labels), object), ())[0]
    return names, np.array([[name in own for name in names] for own in sets], np.float32)[positions]


def rarest(flags: Array) -> Array:
    """Each row's stratum: its rarest label, or one more for a row that has none."""
    counts = np.where(flags == 1, np.nansum(flags, 0), np.inf)
    return np.where((flags == 1).any(1), counts.argmin(1), flags.shape[1])


def unknown_note(flags: Array) -> list[str]:
    share = np.isnan(flags).mean()
    return [f"{share:.1%} of the labels are blank, and count as unknown."] if share else []


def check_labels(names: tuple[str, ...], train: Array, val: Array) -> list[str]:
    """Notes on labels that cannot be learnt or checked."""
    if not (varied := (train == 1).any(0) & (train == 0).any(0)).any():
        problem = "No label is both present and absent in training, so none can be learnt."
        raise InputError(" ".join((problem, *unknown_note(train))))
    kinds = {
        "are not both present and absent in training, so they cannot be learnt": ~varied,
        "are on no validation image, so nothing checks them": varied & ~(val == 1).any(0),
    }
    return unknown_note(np.concatenate([train, val])) + [
        f"The labels {quoted(names[at] for at in np.flatnonzero(which))} {text}."
        for text, which in kinds.items()
        if which.any()
    ]
