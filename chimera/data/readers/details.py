"""Add to class folders the groups and splits that the tables beside them give."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from chimera.data.listing import Listing
from chimera.data.names import some, split_in
from chimera.data.options import NONE, Reading
from chimera.data.readers.columns import Columns, find_details
from chimera.data.readers.paths import Finder
from chimera.data.readers.table import read_rows
from chimera.errors import InputError


def with_details(folders: Listing, finder: Finder, tables: list[str]) -> Listing:
    """The folders keep their labels and their order. `tables` are those that name their images."""
    tree, parts = finder.tree, {}
    reading = replace(tree.reading, skip_bad=True)
    for name in tables:
        folder, file = posixpath.split(name)
        try:
            parts[name] = read_rows(
                tree.root / name, reading, finder, _find, folder, split_in(file)
            )
        except InputError:
            if {reading.group_column, reading.split_column} - {None, NONE}:
                raise
    listing = _with_splits(_with_groups(folders, parts), parts, reading)
    return listing.applying("path_column") if parts else listing


def _find(header: Sequence[str], reading: Reading, source: Path, path: int) -> Columns:
    """A column of groups that the user has not named is one of `Listing.subjects`."""
    columns = find_details(header, reading, source, path)
    return columns if reading.group_column else replace(columns, group=None)


def _using(listing: Listing, tables: list[str], role: str) -> Listing:
    return replace(
        listing,
        tables=tuple(dict.fromkeys([*listing.tables, *tables])),
        understood=f"{listing.understood[:-1]}, {role} in {some(tables)}.",
    )


def _with_groups(listing: Listing, parts: dict[str, Listing]) -> Listing:
    groups, subjects, used = dict[str, str](), dict[str, dict[str, str]](), []
    for name, part in parts.items():
        if part.groups is not None:
            groups.update(zip(part.files, part.groups, strict=True))
        for column, cells in part.subjects.items():
            if len(set(cells)) < len(set(part.files)):
                subjects.setdefault(column, {}).update(zip(part.files, cells, strict=True))
        if part.groups is not None or subjects.keys() & part.subjects.keys():
            used.append(name)
    if not used:
        return listing
    listing = _using(listing, used, "ids").applying("group_column")
    if not groups:
        columns = {
            column: np.array([cells.get(file, "") for file in listing.files], object)
            for column, cells in subjects.items()
        }
        return replace(listing, subjects={**columns, **listing.subjects})
    if lacking := [file for file in listing.files if file not in groups]:
        raise InputError(
            f"{len(lacking):,} images, such as {lacking[0]}, have no group in {some(used)}. Add "
            "them, or leave them out with --exclude GLOB."
        )
    return replace(listing, groups=np.array([groups[file] for file in listing.files], object))


def _with_splits(listing: Listing, parts: dict[str, Listing], reading: Reading) -> Listing:
    """Tables that put a file in two splits describe several folds. Unlisted files train."""
    assert listing.splits is not None
    if reading.split_column == NONE or (listing.splits.any() and not reading.split_column):
        return listing
    pairs, used = set[tuple[str, int]](), []
    for name, part in parts.items():
        assert part.splits is not None
        if part.splits.any() or split_in(posixpath.basename(name)) or reading.split_column:
            pairs.update(zip(part.files, part.splits.tolist(), strict=True))
            used.append(name)
    by_file = dict(pairs)
    splits = np.array([by_file.get(file, 0) for file in listing.files], np.int8)
    if len(by_file) < len(pairs) or 0 not in by_file.values() or not splits.any():
        return listing
    return _using(replace(listing, splits=splits), used, "splits").applying("split_column")
