"""The rules that turn the columns of any table into labels, groups and splits."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from chimera.data.labels import MULTI_LABEL, from_flags
from chimera.data.listing import Listing, split_column
from chimera.data.multilabel import (
    all_flags,
    are_intervals,
    check_flags,
    from_cells,
    hold_several,
    items_of,
    mostly_flags,
)
from chimera.data.names import quoted, split_of
from chimera.data.options import Reading
from chimera.data.readers.cells import parse_numbers
from chimera.data.readers.columns import Columns, NoLabels, no_labels, plain
from chimera.data.splits.subjects import may_be_subjects
from chimera.errors import InputError
from chimera.runtime.images import Array

SPLIT = "split"  # the key of each row's split among the cells. It is empty if nothing names one
_REMARKS = {"remark", "remarks", "comment", "comments", "note", "notes", "url"}


@dataclass(frozen=True)
class Rows:
    """A table's cells as text, by their column's position in the header."""

    source: Path
    header: list[str]
    columns: Columns
    cells: pd.DataFrame  # its index counts the table's rows from 0
    name: Callable[[int], str]  # of the row with this index, for a message
    delimiter: str = ""
    notes: tuple[str, ...] = ()

    def column(self, at: int) -> list[str]:
        return [unicodedata.normalize("NFC", cell) for cell in self.cells[at].tolist()]

    @property
    def labels(self) -> list[list[str]]:
        return [self.column(at) for at in self.columns.labels]

    @property
    def label_names(self) -> list[str]:
        return [self.header[at] for at in self.columns.labels]

    def place(self, row: int) -> str:
        """The name of a row among those that are left."""
        return self.name(self.cells.index[row])

    def having(self, *, note: str = "", cells: pd.DataFrame) -> "Rows":
        return replace(self, cells=cells, notes=(*self.notes, note) if note else self.notes)


def usable_rows(rows: Rows, reading: Reading) -> Rows:
    """Settle what the columns hold, and leave out the rows that cannot be used."""
    rows = _with_splits(rows, reading)
    group = rows.columns.group
    if group is not None and not reading.group_column and not any(rows.cells[group]):
        rows = replace(rows, columns=replace(rows.columns, group=None))
    if rows.columns.guessed:
        rows = _with_flag_columns(rows, reading)
    if rows.columns.labels and len(rows.cells):
        rows = _with_kind(_with_absences(_without_unlabelled_test(rows), reading), reading)
    return _without_gaps(rows, reading)


def _with_splits(rows: Rows, reading: Reading) -> Rows:
    """A column such as `subset` may mean something else."""
    if (at := rows.columns.split) is None:
        return rows
    column = rows.cells[at]
    splits = {cell: split_of(cell) for cell in set(column) - {""}}
    named_so = bool(splits) and plain(rows.header[at]) == "split"
    if not (any(splits.values()) or reading.split_column or named_so):
        return replace(rows, columns=replace(rows.columns, split=None))
    for row, cell in enumerate(column):
        if cell and not splits[cell]:
            raise InputError(
                f"{rows.place(row)}: the split {cell!r} is not train, val or test. Correct it, or "
                "draw new splits with --split-column none."
            )
    named = column.map(splits).where(column != "", rows.cells[SPLIT])
    return rows.having(cells=rows.cells.assign(**{SPLIT: named}))


def _with_flag_columns(rows: Rows, reading: Reading) -> Rows:
    """Where no column is named as the labels, each may have a column of 0 and 1."""
    flags = tuple(at for at in rows.columns.labels if mostly_flags(rows.column(at)))
    rivals = [at for at in rows.columns.labels if at not in flags and _may_be_labels(rows, at)]
    if reading.task == "anomaly" and not (flags or rivals):  # a list of good images
        return replace(rows, columns=replace(rows.columns, labels=()))
    if len(flags) < 2 or (rivals and reading.task != "multilabel"):
        raise no_labels(rows.header, rows.source)
    rows = replace(rows, columns=replace(rows.columns, labels=flags))
    try:
        check_flags(rows.labels, rows.label_names)
    except InputError as error:
        raise NoLabels(f"{rows.source}: {error}") from error
    return rows


def _may_be_labels(rows: Rows, at: int) -> bool:
    """Ids, remarks and a column of one value are neither classes nor targets."""
    name, values = rows.header[at], set(rows.cells[at]) - {""}
    return len(values) > 1 and not may_be_subjects(name) and plain(name) not in _REMARKS


def _without_unlabelled_test(rows: Rows) -> Rows:
    """Competitions leave the labels of their whole test split blank."""
    blank = (rows.cells[list(rows.columns.labels)] == "").all(axis=1)
    if blank.all():
        name = rows.label_names[0]
        raise NoLabels(f"{rows.place(0)} has no {name}, nor has any other. Fill them in.")
    test = rows.cells[SPLIT] == "test"
    if not (test.any() and blank[test].all()):
        return rows
    note = f"{test.sum():,} rows have no {rows.label_names[0]}, and are left out as unlabelled."
    return rows.having(cells=rows.cells[~test], note=note)


def _with_absences(rows: Rows, reading: Reading) -> Rows:
    """In columns that hold only 1 and blanks, a blank is 0."""
    labels = list(rows.columns.labels)
    values = set(rows.cells[labels].to_numpy().ravel())
    ticks = values - {""}
    if not labels[1:] or reading.task == "regression" or "" not in values:
        return rows
    if not all_flags([list(ticks)]) or any(cell[0] not in "1tT" for cell in ticks):
        return rows
    note = "The labels' columns hold no 0, so a blank means that the label is absent."
    return rows.having(cells=rows.cells.replace({at: {"": "0"} for at in labels}), note=note)


def _with_kind(rows: Rows, reading: Reading) -> Rows:
    """Without --task, the cells tell numbers, classes and several labels apart."""
    if reading.task not in (None, "anomaly"):
        return replace(rows, columns=replace(rows.columns, several=reading.task == "multilabel"))
    labels, numbers = rows.labels, rows.columns.numbers
    if numbers:
        words = not labels[1:] and not any(re.match(r"\W*\d", cell) for cell in set(labels[0]))
        varied = len(set(labels[0]) - {""}) > 1 or len(labels) > 1
        numbers = not (varied and (words or all_flags(labels)))
    several = not numbers and hold_several(labels, rows.label_names)
    return replace(rows, columns=replace(rows.columns, numbers=numbers, several=several))


def _without_gaps(rows: Rows, reading: Reading) -> Rows:
    """Refuse the rows that lack a needed cell, or with --skip-bad leave them out."""
    columns, labels = rows.columns, rows.columns.labels
    if columns.several:
        # Beside lists, a blank is an image that has no label, or one that nobody has labelled.
        lists = not labels[1:] and any(items_of(c) is not None for c in set(rows.column(labels[0])))
        if not lists or (reading.task and not reading.skip_bad):
            labels = ()
    needed = (columns.path, *labels, columns.group, columns.split)
    gaps = rows.cells[[at for at in dict.fromkeys(needed) if at in rows.cells]] == ""
    if not (blank := gaps.any(axis=1)).any():
        return rows
    row = int(blank.to_numpy().argmax())
    at = gaps.iloc[row].idxmax()
    first = f"{rows.place(row)} has no {rows.header[at]}"
    if reading.skip_bad and not blank.all():
        note = f"{blank.sum():,} rows have an empty cell, and are left out. {first}."
        return rows.having(cells=rows.cells[~blank], note=note)
    advice = (
        f"Fill it in, or leave out the rows with an empty cell ({blank.sum():,}) with --skip-bad."
    )
    if at in labels and not columns.numbers:
        advice += f" {MULTI_LABEL}"
    raise InputError(f"{first}. {advice}")


def described(listing: Listing, rows: Rows) -> Listing:
    """Give the items of a listing what their rows say. `understood` gains the columns' roles."""
    columns, header, understood = rows.columns, rows.header, listing.understood
    if columns.labels:
        kind = "one-hot classes" if columns.labels[1:] else "classes"
        kind = "targets" if columns.numbers else "several labels" if columns.several else kind
        understood += f", {kind} in {quoted(rows.label_names)}"
    for role, at in (("groups", columns.group), ("splits", columns.split)):
        if at is not None:
            understood += f", {role} in {header[at]!r}"
    used = {columns.path, *columns.labels, columns.group, columns.split}
    unused = {name: at for at, name in enumerate(header) if name and at not in used}
    return replace(
        listing.noting(*rows.notes).applying("group_column", "split_column"),
        labels=_labels(rows) if columns.labels else np.full((len(rows.cells), 1), "", object),
        splits=split_column(split or "train" for split in rows.cells[SPLIT]),
        groups=None if columns.group is None else np.array(rows.column(columns.group), object),
        targets=tuple(rows.label_names),
        multilabel=columns.several,
        subjects={
            name: np.array(rows.column(at), object)
            for name, at in unused.items()
            if at in rows.cells and may_be_subjects(name)
        },
        unused=tuple(unused),
        understood=f"{understood}.",
    )


def _labels(rows: Rows) -> Array:
    labels, names = rows.labels, rows.label_names
    if rows.columns.numbers:
        columns = [part for column in labels for part in _vectors(column, rows)]
        return np.array([parse_numbers(part, rows.delimiter, rows.place) for part in columns]).T
    for cell in set(labels[0]):
        if (items_of(cell) or [cell])[0].startswith('{"'):
            raise InputError(
                f"{rows.place(labels[0].index(cell))} has the label {cell[:80]}, which is not "
                "understood. Give each image a name, or a list of names."
            )
    if rows.columns.several:
        return from_cells(labels, names)
    if labels[1:]:
        return from_flags(labels, names, rows.place)[:, None]
    return _classes(labels[0], rows)


def _vectors(column: list[str], rows: Rows) -> list[list[str]]:
    """A column of lists of numbers is a column for each place in them."""
    lists = [items_of(cell) or [cell] for cell in column]
    for row, items in enumerate(lists):
        if len(items) != len(lists[0]):
            raise InputError(f"{rows.place(row)} has {len(items)} targets, not {len(lists[0])}.")
    return [list(part) for part in zip(*lists, strict=True)] or [[]]


def _classes(column: list[str], rows: Rows) -> Array:
    """A list of one name is a class, and so is a one-hot list."""
    lists = {cell: items for cell in set(column) if (items := items_of(cell)) is not None}
    if not lists or are_intervals(set(column)):
        return np.array(column, object)[:, None]
    labels = from_cells([column], rows.label_names)
    for row, cell in enumerate(column):
        if labels.dtype.kind == "O" and len(lists.get(cell, [cell])) != 1:
            raise InputError(f"{rows.place(row)} has the labels {cell[:80]}. {MULTI_LABEL}")
    return labels
