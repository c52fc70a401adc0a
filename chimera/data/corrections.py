"""Lay a file of corrections over the data's own labels. The user's files stay as they are."""

import difflib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.labels import as_classes, as_numbers, is_flag_array
from chimera.data.listing import ADDED, RELABELLED, Listing, joined
from chimera.data.multilabel import as_flags, is_multilabel
from chimera.data.names import expanded, means_good, quoted
from chimera.data.options import Reading
from chimera.data.readers.cells import parse_numbers
from chimera.data.readers.corrections import Correction, Names, absolute, read_corrections
from chimera.data.readers.files import list_files
from chimera.data.readers.spellings import respellings
from chimera.data.readers.unlabelled import list_inputs
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.targets.labels import SEPARATOR

_ALIKE = 0.75  # as a word is to itself with two of four letters swapped
_ROW = re.compile(r"(:\w+)?\[\d+\]$")  # of an array or a Parquet file


def corrected(listing: Listing, reading: Reading) -> Listing:
    """Of several rows for one image, the last counts."""
    assert reading.corrections
    rows = [row for file in reading.corrections for row in read_corrections(file)]
    starts = Path(), *(expanded(file).parent for file in reading.corrections), listing.root
    names, known, new = Names(listing, starts), dict[int, Correction](), dict[str, Correction]()
    for row in rows:
        if (item := names.find(row)) is not None:
            known[item] = row
        else:
            new[_located(row, starts)] = row
    count, new = listing.count, {name: row for name, row in new.items() if row.action != "exclude"}
    edits = {item: row for item, row in known.items() if row.action != "exclude"}
    edits = {item: row for item, row in edits.items() if row.label or row.action != "confirm"}
    if listing.marked and (
        rows := [*(r for r in edits.values() if r.action != "confirm"), *new.values()]
    ):
        raise InputError(f"{rows[0].place}: a mask cannot be typed. Masks take only exclude.")
    if not listing.marked:
        added = list(_listed(new, replace(reading, dims=reading.dims or listing.dims)))
        edits |= dict(enumerate((row for _, part in added for row in part), count))
        listing = _relabelled(listing, [part for part, _ in added], edits, reading)
    excluded = np.isin(
        np.arange(listing.count), [i for i, r in known.items() if r.action == "exclude"]
    )
    changes = np.zeros(listing.count) if listing.changes is None else listing.changes
    note = (
        f"Corrections: {np.sum(changes == RELABELLED):,} relabelled, {listing.count - count:,} "
        f"added and {excluded.sum():,} excluded."
    )
    if tested := np.sum(np.asarray(listing.splits)[excluded] == SPLITS.index("test")):
        note += f" {tested:,} of those excluded are test images, which can flatter the score."
    return listing.only(~excluded).noting(note) if excluded.any() else listing.noting(note)


def _located(row: Correction, starts: Sequence[Path]) -> str:
    """The whole name of an image that the data lacks."""
    for name in (absolute(row.input, start) for start in starts):
        if _holder(name):
            return name
    if row.action == "exclude":  # it is gone already
        return row.input
    raise InputError(
        f"{row.place}: {row.input} is not in the data, and is no file. Correct or delete the line."
    )


def _holder(name: str) -> str | None:
    """The file that is this image, or that holds it: an array, a Parquet file or an archive."""
    places = name, _ROW.sub("", name), *map(str, Path(name).parents)
    found = next(filter(os.path.exists, places))
    return found if found == name or Path(found).is_file() else None


def _listed(
    new: dict[str, Correction], reading: Reading
) -> Iterator[tuple[Listing, list[Correction]]]:
    """The images to add, in listings, each with its rows."""
    by_holder = defaultdict[str, list[str]](list)
    for name, row in new.items():
        if row.action in ("confirm", "relabel"):
            raise InputError(f"{row.place}: {row.input} is not in the data. Give the action add.")
        holder = str(_holder(name))
        by_holder["" if holder == name else holder].append(name)
    if files := by_holder.pop("", None):
        yield list_files(Path(), files), [new[file] for file in files]
    for holder, wanted in by_holder.items():
        for part in list_inputs([Path(holder)], Reading(dims=reading.dims), reading.dims == 3):
            names = np.array([absolute(part.name(item)) for item in range(part.count)], object)
            if (kept := np.isin(names, wanted)).any():
                yield part.only(kept), [new[name] for name in names[kept]]
                found = set(names[kept])
                wanted = [name for name in wanted if name not in found]
        if wanted:
            raise InputError(f"{new[wanted[0]].place}: {holder} has no {new[wanted[0]].input}.")


def _relabelled(
    own: Listing, added: list[Listing], edits: dict[int, Correction], reading: Reading
) -> Listing:
    """Items past the `own` are the `added` ones."""
    rows, items = list(edits.values()), np.array(list(edits), int)
    before, labels = _labels(own, rows, reading)
    listing = joined([before, *added]) if added else before
    values = np.asarray(before.labels).reshape(own.count, -1)
    values = np.concatenate(
        [values, np.zeros((listing.count - own.count, values.shape[1]), values.dtype)]
    )
    old, changes = values[items], np.zeros(listing.count, np.int8)
    values[items] = labels
    changes[items] = RELABELLED * (
        (old != values[items]) & ((old == old) | (labels == labels))
    ).any(1)
    changes[own.count :] = ADDED
    new = [edits[item] for item in range(own.count, listing.count)]
    groups = own.groups
    if groups is not None and new:
        names = [row.group or f"(added {number})" for number, row in enumerate(new)]
        groups = np.array([*map(str, groups), *names], object)
        if lone := sum(not row.group for row in new):
            listing = listing.noting(
                f"{lone:,} added images have no group, and count as new subjects. If one shows a "
                "known subject, name it in a column `group` of the corrections."
            )
    splits = np.append(np.asarray(own.splits), np.zeros(len(new), np.int8))
    return replace(listing, labels=values, splits=splits, groups=groups, changes=changes)


def _labels(listing: Listing, rows: list[Correction], reading: Reading) -> tuple[Listing, Array]:
    """The listing with labels that can take these rows', and the rows' labels in that form."""
    labels = np.asarray(listing.labels).reshape(listing.count, -1)
    if reading.task == "multilabel" or (not reading.task and is_multilabel(listing)):
        return _several(listing, rows)
    if blank := next((row for row in rows if not row.label), None):
        raise InputError(f"{blank.place} has no label. Fill it in, or give the action exclude.")
    if listing.normal is not None:
        flags = [row.label not in listing.normal and not means_good(row.label) for row in rows]
        return listing, np.array(flags, np.float32)[:, None]
    measured = labels.dtype.kind == "f" and not is_flag_array(labels)
    if reading.task == "regression" or (not reading.task and measured):
        return replace(listing, labels=as_numbers(labels)), _numbers(rows, labels.shape[1])
    names, positions = as_classes(labels, listing.classes)
    listing, names, typed = _with_names(listing, names, [[row.label] for row in rows])
    if labels.dtype.kind == "O" and not listing.classes:  # its cells are still to be checked
        return listing, np.array(typed, object).reshape(-1, 1)
    listing = replace(listing, labels=positions, classes=names)
    return listing, np.array([names.index(name) for [name] in typed], int)[:, None]


def _with_names(
    listing: Listing, names: tuple[str, ...], typed: list[list[str]]
) -> tuple[Listing, tuple[str, ...], list[list[str]]]:
    """Spell typed labels as the data does. Those that it lacks join its names, with a note."""
    usual = respellings(Counter(name for row in typed for name in row), names)
    typed = [[usual.get(name, name) for name in row] for row in typed]
    new = Counter(sorted(name for row in typed for name in row if name not in names))
    for name in (name for name, count in new.items() if count == 1):
        if near := difflib.get_close_matches(name, names, 1, _ALIKE):
            raise InputError(
                f"One line of the corrections has the new label {name!r}. Is it {near[0]!r}? "
                "If it is a label of its own, give it a second image."
            )
    if new:
        listing = listing.noting(f"The corrections bring new labels: {quoted(list(new))}.")
    return listing, (*names, *new), typed


def _several(listing: Listing, rows: list[Correction]) -> tuple[Listing, Array]:
    """Labels that bars separate. One with a question mark is unknown."""
    names, flags = as_flags(listing)
    cells = [list(filter(None, map(str.strip, row.label.split(SEPARATOR)))) for row in rows]
    plain = [[c if c in names else c.removesuffix("?") for c in row] for row in cells]
    listing, names, typed = _with_names(listing, names, plain)
    if len(names) == 1:  # one column would be read as names
        texts = np.where(flags == 1, names[0], "").astype(object)
        return replace(listing, labels=texts, classes=()), np.array(
            [[SEPARATOR.join(r)] for r in typed], object
        ).reshape(-1, 1)
    labels = np.zeros((len(rows), len(names)), np.float32)
    for own, row, bare, marked in zip(labels, typed, plain, cells, strict=True):
        own[list(map(names.index, row))] = np.where(np.equal(bare, marked), 1, np.nan) if row else 0
    flags = np.pad(flags, ((0, 0), (0, len(names) - flags.shape[1])))
    return replace(listing, labels=flags, targets=names, classes=(), multilabel=True), labels


def _numbers(rows: list[Correction], width: int) -> Array:
    tables = itertools.groupby(rows, lambda row: row.delimiter)
    parts = [_numbers_of_a_table(list(own), width, mark) for mark, own in tables]
    return np.concatenate([np.empty((0, width)), *parts])


def _numbers_of_a_table(rows: list[Correction], width: int, mark: str) -> Array:
    cells = [re.split(r"\||, +", row.label) if width > 1 else [row.label] for row in rows]
    for row, own in zip(rows, cells, strict=True):
        if len(own) != width:
            raise InputError(f"{row.place} needs {width} numbers, with {SEPARATOR} between them.")
    columns = [parse_numbers(c, mark, lambda at: rows[at].place) for c in zip(*cells, strict=True)]
    return np.array(columns, float).T.reshape(-1, width)
