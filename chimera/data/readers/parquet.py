"""Read the Parquet layout of Hugging Face image data sets."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from chimera.data.dataset import SPLITS, Split
from chimera.data.listing import Listing, check_count, part_names, split_column
from chimera.data.names import cell_text, quoted, some, split_along, split_in, split_of
from chimera.data.options import Reading
from chimera.data.readers.cells import opened
from chimera.data.readers.columns import Columns, FindColumns, find, find_columns
from chimera.data.readers.filters import applied_filters, wanted
from chimera.data.readers.rows import SPLIT, Rows, described, usable_rows
from chimera.data.readers.tree import Tree
from chimera.data.splits.subjects import may_be_subjects
from chimera.errors import InputError
from chimera.runtime.images import Array, decode
from chimera.runtime.targets.labels import SEPARATOR


def parquet_files(path: Path) -> list[Path]:
    """Find the Parquet files that are the data, whatever else the folder holds."""
    if path.is_dir():
        return sorted([*path.glob("[!.]*.parquet"), *path.glob("data/[!.]*.parquet")])
    return [path] if path.suffix.lower() == ".parquet" else []


def _image_columns(schema: pa.Schema) -> list[str]:
    """Any that is named as a mask comes last."""
    structs = (field for field in schema if pa.types.is_struct(field.type))
    names = [field.name for field in structs if field.type.get_field_index("bytes") >= 0]
    return sorted(names, key=is_named_as_mask)


def is_named_as_mask(column: str) -> bool:
    return any(find([column], role, None) == 0 for role in ("mask", "label"))


def holds_images(file: Path) -> bool:
    """Whether a Parquet file holds images. Any other is a table of paths."""
    return bool(image_columns(file))


def image_columns(file: Path) -> list[str]:
    return _image_columns(_schema(file))


def read_parquet_folder(tree: Tree) -> Listing | None:
    """A file's name or folder gives its split."""
    names = [file.relative_to(tree.root).as_posix() for file in parquet_files(tree.root)]
    if not names and not tree.images:
        names = tree.ending(".parquet")
    filters = applied_filters(names, tree.reading)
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
    files = [tree.root / name for name in names]
    return read_parquet(files, splits, tree.reading, tree.labelled).applying(*filters)


def split_at_start(file: str) -> Split | None:
    return next((s for s in SPLITS if file.rpartition("/")[2].lower().startswith(s)), None)


def read_parquet(
    files: Sequence[Path], splits: Sequence[Split], reading: Reading, labelled: bool
) -> Listing:
    """Read files that hold the images themselves. `splits` has one for each file."""
    sizes, schemas = [], []
    for file in files:
        with opened(file) as content:
            sizes.append(content.metadata.num_rows)
            schemas.append(content.schema_arrow)
    check_count(sum(sizes), files[0].parent)
    images = _image_columns(schemas[0])
    if (chosen := find(images, "", reading.path_column or images[0])) is None:
        raise InputError(f"{files[0]} has images only in {quoted(images)}. Give --path-column one.")
    image = images.pop(chosen)
    homes = some([f"{file.name} is {split}" for file, split in zip(files, splits, strict=True)])
    listing = Listing(
        sum(sizes),
        part_names([str(file) for file in files], sizes),
        lambda: (content for file in files for content in image_cells(file, image)),
        decode,
        splits=split_column(splits, sizes),
        files=[str(file) for file in files],
        file_of=lambda content: (len(content), content[:2]),
        chosen=image.encode() if chosen else b"",
        understood=f"Read Parquet ({homes}): images in {image!r}",
        options=frozenset({"path_column", "label_column", "target_column"}),
    )
    if images:
        listing = listing.noting(
            f"The images in {quoted(images)} are not used. To read them in place of {image!r}, "
            "give --path-column. If they are masks, give --task segmentation."
        )
    if not labelled or not listing.count:
        return listing
    return with_columns(listing, image, reading, find_columns)


def _schema(file: Path) -> pa.Schema:
    with opened(file) as content:
        return content.schema_arrow


def with_columns(
    listing: Listing, image: str, reading: Reading, find_wanted: FindColumns
) -> Listing:
    """Add what the columns say of labels, groups and splits. `image` is that of the images."""
    assert listing.splits is not None
    files = list(map(Path, listing.files))
    schemas = list(map(_schema, files))
    fields = [field for schema in schemas for field in schema if field.type != pa.null()]
    types = {field.name: field.type for field in fields}
    header = list(dict.fromkeys(name for schema in schemas for name in schema.names))
    column_types = [types.get(name, pa.null()) for name in header]
    columns = find_wanted(header, reading, files[0], header.index(image))
    if any(
        header[at] in _image_columns(schemas[0]) for at in columns.labels * (not columns.guessed)
    ):
        raise InputError(f"The labels in {files[0]} are images. Give --task segmentation.")
    if columns.guessed:
        plain = tuple(at for at in columns.labels if not pa.types.is_nested(column_types[at]))
        columns = replace(columns, labels=plain)
    if len(set(listing.splits)) > 1 and not reading.split_column:
        columns = replace(columns, split=None)
    label, classes = None, list[str]()
    if len(columns.labels) == 1:
        label = _inner(column_types[columns.labels[0]])
        named = (_class_names(schema, header[columns.labels[0]]) for schema in schemas)
        classes = list(dict.fromkeys(name for names in named for name in names))
        if not reading.task and (classes or pa.types.is_floating(label)):
            columns = replace(columns, numbers=not classes)
    cells = pd.concat([_cells(file, header, columns, classes) for file in files], ignore_index=True)
    cells[SPLIT] = [SPLITS[at] for at in listing.splits]
    named_splits = set(map(split_of, set(cells.get(columns.split, ()))))
    if named_splits <= {"val", "test"} and not reading.split_column:  # one split's file, alone
        columns = replace(columns, split=None)
    rows = usable_rows(Rows(files[0], header, columns, cells, listing.name), reading)
    if len(rows.cells) < listing.count:
        listing = listing.only(cells.index.isin(rows.cells.index))
    listing = described(listing, rows)
    labels = np.asarray(listing.labels)
    if listing.groups is not None and columns.group is not None:
        listing = replace(listing, groups=_typed(listing.groups, column_types[columns.group]))
    if listing.multilabel:
        return replace(listing, labels=_named(labels, classes))
    if label is None or labels.dtype.kind != "O":
        return listing
    return replace(listing, labels=_typed(labels, label), classes=tuple(classes))


def _cells(file: Path, header: list[str], columns: Columns, classes: list[str]) -> pd.DataFrame:
    """The columns that may be needed, as text. A ClassLabel's numbers come to index `classes`."""
    subjects = [at for at, name in enumerate(header) if may_be_subjects(name)]
    needed = {*columns.labels, columns.group, columns.split, *subjects} - {columns.path}
    names = {at: header[at] for at in needed if at is not None}
    with opened(file) as content:
        values = content.read(list(names.values())).to_pydict()
        blank, schema = [None] * content.metadata.num_rows, content.schema_arrow
    if classes and (stored_names := _class_names(schema, label := header[columns.labels[0]])):
        # Two classes may share a name, as ImageNet's cranes do, and then they are one.
        places = dict(enumerate(map(classes.index, stored_names)))
        values[label] = [_renumbered(value, places, file) for value in values.get(label, blank)]
    texts = {at: [cell_text(v).strip() for v in values.get(n, blank)] for at, n in names.items()}
    return pd.DataFrame(texts, index=range(len(blank)), dtype=object)


def _renumbered(value: object, places: dict[int, int], file: Path) -> object:
    if isinstance(value, list):
        return [_renumbered(item, places, file) for item in value]
    if not isinstance(value, int) or value < 0:
        return value
    if value not in places:
        raise InputError(f"{file} has the label {value}, but names only {len(places)} classes.")
    return places[value]


def _inner(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items, or of a dictionary's values."""
    return getattr(kind, "value_type", kind)


def _typed(cells: Array, kind: pa.DataType) -> Array:
    """Numbers and booleans are read as such, since they sort otherwise than their text."""
    with suppress(ValueError, OverflowError):  # the files differ in their types
        if pa.types.is_integer(_inner(kind)):
            return cells.astype(np.int64)
        if pa.types.is_floating(_inner(kind)):
            return cells.astype(float)
    return cells == "true" if pa.types.is_boolean(kind) else cells


def _named(labels: Array, classes: list[str]) -> Array:
    """Several labels' numbers become the names that the files give them."""
    names = {str(at): name for at, name in enumerate(classes)}
    if labels.dtype.kind != "O" or not names:
        return labels
    cells = (cell.split(SEPARATOR) for cell in labels[:, 0])
    return np.array([[SEPARATOR.join(names.get(n, n) for n in cell)] for cell in cells], object)


def _class_names(schema: pa.Schema, column: str) -> tuple[str, ...]:
    """Those of a ClassLabel, or of a list of them."""
    try:
        feature = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return tuple(map(str, feature["names"]))
    except (ValueError, LookupError, TypeError, AttributeError):  # the names are optional
        return ()


def image_cells(file: Path, column: str) -> Iterator[bytes]:
    with opened(file) as content:
        if column not in _image_columns(content.schema_arrow):
            raise InputError(f"{file} has no images in {column!r}, as the files beside it have.")
        for batch in content.iter_batches(128, columns=[column], use_threads=False):
            yield from (cell or b"" for cell in batch[0].field("bytes").to_pylist())
