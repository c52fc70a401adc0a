"""The text of a table's cells, in any format, and the numbers in them."""

import csv
import io
import itertools
import json
import math
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chimera.data.files import is_image_name
from chimera.data.listing import check_count
from chimera.data.names import cell_text, printable
from chimera.data.readers.parquet import opened
from chimera.errors import InputError

MOST_BYTES = 256 * 2**20
TYPED = (".jsonl", ".ndjson", ".parquet")  # their cells may hold lists, which become JSON text
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", *TYPED)
_HEADER_WITHIN = 50  # lines
_COLUMN_NAME = re.compile(r"#|#?[^\W\d][\w-]*")
Line = tuple[int, list[str]]  # a line's number, and its cells


def read_cells(
    path: Path, score: Callable[[list[str], str], float]
) -> tuple[str, list[str], Iterator[Line]]:
    """The delimiter, the cells above the best line, and the filled lines from that one on.

    It is the line near the top, with any delimiter or on any sheet, that scores highest.
    """
    _check_bytes(path.stat().st_size, path)
    formats = {
        ".xlsx": _sheets,
        ".jsonl": _json_lines,
        ".ndjson": _json_lines,
        ".parquet": _parquet,
    }
    best: tuple[float, str, list[str], Iterator[Line]] = (0, "", [], iter(()))
    for delimiter, lines in formats.get(path.suffix.lower(), _delimited)(path):
        top = list(itertools.islice(lines, _HEADER_WITHIN))
        for at, (_, cells) in enumerate(top):
            if (found := score(cells, delimiter)) > best[0]:
                above = top[at - 1][1] if at else []
                best = found, delimiter, above, itertools.chain(top[at:], lines)
    return best[1:]


def _check_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{path} is past the limit of 256 MiB for a table. Use a part of it.")


def _filled(lines: Iterable[tuple[int, Sequence[str]]]) -> Iterator[Line]:
    stripped = ((number, [cell.strip() for cell in cells]) for number, cells in lines)
    return (line for line in stripped if any(line[1]))


def _delimited(path: Path) -> Iterator[tuple[str, Iterator[Line]]]:
    content = path.read_bytes()
    check_count(content.count(b"\n") - _HEADER_WITHIN, path)

    def lines(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        try:
            yield from ((reader.line_num, cells) for cells in reader)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error

    return ((mark, _uncommented(_filled(lines(mark)), mark)) for mark in ",;\t| ")


def is_comment(line: Line) -> bool:
    """`#7` is an id, and a line that names an image is a row."""
    return bool(re.match(r"#(?!\d)", line[1][0])) and not any(map(is_image_name, line[1]))


def _uncommented(lines: Iterator[Line], delimiter: str) -> Iterator[Line]:
    """Of the comments at the top, only the last may be a header, and not if it is prose."""
    number, header = 0, list[str]()
    for line in lines:
        if is_comment(line):
            number, header = line
            continue
        if header and delimiter == " ":
            header, width = list(filter(None, header)), len(list(filter(None, line[1])))
            if header[0] == "#" and len(header) == width + 1:
                header = [f"#{header[1]}", *header[2:]]
            if len(header) != width or not all(map(_COLUMN_NAME.fullmatch, header)):
                header = []
        yield from [(number, header)] * bool(header)
        yield line
        break
    yield from lines


@contextmanager
def _workbook_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged part can raise nearly anything
        raise InputError(f"{path} is not a readable workbook. Save it as xlsx or CSV.") from error


def _sheets(path: Path) -> Iterator[tuple[str, Iterator[Line]]]:
    import openpyxl  # slow to import

    def text(value: Any) -> str:
        whole = isinstance(value, float) and value.is_integer()
        return "" if value is None else str(int(value) if whole else value)

    def rows(sheet: Any) -> Iterator[list[str]]:
        with _workbook_errors(path):
            yield from ([text(value) for value in row] for row in sheet.values)

    with _workbook_errors(path):
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()), path)
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        yield "", _filled(enumerate(rows(sheet), 1))


def _json_lines(path: Path) -> Iterator[tuple[str, Iterator[Line]]]:
    content, records = path.read_bytes(), []
    check_count(content.count(b"\n") - _HEADER_WITHIN, path)
    try:
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").readlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    for number, line in enumerate(lines, 1):
        try:
            if not isinstance(record := parse(line.strip() or "{}"), dict):
                raise ValueError("it is not in braces")
            records.append((number, {printable(k): cell_text(v) for k, v in record.items()}))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number} is no JSON object ({getattr(error, 'msg', error)}). Write "
                'one on each line, such as {"file_name": "1.png", "label": "cat"}, in UTF-8.'
            ) from error
    yield "", _under_header(records)


def _parquet(path: Path) -> Iterator[tuple[str, Iterator[Line]]]:
    with opened(path) as content:
        about = content.metadata
        check_count(about.num_rows, path)
        groups = map(about.row_group, range(about.num_row_groups))
        _check_bytes(sum(group.total_byte_size for group in groups), path)
        rows = enumerate(content.read().to_pylist(), 1)
    yield "", _under_header([(n, {k: cell_text(v) for k, v in row.items()}) for n, row in rows])


def _under_header(records: list[tuple[int, dict[str, str]]]) -> Iterator[Line]:
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = ((number, [record.get(key, "") for key in header]) for number, record in records)
    return _filled(itertools.chain([(0, header)], rows))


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
