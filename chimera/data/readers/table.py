"""Read a table of paths, with labels or targets and perhaps groups and splits."""

import random
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from chimera.data.dataset import Split
from chimera.data.listing import Listing, check_count
from chimera.data.names import expanded, quoted, some, split_in, split_of
from chimera.data.options import Reading
from chimera.data.readers.columns import Columns, FindColumns, find_columns
from chimera.data.readers.files import is_image_name, list_files
from chimera.data.readers.filters import filter_note, wanted
from chimera.data.readers.header import Table, open_table
from chimera.data.readers.paths import Finder
from chimera.data.readers.patterns import splits_by_folder
from chimera.data.readers.rows import SPLIT, Rows, described, usable_rows
from chimera.data.readers.tree import Tree
from chimera.errors import InputError


def _only_paths(header: Sequence[str], reading: Reading, source: Path, path: int) -> Columns:
    return Columns(path)


def read_table(path: Path, reading: Reading, labelled: bool) -> Listing:
    """Paths are relative to the table, or to --image-root."""
    finder = Finder(Tree(image_root(path.parent, reading), reading), listed=False)
    listing = read_rows(path, reading, finder, find_columns if labelled else _only_paths)
    kept = filtered(listing, reading).applying("image_root", "include")
    # --exclude may also choose among files of the same name.
    if reading.exclude and (kept.count < listing.count or "exclude" in finder.tree.filters):
        kept = kept.applying("exclude")
    kept = kept.noting(*filter_note(listing.count, kept.count, reading))
    if not labelled:
        return kept
    assert kept.labels is not None and kept.splits is not None
    splits = splits_by_folder(kept.files, kept.labels)
    if splits.any() and not kept.splits.any() and not reading.split_column:
        understood = f"{kept.understood[:-1]}, splits in the images' folders."
        return replace(kept, splits=splits, understood=understood)
    beside = path.parent.glob(f"*{path.suffix}") if split_in(path.stem) == "train" else ()
    if rest := sorted(file.name for file in beside if split_in(file.stem) in ("val", "test")):
        return kept.noting(f"To use any labels in {some(rest)} too, give --data the folder.")
    return kept


def image_root(folder: Path, reading: Reading) -> Path:
    """--image-root starts at the working folder, or else at the data's."""
    if not reading.image_root:
        return folder
    given = expanded(reading.image_root)
    if not (existing := next(filter(Path.is_dir, (given, folder / given)), None)):
        raise InputError(f"--image-root {given} is no folder, here or in {folder}.")
    return existing


def filtered(listing: Listing, reading: Reading) -> Listing:
    if not (reading.include or reading.exclude):
        return listing
    return listing.only(np.fromiter(map(wanted(reading), listing.files), bool))


def read_rows(
    path: Path,
    reading: Reading,
    finder: Finder,
    find: FindColumns = find_columns,
    folder: str = "",
    split: Split | None = None,
    share: float = 1,
    classes: Container[str] = (),
) -> Listing:
    """Paths start at `folder` in the finder's tree. Rows that name no split get `split`.

    With a `share` below 1, only a sample of the rows is read.
    """
    table = open_table(path, reading, classes)
    if share < 1:
        draw = random.Random(0).random
        table = replace(table, lines=(line for line in table.lines if draw() < share))
    columns = find(table.header, reading, path, table.path)
    rows = usable_rows(_rows(path, table, columns, split), reading)
    paths = rows.cells[table.path].tolist()
    splits = [name or None for name in rows.cells[SPLIT]]
    files, searched = finder.locate(folder, paths, splits, rows.place)
    _check_drives(paths, set(searched), rows.place)
    understood = f"Read the table {_title(path, table)}: paths in {table.header[table.path]!r}"
    if searched:
        understood += f" ({len(searched):,} found by name, such as {files[searched[0]]})"
    listing = replace(
        list_files(finder.tree.root, files),
        understood=understood,
        notes=(*table.notes, *_other_images(rows)),
        options=frozenset({"path_column", "label_column", "target_column"}),
    )
    return described(listing, rows)


def _title(path: Path, table: Table) -> str:
    """The table's name, with whatever is unusual about its format."""
    sheets = f"sheets {quoted(table.sheets)}" if table.sheets[1:] else ""
    details = ", ".join(filter(None, (table.sheet.program, table.sheet.encoding, sheets)))
    return f"{path.name} ({details})" if details else path.name


def _rows(path: Path, table: Table, columns: Columns, split: Split | None) -> Rows:
    """Sheets that are named after splits are those splits."""
    lines, width = [], len(table.header)
    for line in table.lines:
        lines.append(line)
        check_count(len(lines), path)

    def name(row: int) -> str:
        sheet = f", sheet {lines[row].sheet!r}" if table.sheets[1:] else ""
        return f"{path}{sheet}, line {lines[row].number}"

    for row, line in enumerate(lines):
        if any(line.cells[width:]):
            raise InputError(
                f"{name(row)} has more cells than the header. Put quotes around any value that "
                f"holds a {table.sheet.delimiter!r}."
            )
    padded = [(line.cells + [""] * width)[:width] for line in lines]
    cells = pd.DataFrame(padded, columns=range(width), dtype=object)
    by_sheet = {sheet: split_of(sheet) for sheet in table.sheets}
    if "train" not in by_sheet.values():
        by_sheet = {}
    cells[SPLIT] = [by_sheet.get(line.sheet) or split or "" for line in lines]
    return Rows(path, table.header, columns, cells, name, table.sheet.delimiter)


def _other_images(rows: Rows) -> list[str]:
    path, top = rows.columns.path, rows.cells.head(20)
    return [
        f"The column {name!r} also names images, which are not used. To read those in place of "
        f"{rows.header[path]!r}, give --path-column {name!r}. If they are masks, give --task "
        "segmentation."
        for at, name in enumerate(rows.header)
        if at != path and any(map(is_image_name, top[at]))
    ]


def _check_drives(paths: list[str], located: set[int], place: Callable[[int], str]) -> None:
    for row, cell in enumerate(paths):
        may = (cell[1:2] == ":" or cell[0] == "\\") and row not in located
        if may and PureWindowsPath(cell).drive != Path(cell).drive:
            raise InputError(
                f"{place(row)}: {cell} is on a Windows drive. Write paths relative to the table."
            )
