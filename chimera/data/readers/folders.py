"""Read class folders, which may be inside folders for the splits."""

import logging
import sys
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.files import list_files, walk
from chimera.data.listing import SPLIT_NAMES, Listing, check_count
from chimera.data.options import Reading
from chimera.errors import InputError

log = logging.getLogger(__name__)


def read_folders(root: Path, reading: Reading, labelled: bool) -> Listing:
    """`CLASS/**/image`, or `SPLIT/CLASS/**/image`."""
    found: list[str] = []
    for file in walk(root):
        found.append(file)
        check_count(len(found), root)
    if not found:
        raise InputError(
            f"{root} holds no images, and no Parquet or IDX files. "
            "Put each class's images in a folder of their own, inside it."
        )
    tops = {file.partition("/")[0].lower() for file in found if file.count("/") > 1}
    by_split = any(SPLIT_NAMES.get(top) == "train" for top in tops) or (
        bool(tops) and tops <= set(SPLIT_NAMES)
    )
    files, labels, splits, strays = [], [], [], []
    for file in found:
        folders = file.split("/")[:-1]
        split = SPLIT_NAMES.get(folders.pop(0).lower()) if by_split and folders else "train"
        if split and folders:
            files.append(file)
            labels.append(sys.intern(unicodedata.normalize("NFC", folders[0])))
            splits.append(SPLITS.index(split))
        else:
            strays.append(file)
    if not files:
        raise InputError(
            f"The images in {root} are not in class folders. Put each class's images in a "
            "folder of their own, or give --data a table of paths and labels."
        )
    if strays:
        log.warning("%d images are in no class folder, such as %s.", len(strays), root / strays[0])
    listing = list_files(root, files)
    return replace(listing, labels=np.array(labels, object), splits=np.array(splits, np.int8))
