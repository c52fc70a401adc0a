"""Read labels, and splits, from the files' paths."""

import posixpath
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chimera.data.listing import Listing, captured, split_column
from chimera.data.names import awaits_labels, printable, split_along
from chimera.data.readers.files import list_files
from chimera.data.readers.hints import check_training_classes
from chimera.data.readers.tree import Tree
from chimera.errors import InputError
from chimera.runtime.images import Array


def read_by_pattern(tree: Tree) -> Listing | None:
    """Read labels with --label-by. A folder in which nothing matches is unlabelled."""
    if not (pattern := tree.reading.label_by) or not tree.images:
        return None
    captures = captured(pattern, tree.images)
    if not any(captures):  # the pattern may start with ^ at the file's name
        captures = captured(pattern, (file.rpartition("/")[2] for file in tree.images))
    labels = {file: label for file, label in zip(tree.images, captures, strict=True) if label}
    for folder, files in tree.folders.items():
        missed = [file for file in files if file not in labels]
        if missed and not (labels and missed == files and any(map(awaits_labels, folder))):
            raise InputError(
                f"--label-by '{pattern}' does not match {missed[0]}. It must match all, so mend "
                "it, or leave such files out with --exclude GLOB."
            )
    names = np.array([printable(unicodedata.normalize("NFC", n)) for n in labels.values()], object)
    splits, notes = splits_by_folder(list(labels), names), tree.notes
    if len(labels) < len(captures):
        notes.append(
            f"{len(captures) - len(labels):,} images, such as "
            f"{next(file for file in tree.images if file not in labels)}, do not match "
            "--label-by, and are left out as unlabelled."
        )
    listing = replace(
        list_files(tree.root, list(labels)),
        labels=names,
        splits=splits,
        understood=f"Read with labels from the files' paths{', in splits' * bool(splits.any())}.",
        notes=tuple(notes),
        options=frozenset({"label_by"}),
    )
    check_training_classes(tree, listing)
    return listing


def splits_by_folder(files: Sequence[str], labels: Array) -> Array:
    """Find each file's split from its folders.

    All are for training, unless each file is in a split's folder and those are not classes.
    """
    folders = [file.rpartition("/")[0] for file in files]
    distinct = list(set(folders))
    shared = len(posixpath.commonpath([folder.lstrip("/") for folder in distinct] or [""]))
    named = {folder: split_along(folder.lstrip("/")[shared:]) for folder in distinct}
    if "train" in named.values() and None not in named.values():
        splits = split_column(named[folder] or "train" for folder in folders)
        train, held = (set(labels[rows].ravel()) for rows in (splits == 0, splits > 0))
        if len(train) > 1 or train & held:
            return splits
    return np.zeros(len(files), np.int8)
