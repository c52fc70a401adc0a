"""Read a table of paths, with labels or targets and perhaps groups and splits."""

import random
import unicodedata
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from chimera.data.dataset import Split
from chimera.data.files import list_files
from chimera.data.filters import filter_note, wanted
from chimera.data.labels import MULTI_LABEL, from_flags
from chimera.data.listing import Listing, check_count, split_column
from chimera.data.multilabel import all_flags, from_cells
from chimera.data.names import expanded, some, split_in, split_of
from chimera.data.options import Reading
from chimera.data.readers.cells import TYPED, Line, parse_numbers
from chimera.data.readers.columns import (
    Columns,
    NoLabels,
    find_columns,
    may_be_groups,
    no_labels,
    with_cells,
)
from chimera.data.readers.header import Table, open_table
from chimera.data.readers.paths import Finder
from chimera.data.tree import Tree
from chimera.errors import InputError
from chimera.runtime.images import Array

Cells = dict[int, list[str]]  # by column
Place = Callable[[int], str]  # of a row, for a message


def read_table(path: Path, reading: Reading, labelled: bool) -> Listing:
    """Paths are relative to the table, or to --image-root."""
    finder = Finder(Tree(image_root(path.parent, reading), reading), listed=False)
    listing = read_rows(path, reading, finder, labelled)
    kept = filtered(listing, reading)
    kept = kept.noting(*filter_note(listing.count, kept.count, reading))
    beside = path.parent.glob(f"*{path.suffix}") if split_in(path.stem) == "train" else ()
    if labelled and (rest := sorted(f.name for f in beside if split_in(f.stem) in ("val", "test"))):
        return kept.noting(f"To use any labels in {some(rest)} too, give --data the folder.")
    return kept


def image_root(folder: Path, reading: Reading) -> Path:
    """--image-root starts at the working folder, or else at the data's."""
    if not reading.image_root:
        return folder
    given = expanded(reading.image_root)
    if not (found := next(filter(Path.is_dir, (given, folder / given)), None)):
        raise InputError(f"--image-root {given} is no folder, here or in {folder}.")
    return found


def filtered(listing: Listing, reading: Reading) -> Listing:
    if not (reading.include or reading.exclude):
        return listing
    return listing.only(np.fromiter(map(wanted(reading), listing.files), bool))


def read_rows(
    path: Path,
    reading: Reading,
    finder: Finder,
    labelled: bool,
    folder: str = "",
    split: Split | None = None,
    share: float = 1,
    classes: Container[str] = (),
) -> Listing:
    """Paths start at `folder` in the finder's tree. Rows that name no split get `split`.

    With a `share` below 1, only a sample of the rows is read.
    """
    root, table = finder.tree.root, open_table(path, reading, classes)
    if share < 1:
        draw = random.Random(0).random
        table = replace(table, lines=(line for line in table.lines if draw() < share))
    columns = find_columns(table.header, reading, path, table.path) if labelled else None
    ids: Cells = {}
    if columns and columns.group is None and split in (None, "train"):
        rest = set(range(len(table.header))) - {table.path, *columns.labels}
        ids = {at: [] for at in sorted(rest) if may_be_groups(table.header[at])}
        table = replace(table, lines=_collecting(table.lines, ids))
    cells, numbers = _cells(path, table, columns)
    if columns:
        columns = with_cells(columns, table.header, cells, reading, path.suffix.lower() in TYPED)
    cells, numbers, notes = _filled(path, table, columns, cells, numbers, reading.skip_bad)

    def place(row: int) -> str:
        return f"{path}, line {numbers[row]}"

    splits = [split] * len(numbers)
    if columns and columns.split is not None:
        splits = [_split(cell, row, place) for row, cell in enumerate(cells[columns.split])]
    labels = _labels(path, table, columns, cells, place) if columns else None
    files, found = finder.locate(folder, cells[table.path], splits, place)
    _check_drives(cells[table.path], set(found), place)
    understood = f"paths in {table.header[table.path]!r}"
    if found:
        understood += f" ({len(found):,} found by name, such as {files[found[0]]})"
    listing = replace(list_files(root, files), notes=notes)
    if columns is None:
        return listing
    targets = tuple(table.header[at] for at in columns.labels)
    kind = "targets" if columns.numbers else "one-hot classes" if targets[1:] else "classes"
    kind = "several labels" if columns.several else kind
    understood += f", {kind} in {some(list(map(repr, targets)))}"
    for role, at in (("groups", columns.group), ("splits", columns.split)):
        understood += "" if at is None else f", {role} in {table.header[at]!r}"
    return replace(
        listing.noting(*_group_hint(table, ids, len(set(files)))),
        labels=labels,
        splits=split_column(own or "train" for own in splits),
        groups=None if columns.group is None else np.array(cells[columns.group], object),
        targets=targets,
        multilabel=columns.several,
        understood=f"Read the table {path.name}: {understood}.",
    )


def _collecting(lines: Iterator[Line], cells: Cells) -> Iterator[Line]:
    for line in lines:
        for at, column in cells.items():
            column.extend(filter(None, line[1][at : at + 1]))
        yield line


def _group_hint(table: Table, ids: Cells, files: int) -> list[str]:
    """For the columns of ids that several files share."""
    counts = {table.header[at]: (len(set(column)), len(column)) for at, column in ids.items()}
    return [
        f"{files:,} files share {count:,} values of {name!r}. If those are subjects, give "
        f"--group-column {name!r}, so that each stays in one split."
        for name, (count, filled) in counts.items()
        if 2 < count < min(files, filled)
    ]


def _cells(path: Path, table: Table, columns: Columns | None) -> tuple[Cells, list[int]]:
    """The columns that may be needed, and each row's line."""
    others = (*columns.labels, columns.group, columns.split) if columns else ()
    cells: Cells = {at: [] for at in (table.path, *others) if at is not None}
    numbers: list[int] = []
    for number, row in table.lines:
        numbers.append(number)
        check_count(len(numbers), path)
        if any(row[len(table.header) :]):
            raise InputError(
                f"{path}, line {number} has more cells than the header. Put quotes around "
                f"any value that holds a {table.delimiter!r}."
            )
        for at, column in cells.items():
            cell = row[at] if at < len(row) else ""
            column.append(cell if at == table.path else unicodedata.normalize("NFC", cell))
    return cells, numbers


def _filled(
    path: Path,
    table: Table,
    columns: Columns | None,
    cells: Cells,
    numbers: list[int],
    skip_bad: bool,
) -> tuple[Cells, list[int], tuple[str, ...]]:
    """Without the rows that lack a needed cell, and with a note of those."""
    header, labels = table.header, columns.labels if columns else []
    needed = [table.path]
    if columns:
        needed += [] if columns.several else labels
        needed += [at for at in (columns.group, columns.split) if at is not None]
    gaps = {row: at for at in reversed(needed) for row, cell in enumerate(cells[at]) if not cell}
    if blank := [(numbers[row], gaps[row]) for row in sorted(gaps)]:  # lines and columns
        kept = [row for row in range(len(numbers)) if row not in gaps]
        cells = {at: [column[row] for row in kept] for at, column in cells.items()}
        numbers = [numbers[row] for row in kept]
    if (
        columns
        and columns.guessed
        and not columns.several
        and not all_flags([cells[at] for at in labels])
    ):
        raise no_labels(header, path)
    if not blank:
        return cells, numbers, ()
    line, name = blank[0][0], header[blank[0][1]]
    if not numbers and blank[0][1] in labels:
        raise NoLabels(f"{path}, line {line} has no {name}, nor has any other. Fill them in.")
    if not (skip_bad and numbers):
        raise InputError(
            f"{path}, line {line} has no {name}. Fill it in, or leave out the rows with an empty "
            f"cell ({len(blank):,}) with --skip-bad."
            + f" {MULTI_LABEL}"
            * bool(columns and not columns.numbers and blank[0][1] in labels)
        )
    note = f"{len(blank):,} rows of {path.name} have an empty cell, and are left out."
    return cells, numbers, (f"{note} The first is line {line}, with no {name}.",)


def _split(cell: str, row: int, place: Place) -> Split:
    if not (split := split_of(cell)):
        raise InputError(f"{place(row)}: the split {cell!r} is not train, val or test.")
    return split


def _labels(path: Path, table: Table, columns: Columns, cells: Cells, place: Place) -> Array:
    own = [cells[at] for at in columns.labels]
    if columns.several:
        return from_cells(own, [table.header[at] for at in columns.labels])
    if columns.numbers:
        return np.array([parse_numbers(column, table.delimiter, place) for column in own]).T
    if own[1:]:
        return from_flags(own, [table.header[at] for at in columns.labels], place)[:, None]
    for row, cell in enumerate(own[0] if path.suffix.lower() in TYPED else ()):
        if cell.startswith(('["', "[]", '{"')):
            raise InputError(f"{place(row)} has the labels {cell[:80]}. {MULTI_LABEL}")
    return np.array(own, object).T


def _check_drives(paths: list[str], found: set[int], place: Place) -> None:
    for row, cell in enumerate(paths):
        may = (cell[1:2] == ":" or cell[0] == "\\") and row not in found
        if may and PureWindowsPath(cell).drive != Path(cell).drive:
            raise InputError(
                f"{place(row)}: {cell} is on a Windows drive. Write paths relative to the table."
            )
