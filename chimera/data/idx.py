"""Read a folder of MNIST-style IDX files, gzipped or plain."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np

from chimera.data.arrays import channels_last
from chimera.data.dataset import Part, Source, Split
from chimera.errors import InputError
from chimera.runtime.images import Array

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_SPLIT_WORDS: dict[str, Split] = {"t10k": "test", "test": "test", "val": "val", "train": "train"}


def image_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*images[-.]idx[34]*"))


def read_idx(folder: Path) -> Source:
    """Pairs such as `train-images-idx3-ubyte` and `train-labels-idx1-ubyte`."""
    parts: dict[Split, Part] = {}
    for images in image_files(folder):
        prefix = images.name.partition("images")[0]
        labels = sorted(p for p in folder.iterdir() if p.name.startswith(prefix + "labels"))
        if not labels:
            raise InputError(f"{images} has no {prefix}labels file beside it.")
        split: Split = next((s for word, s in _SPLIT_WORDS.items() if word in prefix), "train")
        if split not in parts:  # torchvision keeps each file twice, gzipped and plain
            parts[split] = Part(channels_last(_read(images)), _read(labels[0]))
    return Source(parts)


def _read(path: Path) -> Array:
    try:
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        code, axes = struct.unpack_from(">xxBB", content)
        shape = struct.unpack_from(f">{axes}I", content, 4)
        return np.frombuffer(content, _TYPES[code], offset=4 + 4 * axes).reshape(shape)
    except (OSError, EOFError, zlib.error, struct.error, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a complete IDX file ({error}). Fetch it again.") from error
