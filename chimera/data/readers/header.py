"""Open a table at its header, or give a plain list of files a header."""

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from chimera.data.files import is_image_name
from chimera.data.options import Reading
from chimera.data.readers.cells import Line, is_comment, read_cells
from chimera.data.readers.columns import find_path, header_score
from chimera.errors import InputError


@dataclass(frozen=True)
class Table:
    header: list[str]
    path: int  # the column of paths
    delimiter: str
    lines: Iterator[Line]  # those below the header


def open_table(path: Path, reading: Reading, classes: Container[str] = ()) -> Table:
    """Without a header, the column of labels is the second of two, or the one with `classes`."""

    def as_header(cells: list[str], delimiter: str) -> float:
        if any(map(is_image_name, cells)):
            return 0
        score = header_score(cells, reading)
        torn = delimiter == " " and any(mark in cell for cell in cells for mark in ",;\t|")
        return min(score, 0.5) if torn else score  # `image path,class label` has two columns

    delimiter, _, lines = read_cells(path, as_header)
    _, header = next(lines, (0, []))
    if (at := find_path(header, reading)) is not None:
        return Table(header, at, delimiter, itertools.dropwhile(is_comment, lines))
    if not reading.path_column and (table := _by_content(path, classes)):
        return table
    raise InputError(
        f"{path} has no header with a column {reading.path_column or 'path'!r}. "
        "Add a first line that names every column, with 'path' and 'label' or 'target' among "
        "them, or name the column with --path-column. Save the table as UTF-8."
    )


def _by_content(path: Path, classes: Container[str]) -> Table | None:
    """From the first line that names an image file. The line above it may be a header."""

    def as_row(cells: list[str], delimiter: str) -> float:
        cells = _rejoined(cells) if delimiter == " " else cells
        return any(map(is_image_name, cells)) and min(len(cells), 2)

    delimiter, above, lines = read_cells(path, as_row)
    if delimiter == " ":
        lines = ((number, _rejoined(cells)) for number, cells in lines)
    if not (first := next(lines, None)):
        return None
    at = next(at for at, cell in enumerate(first[1]) if is_image_name(cell))
    header, width = above, len(list(filter(None, first[1])))
    title = len(list(filter(None, above))) < min(width, 2) or above[0].startswith("#")
    if title or len(above) < len(first[1]) or any(above[len(first[1]) :]):
        header = ["label" if cell in classes else "" for cell in first[1]]
        header[at] = "path"
        if header.count("label") == 1:
            return Table(header, at, delimiter, itertools.chain([first], lines))
        if width > 2 or at > 1:
            raise InputError(
                f"{path} has no header, and {width} columns. Add a first line that names them, "
                "with 'path', and 'label' or 'target'."
            )
        header = ["label", "path"] if at else ["path", "label"][:width]
    return Table(header, at, delimiter, itertools.chain([first], lines))


def _rejoined(cells: list[str]) -> list[str]:
    """In `my photos/1.jpg 0`, the first space is part of the path."""
    end = next((at + 1 for at, cell in enumerate(cells) if is_image_name(cell)), 1)
    start = int(end == len(cells) > 1 and cells[0].isdigit())  # the label may come first
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]]
