"""The text of a table's cells, in any format, and the numbers in them."""

import csv
import io
import json
import math
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chimera.data.listing import check_count
from chimera.data.names import cell_text
from chimera.data.readers.annotations import records_of
from chimera.data.readers.files import is_image_name
from chimera.errors import InputError

MOST_BYTES = 256 * 2**20
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".ndjson", ".parquet")
HEADER_WITHIN = 50  # lines
_ENCODINGS = {"utf_8": "", "utf_16": "UTF-16", "cp1252": "Windows-1252"}  # as users are told
_COLUMN_NAME = re.compile(r"#|#?[^\W\d][\w-]*")
# Numbers stay as they are written, since `1.10` may be a class.
_parse_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode


class Line(NamedTuple):
    number: int
    cells: list[str]
    sheet: str = ""


@dataclass(frozen=True)
class Sheet:
    """A sheet of a workbook, or all of any other file. Text gives one for each delimiter."""

    lines: Callable[[], Iterator[Line]]  # those that are not empty
    name: str = ""
    delimiter: str = ""
    encoding: str = ""  # unless it is UTF-8
    program: str = ""  # that exported the annotations
    notes: tuple[str, ...] = ()


def read_sheets(path: Path) -> list[Sheet]:
    """Read a table's file in the format that its extension names."""
    _check_bytes(path.stat().st_size, path)
    formats = {
        ".xlsx": _workbook,
        ".json": _json,
        ".jsonl": _json_lines,
        ".ndjson": _json_lines,
        ".parquet": _parquet,
    }
    return formats.get(path.suffix.lower(), _delimited)(path)


def _check_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{path} is past the limit of 256 MiB for a table. Use a part of it.")


def text_of(path: Path) -> str:
    """A text file's content, in any of the encodings that a table may have."""
    return _text(path)[0].removeprefix("\ufeff")


def _text(path: Path) -> tuple[str, str]:
    """The file's text, and the first of the encodings that fits it.

    Ids and paths look like noise, so the matches are neither cut nor ranked by their mess.
    """
    order = list(_ENCODINGS)
    matches = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=order, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: order.index(match.encoding), default=None)
    if match is None or "\0" in str(match)[:2]:  # UTF-16 must start with a byte-order mark
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    check_count(str(match).count("\n") - HEADER_WITHIN, path)
    return str(match), _ENCODINGS[match.encoding]


def _lines(rows: Iterable[tuple[int, Iterable[Any]]], sheet: str = "") -> Iterator[Line]:
    for number, values in rows:
        if any(cells := [cell_text(value).strip() for value in values]):
            yield Line(number, cells, sheet)


def _delimited(path: Path) -> list[Sheet]:
    text, encoding = _text(path)

    def lines(delimiter: str) -> Iterator[Line]:
        stream = io.StringIO(text, newline="")
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        try:
            yield from _uncommented(_lines((reader.line_num, row) for row in reader), delimiter)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error

    return [Sheet(partial(lines, mark), delimiter=mark, encoding=encoding) for mark in ",;\t| "]


def is_comment(line: Line) -> bool:
    """Whether a line is a comment. `#7` is an id, and a line that names an image is a row."""
    return bool(re.match(r"#(?!\d)", line.cells[0])) and not any(map(is_image_name, line.cells))


def _uncommented(lines: Iterator[Line], delimiter: str) -> Iterator[Line]:
    """Of the comments at the top, only the last may be a header, and not if it is prose."""
    number, header = 0, list[str]()
    for line in lines:
        if is_comment(line):
            number, header = line.number, line.cells
            continue
        if header and delimiter == " ":
            header, width = list(filter(None, header)), len(list(filter(None, line.cells)))
            if header[0] == "#" and len(header) == width + 1:
                header = [f"#{header[1]}", *header[2:]]
            if len(header) != width or not all(map(_COLUMN_NAME.fullmatch, header)):
                header = []
        if header:
            yield Line(number, header)
        yield line
        break
    yield from lines


def _workbook(path: Path) -> list[Sheet]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()), path)
        frames = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False)
    except InputError:
        raise
    except Exception as error:  # a damaged part can raise nearly anything
        raise InputError(f"{path} is not a readable workbook. Save it as xlsx or CSV.") from error
    return [
        Sheet(partial(_lines, list(enumerate(frame.to_numpy(), 1)), name), name)
        for name, frame in frames.items()
    ]


def _json_lines(path: Path) -> list[Sheet]:
    (text, encoding), records = _text(path), {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            records[number] = _parse_json(line.strip() or "{}")
            if not isinstance(records[number], dict):
                raise ValueError("it is not in braces")
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number} is no JSON object ({getattr(error, 'msg', error)}). Write "
                'one on each line, such as {"file_name": "1.png", "label": "cat"}.'
            ) from error
    return [Sheet(_of_records(records), encoding=encoding)]


def _json(path: Path) -> list[Sheet]:
    text, encoding = _text(path)
    try:
        program, records, unlabelled = records_of(_parse_json(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not understood: {error}.") from error
    note = f"{unlabelled:,} images in {path.name} have no label, and are left out."
    lines = _of_records(dict(enumerate(records, 1)))
    return [Sheet(lines, encoding=encoding, program=program, notes=(note,) if unlabelled else ())]


def _of_records(records: dict[int, dict[str, Any]]) -> Callable[[], Iterator[Line]]:
    """The lines of numbered records, under a header of all their keys."""
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [(number, list(map(record.get, header))) for number, record in records.items()]
    return partial(_lines, [(0, header), *rows])


@contextmanager
def opened(file: Path) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file."""
    try:
        with file.open("rb") as stream:  # Arrow takes only names that are UTF-8
            yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not a readable Parquet file: {error}") from error


def _parquet(path: Path) -> list[Sheet]:
    with opened(path) as content:
        about = content.metadata
        check_count(about.num_rows, path)
        groups = map(about.row_group, range(about.num_row_groups))
        _check_bytes(sum(group.total_byte_size for group in groups), path)
        return [Sheet(_of_records(dict(enumerate(content.read().to_pylist(), 1))))]


def parse_numbers(cells: Sequence[str], delimiter: str, place: Callable[[int], str]) -> list[float]:
    """A column's values. Its own cells show whether a comma or a point marks the decimals."""
    texts = [re.sub(r"[\s'\u2019]", "", unicodedata.normalize("NFKC", c)) for c in cells]
    texts = [text.replace("\u2212", "-") for text in texts]
    marks = {mark: row for row, text in enumerate(texts) if (mark := _decimal_mark(text))}
    if len(marks) > 1:
        rows = sorted(marks.values())
        raise InputError(
            f"{place(rows[1])}: {cells[rows[1]]!r} and {cells[rows[0]]!r} have different decimal "
            "marks. Use one throughout."
        )
    commas = [row for row, text in enumerate(texts) if "," in text]
    if commas and not marks and delimiter != ";":
        raise InputError(
            f"{place(commas[0])}: {cells[commas[0]]!r} may have decimals or thousands. "
            "Write it with a decimal point, and no comma."
        )
    decimal = next(iter(marks), "," if commas else ".")
    thousands, values = "." if decimal == "," else ",", []
    for row, text in enumerate(texts):
        plain = text.replace(thousands, "").replace(decimal, ".")
        valid = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", plain)
        if not valid or not math.isfinite(value := float(plain)):
            raise InputError(
                f"{place(row)}: the target {cells[row]!r} is not a finite number. "
                "Correct it, or use --task classification if the column holds classes."
            )
        values.append(value)
    return values


def _decimal_mark(text: str) -> str | None:
    """None if the text has no mark, or could be read either way, like 1,234."""
    marks = re.findall(r"[.,]", text)
    if not marks or re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
        return None
    if re.fullmatch(r"[+-]?\d{1,3}([.,])\d{3}(\1\d{3})+", text):
        return "." if marks[0] == "," else ","
    return marks[-1]
