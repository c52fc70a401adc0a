"""Add to class folders the validation or test images that only a table labels."""

import posixpath
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.listing import Listing, split_column
from chimera.data.names import some, split_along
from chimera.data.readers.columns import find_columns
from chimera.data.readers.files import list_files
from chimera.data.readers.folders import read_folders
from chimera.data.readers.paths import Finder
from chimera.data.readers.table import read_rows
from chimera.errors import InputError

_GUESSES = re.compile("pred|result|output|pseudo|sample", re.I)


def with_held_out(folders: Listing, finder: Finder, tables: list[str]) -> Listing:
    """Add the images that a table labels to those in class folders.

    Such a table is named after its split, and calls the classes as the folders do.
    """
    assert folders.labels is not None and folders.splits is not None
    tree = finder.tree
    lacking = {split for at, split in enumerate(SPLITS) if at and at not in folders.splits}
    if len(tree.images) == folders.count or lacking.isdisjoint(map(split_along, tables)):
        return folders
    by_folder = dict(zip(folders.files, folders.labels, strict=True))
    classes = {name: name for name in set(folders.labels)}
    classes = {name.lstrip("0") or "0": name for name in classes if name.isdigit()} | classes
    rest, rows, used = set(tree.images) - by_folder.keys(), [], []
    for name in tables:
        split, labels = split_along(name), _labels(finder, name, classes)
        if any(by_folder.get(file, label) != label for file, label in labels):
            return folders  # the same names stand for other classes there
        listed = [(file, label, split) for file, label in labels if file in rest]
        if listed and split in lacking and not _GUESSES.search(posixpath.basename(name)):
            rows += listed
            used.append(name)
    if not rows:
        return folders
    files, names, splits = zip(*rows, strict=True)
    return replace(
        list_files(tree.root, [*folders.files, *files]),
        labels=np.concatenate([folders.labels, np.array(names, object)]),
        splits=np.concatenate([folders.splits, split_column(splits)]),
        understood=f"{folders.understood[:-1]}, with {len(rows):,} more images from {some(used)}.",
        notes=(read_folders(tree, set(files)) or folders).notes,
        tables=tuple(used),
        doubt=folders.doubt,
        subjects={
            name: np.concatenate([column, np.full(len(files), "", object)])
            for name, column in folders.subjects.items()
        },
    )


def _labels(finder: Finder, name: str, classes: dict[str, str]) -> list[tuple[str, str]]:
    """Each row's file and class. None if any is unknown, or all have one, as placeholders do."""
    tree, folder, split = finder.tree, posixpath.dirname(name), split_along(name)
    reading = replace(tree.reading, task="classification")
    with suppress(InputError, OSError):
        rows = read_rows(tree.root / name, reading, finder, find_columns, folder, split, 1, classes)
        assert rows.labels is not None
        names = set(labels := rows.labels.ravel())
        if len(names) > 1 and names <= classes.keys() and all(map(finder.is_image, rows.files)):
            return [(file, classes[label]) for file, label in zip(rows.files, labels, strict=True)]
    return []
