"""Read the Parquet layout of Hugging Face image data sets."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chimera.data.dataset import SPLITS, Part, Source, Split
from chimera.errors import InputError
from chimera.runtime.images import Array, conform, decode

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


def parquet_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted([*path.glob("[!.]*.parquet"), *path.glob("data/[!.]*.parquet")])
    return [path] if path.suffix.lower() == ".parquet" else []


def read_parquet(path: Path) -> Source:
    """A file's split is the start of its name. Images take the shape of the first one."""
    images: dict[Split, list[Array]] = defaultdict(list)
    labels: dict[Split, list[Array]] = defaultdict(list)
    classes: tuple[str, ...] = ()
    for file in parquet_files(path):
        named = (s for s in SPLITS if path.is_dir() and file.name.lower().startswith(s))
        split: Split = next(named, "train")
        try:
            table = pq.read_table(file)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} is not a readable Parquet file: {error}") from error
        column = _label_column(table, file)
        classes = _class_names(table, column) or classes
        images[split] += _images(table, file)
        values = np.array(table[column].to_pylist())
        is_number = column == "target" and values.dtype.kind in "iu"
        labels[split].append(values.astype(float) if is_number else values)
    if not images["train"]:
        raise InputError(f"{path} has no training rows. Start a file's name with 'train'.")
    height, width = images["train"][0].shape[:2]
    shape = (max(image.shape[2] for image in images["train"]), height, width)
    parts = {
        split: Part(np.stack([conform(i, shape) for i in found]), np.concatenate(labels[split]))
        for split, found in images.items()
        if found
    }
    return Source(parts, classes)


def _label_column(table: pa.Table, file: Path) -> str:
    column = next((name for name in _LABEL_COLUMNS if name in table.column_names), None)
    if column is None:
        raise InputError(f"{file} has no 'label' or 'target' column, only {table.column_names}.")
    if table[column].null_count:
        raise InputError(f"{file} has {table[column].null_count} rows with no {column}.")
    return column


def _class_names(table: pa.Table, column: str) -> tuple[str, ...]:
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return tuple(metadata.get("info", {}).get("features", {}).get(column, {}).get("names", ()))


def _images(table: pa.Table, file: Path) -> list[Array]:
    columns = [
        field.name
        for field in table.schema
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    ]
    if not columns:
        raise InputError(f"{file} has no image column, which is a struct of 'bytes' and 'path'.")
    images = []
    for row, cell in enumerate(table[columns[0]].to_pylist()):
        try:
            images.append(decode((cell or {}).get("bytes") or b""))
        except ValueError as error:
            raise InputError(f"{file}, row {row}: {error}.") from error
    return images
