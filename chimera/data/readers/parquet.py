"""Read the Parquet layout of Hugging Face image data sets."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chimera.data.dataset import SPLITS, Split
from chimera.data.filters import wanted
from chimera.data.labels import MULTI_LABEL, from_flags
from chimera.data.listing import Listing, check_count, part_names, split_column
from chimera.data.multilabel import all_flags, from_cells
from chimera.data.names import cell_text, some, split_along, split_in, split_of
from chimera.data.options import Reading
from chimera.data.readers.columns import Columns, find_columns, no_labels, with_cells
from chimera.data.tree import Tree
from chimera.errors import InputError
from chimera.runtime.images import Array, decode
from chimera.runtime.targets.labels import SEPARATOR


def parquet_files(path: Path) -> list[Path]:
    """Those that are the data, whatever else the folder holds."""
    if path.is_dir():
        return sorted([*path.glob("[!.]*.parquet"), *path.glob("data/[!.]*.parquet")])
    return [path] if path.suffix.lower() == ".parquet" else []


@contextmanager
def opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with file.open("rb") as stream:  # Arrow takes only names that are UTF-8
            yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not a readable Parquet file: {error}") from error


def _image_column(schema: pa.Schema) -> str | None:
    structs = (field for field in schema if pa.types.is_struct(field.type))
    return next((f.name for f in structs if f.type.get_field_index("bytes") >= 0), None)


def holds_images(file: Path) -> bool:
    """Any other Parquet file is a table of paths."""
    with opened(file) as content:
        return _image_column(content.schema_arrow) is not None


def read_parquet_folder(tree: Tree) -> Listing | None:
    """A file's name or folder gives its split."""
    names = [file.relative_to(tree.root).as_posix() for file in parquet_files(tree.root)]
    if not names and not tree.images:
        names = tree.ending(".parquet")
    names = [n for n in filter(wanted(tree.reading), names) if holds_images(tree.root / n)]
    if not names:
        return None
    homes = {
        "/".join(part for part in name.split("/")[:-1] if not split_in(part)) for name in names
    }
    if len({home.removesuffix("data").strip("/") for home in homes}) > 1:
        raise InputError(
            f"{tree.root} holds several sets of Parquet files: {some(sorted(homes))}. "
            "Give --data one of them, or choose it with --include."
        )
    splits: list[Split] = [
        split_at_start(name) or split_in(name.rpartition("/")[2]) or split_along(name) or "train"
        for name in names
    ]
    if "train" not in splits:  # the word was part of the data's name
        splits = [split_at_start(name) or "train" for name in names]
    return read_parquet([tree.root / name for name in names], splits, tree.reading, tree.labelled)


def split_at_start(file: str) -> Split | None:
    return next((s for s in SPLITS if file.rpartition("/")[2].lower().startswith(s)), None)


def read_parquet(
    files: Sequence[Path], splits: Sequence[Split], reading: Reading, labelled: bool
) -> Listing:
    sizes = []
    for file in files:
        with opened(file) as content:
            sizes.append(content.metadata.num_rows)
            schema = content.schema_arrow
    check_count(sum(sizes), files[0].parent)
    listing = Listing(
        sum(sizes),
        part_names([str(file) for file in files], sizes),
        lambda: (content for file in files for content in _images(file)),
        decode,
        splits=split_column(splits, sizes),
        files=[str(file) for file in files],
        file_of=lambda content: (len(content), content[:2]),
    )
    if not labelled or not listing.count:
        return listing
    columns = _columns(files, schema, reading)
    names = [schema.names[at] for at in columns.labels]
    group, split = (
        None if at is None else schema.names[at] for at in (columns.group, columns.split)
    )
    if len(set(splits)) > 1 and not reading.split_column:
        split = None
    needed, optional = ([], names) if columns.several else (names, [])
    listing, cells = _filled(
        listing,
        files,
        [*needed, *filter(None, [group])],
        [*optional, *filter(None, [split])],
        reading,
    )
    classes = _class_names(schema, names[0])
    if columns.several:
        own = [_texts(cells[name]) for name in names]
        labels, classes = _named(from_cells(own, names), schema, names[0]), ()
    else:
        labels = np.column_stack([_values(cells[name], name, listing) for name in names])
    if columns.numbers and labels.dtype.kind in "iu":
        labels = labels.astype(float)
    elif not (columns.numbers or columns.several) and names[1:]:
        labels, classes = from_flags(labels.T.tolist(), names, listing.name), ()
    listing = replace(
        listing,
        labels=labels,
        groups=None if group is None else _values(cells[group], group, listing),
        classes=classes,
        targets=tuple(names),
        multilabel=columns.several,
        understood=f"Read Parquet, with labels in {some(list(map(repr, names)))}: "
        + some([f"{file.name} is {split}" for file, split in zip(files, splits, strict=True)])
        + ".",
    )
    return _with_splits(listing, cells[split].to_pylist(), split, reading) if split else listing


def _columns(files: Sequence[Path], schema: pa.Schema, reading: Reading) -> Columns:
    """A list of floats is numbers, as is a list of one a class."""
    image = schema.get_field_index(_image_column(schema) or "")
    columns = find_columns(schema.names, reading, files[0], image)
    if columns.guessed:
        plain = [at for at in columns.labels if not pa.types.is_nested(schema.types[at])]
        columns = replace(columns, labels=plain)
    inner = [getattr(schema.types[at], "value_type", pa.null()) for at in columns.labels]
    if columns.numbers or (any(map(pa.types.is_floating, inner)) and reading.task != "multilabel"):
        if columns.guessed:
            raise no_labels(schema.names, files[0])
        return columns
    cells: dict[int, list[str]] = {at: [] for at in columns.labels}
    for file in files:
        with opened(file) as content:
            table = content.read([schema.names[at] for at in cells])
        for at in (at for at in cells if schema.names[at] in table.column_names):
            cells[at] += _texts(table[schema.names[at]])
    typed = any(pa.types.is_nested(schema.types[at]) for at in cells)
    alike = len(set(map(len, cells.values()))) == 1
    columns = with_cells(columns, schema.names, cells, reading, typed) if alike else columns
    if (
        columns.guessed
        and not columns.several
        and not (columns.labels[1:] and all_flags([cells[at] for at in columns.labels]))
    ):
        raise no_labels(schema.names, files[0])
    return columns


def _texts(column: pa.ChunkedArray) -> list[str]:
    """pandas saves a blank among numbers as NaN."""
    return ["" if cell != cell else cell_text(cell) for cell in column.to_pylist()]


def _named(labels: Array, schema: pa.Schema, column: str) -> Array:
    """Labels' numbers become the names that the file gives them."""
    names = {str(at): name for at, name in enumerate(_class_names(schema, column, listed=True))}
    if labels.dtype.kind != "O" or not names:
        return labels
    cells = (cell.split(SEPARATOR) for cell in labels[:, 0])
    return np.array([[SEPARATOR.join(names.get(n, n) for n in cell)] for cell in cells], object)


def _filled(
    listing: Listing, files: Sequence[Path], needed: list[str], others: list[str], reading: Reading
) -> tuple[Listing, pa.Table]:
    """The columns, without the rows that lack a needed cell. A test file may lack them all."""
    tables, keep = [], []
    names = list(dict.fromkeys([*needed, *others]))
    for file in files:
        with opened(file) as content:
            table, rows = content.read(names), content.metadata.num_rows
        filled = np.ones(rows, bool)
        valued = {name for name in table.column_names if table[name].null_count < rows}
        if split_along(file.as_posix()) == "test" and valued.isdisjoint(names):
            filled[:] = False
        for name in needed:
            filled &= table[name].is_valid().to_numpy() if name in table.column_names else False
            unlabelled = not filled.any() and split_along(file.as_posix()) == "test"
            if not filled.all() and not reading.skip_bad and not unlabelled:
                raise InputError(
                    f"{file} has rows with no {name}. Fill them in, or leave them out with "
                    "--skip-bad."
                )
        keep.append(filled)
        tables += [table.filter(filled)] if filled.any() else []
    if not tables:
        raise InputError(f"No row of {files[0]} has all of {', '.join(needed)}. Fill them in.")
    try:
        cells = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files beside {files[0]} differ in their columns: {error}") from error
    if (kept := np.concatenate(keep)).all():
        return listing, cells
    note = f"{(~kept).sum():,} rows have no {' or no '.join(needed or others)}, and are left out."
    return listing.only(kept).noting(note), cells


def _values(column: pa.ChunkedArray, name: str, listing: Listing) -> Array:
    values = column.to_numpy()
    if not pa.types.is_nested(column.type):
        return values
    for row, cell in enumerate(values):
        if not isinstance(cell, np.ndarray) or not len(cell) or cell.shape != values[0].shape:
            raise InputError(f"{listing.name(row)} has no single {name}. {MULTI_LABEL}")
    return np.stack(values)


def _class_names(schema: pa.Schema, column: str, listed: bool = False) -> tuple[str, ...]:
    try:
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        found = about["info"]["features"][column]
        return tuple(map(str, (found.get("feature", found) if listed else found)["names"]))
    except (ValueError, LookupError, TypeError, AttributeError):  # the names are optional
        return ()


def _with_splits(listing: Listing, cells: list[object], name: str, reading: Reading) -> Listing:
    """A column such as `subset` may mean something else."""
    splits = {cell: split_of(cell) for cell in set(map(str, cells))}
    odd = sorted(cell for cell, split in splits.items() if not split)
    if odd and (reading.split_column or len(odd) < len(splits)):
        raise InputError(f"The split {odd[0]!r} in the column {name!r} is not train, val or test.")
    if "train" not in splits.values():
        return listing.noting(f"The column {name!r} names no training split, and is not used.")
    return replace(
        listing,
        splits=split_column(splits[str(cell)] or "train" for cell in cells),
        understood=f"{listing.understood.partition(': ')[0]} and splits in {name!r}.",
    )


def _images(file: Path) -> Iterator[bytes]:
    with opened(file) as content:
        if not (column := _image_column(content.schema_arrow)):
            raise InputError(f"{file} has no image column: a struct of 'bytes' and 'path'.")
        for batch in content.iter_batches(128, columns=[column], use_threads=False):
            yield from (cell or b"" for cell in batch[0].field("bytes").to_pylist())
