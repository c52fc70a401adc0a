"""Read the Parquet layout of Hugging Face image data sets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chimera.data.dataset import SPLITS, Split
from chimera.data.listing import Listing, check_count, part_names, split_column
from chimera.data.options import Reading
from chimera.data.readers.columns import find_columns
from chimera.errors import InputError
from chimera.runtime.images import Array, decode


def parquet_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted([*path.glob("[!.]*.parquet"), *path.glob("data/[!.]*.parquet")])
    return [path] if path.suffix.lower() == ".parquet" else []


@contextmanager
def _open(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as opened:
            yield opened
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is not a readable Parquet file: {error}") from error


def read_parquet(path: Path, reading: Reading, labelled: bool) -> Listing:
    """A file's split is the start of its name."""
    files, sizes = parquet_files(path), []
    splits: list[Split] = []
    for file in files:
        named = (s for s in SPLITS if path.is_dir() and file.name.lower().startswith(s))
        splits.append(next(named, "train"))
        with _open(file) as opened:
            sizes.append(opened.metadata.num_rows)
            schema = opened.schema_arrow
    check_count(sum(sizes), path)
    listing = Listing(
        sum(sizes),
        part_names([str(file) for file in files], sizes),
        lambda: (content for file in files for content in _images(file)),
        decode,
        splits=split_column(splits, sizes),
        files=[str(file) for file in files],
    )
    if not labelled:
        return listing
    columns = find_columns(schema.names, reading, path)
    names = [schema.names[at] for at in columns.labels]
    labels = np.column_stack([_column(files, name) for name in names])
    if columns.numbers and labels.dtype.kind in "iu":
        labels = labels.astype(float)
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = about.get("info", {}).get("features", {}).get(names[0], {}).get("names", ())
    groups = None if columns.group is None else _column(files, schema.names[columns.group])
    return replace(
        listing, labels=labels, groups=groups, classes=tuple(classes), targets=tuple(names)
    )


def _column(files: list[Path], name: str) -> Array:
    parts = []
    for file in files:
        with _open(file) as opened:
            table = opened.read([name])
        if not table.num_columns or table[name].null_count:
            raise InputError(f"{file} has rows with no {name}. Fill them in, or remove them.")
        values = table[name].to_numpy()
        parts.append(np.stack(values) if pa.types.is_nested(table[name].type) else values)
    return np.concatenate(parts)


def _images(file: Path) -> Iterator[bytes]:
    with _open(file) as opened:
        columns = [
            field.name
            for field in opened.schema_arrow
            if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
        ]
        if not columns:
            raise InputError(f"{file} has no image column: a struct of 'bytes' and 'path'.")
        for batch in opened.iter_batches(128, columns=columns[:1], use_threads=False):
            yield from (cell or b"" for cell in batch[0].field("bytes").to_pylist())
