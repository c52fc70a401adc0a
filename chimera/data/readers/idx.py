"""Read a folder of MNIST-style IDX files, gzipped or plain."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chimera.data.dataset import Split
from chimera.data.listing import Listing
from chimera.data.options import Reading
from chimera.data.readers.arrays import Part, Stored, list_parts
from chimera.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_SPLIT_WORDS: dict[str, Split] = {"t10k": "test", "test": "test", "val": "val", "train": "train"}


def idx_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*images[-.]idx[34]*") if path.is_file())


def read_idx(folder: Path, reading: Reading, labelled: bool) -> Listing:
    """Pairs such as `train-images-idx3-ubyte` and `train-labels-idx1-ubyte`."""
    parts: dict[Split, Part] = {}
    for images in idx_files(folder):
        prefix = images.name.partition("images")[0]
        labels = sorted(p for p in folder.iterdir() if p.name.startswith(prefix + "labels"))
        if labelled and not labels:
            raise InputError(f"{images} has no {prefix}labels file beside it.")
        split: Split = next((s for word, s in _SPLIT_WORDS.items() if word in prefix), "train")
        if split not in parts:  # torchvision keeps each file twice, gzipped and plain
            classes = _array(labels[0]).whole() if labelled else None
            parts[split] = Part(str(images), split, _array(images), classes)
    return list_parts(list(parts.values()), idx_files(folder))


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield stream
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, struct.error, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a complete IDX file ({error}). Fetch it again.") from error


def _array(path: Path) -> Stored:
    with _open(path) as stream:
        code, axes = struct.unpack(">xxBB", stream.read(4))
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        return Stored(partial(_open, path), 4 + 4 * axes, shape, np.dtype(_TYPES[code]))
