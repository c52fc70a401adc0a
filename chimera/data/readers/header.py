"""Open a table at its header, or give a plain list of files a header."""

import itertools
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from chimera.data.names import quoted
from chimera.data.options import Reading
from chimera.data.readers.cells import HEADER_WITHIN, Line, Sheet, is_comment, read_sheets
from chimera.data.readers.columns import find_path, header_score, plain
from chimera.data.readers.files import is_image_name
from chimera.errors import InputError


@dataclass(frozen=True)
class Table:
    header: list[str]
    path: int  # the column of paths
    sheet: Sheet  # the first that is read
    lines: Iterator[Line]  # those below the header
    sheets: tuple[str, ...] = ()  # the names of all that are read
    notes: tuple[str, ...] = ()


class _Start(NamedTuple):
    """A sheet from the line near its top that scores highest."""

    score: float
    sheet: Sheet
    above: list[str]
    first: Line
    rest: Iterator[Line]


def open_table(path: Path, reading: Reading, classes: Container[str] = ()) -> Table:
    """Open a table and find its header.

    Without a header, the column of labels is the second of two, or the one with `classes`.
    """
    sheets = read_sheets(path)
    table = _by_header(sheets, reading)
    if not table and not reading.path_column:
        table = _by_content(path, sheets, classes)
    if not table:
        raise InputError(
            f"{path} has no header with a column {reading.path_column or 'path'!r}. "
            "Add a first line that names every column, with 'path' and 'label' or 'target' among "
            "them, or name the column with --path-column. Save the table as UTF-8."
        )
    read, notes = table.sheets or (table.sheet.name,), table.sheet.notes
    if others := [s.name for s in sheets if s.name not in read and next(s.lines(), None)]:
        notes += (f"These sheets have another header, and are not used: {quoted(others, 20)}.",)
    return replace(table, notes=notes)


def _starts(sheets: list[Sheet], score: Callable[[list[str], str], float]) -> list[_Start]:
    starts = []
    for sheet in sheets:
        lines = sheet.lines()
        top = list(itertools.islice(lines, HEADER_WITHIN))
        scores = [score(line.cells, sheet.delimiter) for line in top]
        if best := max(scores, default=0):
            at = scores.index(best)
            above = top[at - 1].cells if at else []
            starts.append(
                _Start(best, sheet, above, top[at], itertools.chain(top[at + 1 :], lines))
            )
    return starts


def _by_header(sheets: list[Sheet], reading: Reading) -> Table | None:
    """From the likeliest header, with the rows of every sheet that has the same columns."""

    def as_header(cells: list[str], delimiter: str) -> float:
        if any(map(is_image_name, cells)):
            return 0
        score = header_score(cells, reading)
        torn = delimiter == " " and any(mark in cell for cell in cells for mark in ",;\t|")
        return min(score, 0.5) if torn else score  # `image path,class label` has two columns

    if not (starts := _starts(sheets, as_header)):
        return None
    best = max(starts, key=lambda start: start.score)
    header, parts = best.first.cells, {best.sheet.name: best.rest}
    names = list(map(plain, header))
    for start in starts:
        own = list(map(plain, start.first.cells))
        if start.sheet.name not in parts and set(own) - {""} == set(names) - {""}:
            order = [own.index(name) if name else None for name in names]
            parts[start.sheet.name] = _reordered(start.rest, order)
    at = find_path(header, reading)
    assert at is not None
    lines = itertools.dropwhile(is_comment, itertools.chain(*parts.values()))
    return Table(header, at, best.sheet, lines, tuple(filter(None, parts)))


def _reordered(lines: Iterator[Line], order: list[int | None]) -> Iterator[Line]:
    for line in lines:
        yield line._replace(cells=["" if at is None else line.cells[at] for at in order])


def _by_content(path: Path, sheets: list[Sheet], classes: Container[str]) -> Table | None:
    """From the first line that names an image file. The line above it may be a header."""

    def as_row(cells: list[str], delimiter: str) -> float:
        cells = _rejoined(cells) if delimiter == " " else cells
        return any(map(is_image_name, cells)) and min(len(cells), 2)

    if not (starts := _starts(sheets, as_row)):
        return None
    best = max(starts, key=lambda start: start.score)
    above, first = best.above, best.first.cells
    lines: Iterator[Line] = itertools.chain([best.first], best.rest)
    if best.sheet.delimiter == " ":
        first = _rejoined(first)
        lines = (line._replace(cells=_rejoined(line.cells)) for line in lines)
    at = next(at for at, cell in enumerate(first) if is_image_name(cell))
    header, width = above, len(list(filter(None, first)))
    title = len(list(filter(None, above))) < min(width, 2) or above[0].startswith("#")
    if title or len(above) < len(first) or any(above[len(first) :]):
        header = ["label" if cell in classes else "" for cell in first]
        header[at] = "path"
        if header.count("label") == 1:
            return Table(header, at, best.sheet, lines)
        if width > 2 or at > 1:
            raise InputError(
                f"{path} has no header, and {width} columns. Add a first line that names them, "
                "with 'path', and 'label' or 'target'."
            )
        header = ["label", "path"] if at else ["path", "label"][:width]
    elif best.sheet.name and header[at]:  # other sheets may have this header too
        return _by_header(sheets, Reading(path_column=header[at]))
    return Table(header, at, best.sheet, lines)


def _rejoined(cells: list[str]) -> list[str]:
    """In `my photos/1.jpg 0`, the first space is part of the path."""
    end = next((at + 1 for at, cell in enumerate(cells) if is_image_name(cell)), 1)
    start = int(end == len(cells) > 1 and cells[0].isdigit())  # the label may come first
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]]
