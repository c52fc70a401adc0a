"""Folders as version 1 of the reading took them, for the jobs that began with it."""

import unicodedata
from dataclasses import replace

import numpy as np

from chimera.data.files import is_image_name, list_files
from chimera.data.listing import Listing, split_column
from chimera.data.names import SPLIT_NAMES
from chimera.data.readers.parquet import parquet_files, read_parquet, split_at_start
from chimera.data.tree import Tree


def read_first_parquet(tree: Tree) -> Listing | None:
    if not (files := parquet_files(tree.root)):
        return None
    splits = [split_at_start(file.name) or "train" for file in files]
    return read_parquet(files, splits, tree.reading, tree.labelled)


def read_first_folders(tree: Tree) -> Listing | None:
    """`CLASS/**/image`, or `SPLIT/CLASS/**/image`, with no second look."""
    found = [f for f in tree.every_image if is_image_name(f) and not f.lower().endswith(".ima")]
    tops = {file.partition("/")[0].lower() for file in found if file.count("/") > 1}
    by_split = any(SPLIT_NAMES.get(top) == "train" for top in tops) or (
        bool(tops) and tops <= set(SPLIT_NAMES)
    )
    files, labels, splits = [], [], []
    for file in found:
        folders = file.split("/")[:-1]
        split = SPLIT_NAMES.get(folders.pop(0).lower()) if by_split and folders else "train"
        if split and folders:
            files.append(file)
            labels.append(unicodedata.normalize("NFC", folders[0]))
            splits.append(split)
    listing = list_files(tree.root, files)
    return replace(listing, labels=np.array(labels, object), splits=split_column(splits))
