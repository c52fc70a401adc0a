"""Read a table of paths, with labels or targets and perhaps groups and splits."""

import unicodedata
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.files import list_files
from chimera.data.listing import SPLIT_NAMES, Listing, check_count
from chimera.data.options import Reading
from chimera.data.readers.cells import parse_numbers, read_cells
from chimera.data.readers.columns import find, find_columns
from chimera.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


def _located(root: Path, cell: str) -> str:
    """macOS splits accents off in file names, and a table may or may not."""
    file = cell.replace("\\", "/")
    forms = () if file.isascii() else (unicodedata.normalize(f, file) for f in ("NFC", "NFD"))
    return next((form for form in forms if (root / form).exists()), file)


def read_table(path: Path, reading: Reading, labelled: bool) -> Listing:
    """Paths are relative to the table."""

    def is_header(cells: list[str]) -> int:
        target = reading.target_column[0] if reading.target_column else None
        others = (("label", reading.label_column), ("target", target))
        has_path = find(cells, "path", reading.path_column) is not None
        return has_path and 1 + any(find(cells, *other) is not None for other in others)

    delimiter, lines = read_cells(path, is_header)
    _, header = next(lines, (0, []))
    if (at_path := find(header, "path", reading.path_column)) is None:
        raise InputError(
            f"{path} has no header with a column {reading.path_column or 'path'!r}. "
            "Add one, name the column with --path-column, and save the table as UTF-8."
        )
    columns = find_columns(header, reading, path) if labelled else None
    wanted = [at_path, *((*columns.labels, columns.group, columns.split) if columns else ())]
    cells: dict[int, list[str]] = {at: [] for at in wanted if at is not None}
    numbers: list[int] = []
    for number, row in lines:
        numbers.append(number)
        check_count(len(numbers), path)
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {number} has more cells than the header. Put quotes around "
                f"any value that holds a {delimiter!r}."
            )
        for at, column in cells.items():
            if at >= len(row) or not row[at]:
                raise InputError(f"{path}, line {number} has no {header[at]}. Fill it in.")
            column.append(row[at] if at == at_path else unicodedata.normalize("NFC", row[at]))

    def place(row: int) -> str:
        return f"{path}, line {numbers[row]}"

    for row_number, cell in enumerate(cells[at_path]):
        if (cell[1:2] == ":" or cell[0] == "\\") and PureWindowsPath(cell).drive != Path(
            cell
        ).drive:
            raise InputError(
                f"{place(row_number)}: {cell} is on a Windows drive. "
                "Write paths relative to the table."
            )
    listing = list_files(path.parent, [_located(path.parent, cell) for cell in cells[at_path]])
    if columns is None:
        return listing
    if columns.numbers:
        labels = np.array([parse_numbers(cells[at], delimiter, place) for at in columns.labels]).T
    else:
        labels = np.array([cells[at] for at in columns.labels], object).T
    splits = np.zeros(listing.count, np.int8)
    for row_number, cell in enumerate(cells[columns.split] if columns.split is not None else ()):
        if cell.lower() not in SPLIT_NAMES:
            raise InputError(f"{place(row_number)}: the split {cell!r} is not train, val or test.")
        splits[row_number] = SPLITS.index(SPLIT_NAMES[cell.lower()])
    groups = None if columns.group is None else np.array(cells[columns.group], object)
    targets = tuple(header[at] for at in columns.labels)
    return replace(listing, labels=labels, splits=splits, groups=groups, targets=targets)
