"""Read `.npz` files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from chimera.data.dataset import Part, Source, Split
from chimera.errors import InputError
from chimera.runtime.images import Array

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
_PAIRS: list[tuple[Split, str, str]] = [("train", "x", "y"), ("train", "images", "labels")]
_PAIRS += [
    (split, images.format(name), labels.format(name))
    for name, split in _SPLIT_NAMES.items()
    for images, labels in (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
]


def load_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an `.npz` file under lower-case names, or an `.npy` file's under `x`."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return {name.lower(): loaded[name] for name in loaded.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. "
            "Save arrays of numbers or strings with numpy.savez."
        ) from error


def image_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a file that are images, by their names."""
    arrays = load_arrays(path)
    found = {name: arrays[name] for _, name, _ in _PAIRS if name in arrays}
    if not found:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}; name the images x.")
    return found


def read_npz(path: Path) -> Source:
    """`x` and `y`, or `x_train`, `y_train` and so on, or MedMNIST's names."""
    arrays = load_arrays(path)
    parts: dict[Split, Part] = {}
    for split, images, labels in _PAIRS:
        if images in arrays and labels not in arrays:
            raise InputError(f"{path} has {images} but no {labels}. Add the labels.")
        if images in arrays:
            parts[split] = Part(channels_last(arrays[images]), arrays[labels])
    if "train" not in parts:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. "
            "Name the arrays x and y, or x_train, y_train, x_test, y_test."
        )
    return Source(parts)


def channels_last(images: Array) -> Array:
    """N x H x W x C. The channel axis is the end that is the odd one out, else the shorter."""
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4:
        raise InputError(
            f"The images have shape {images.shape}. Give N x H x W, N x H x W x C or N x C x H x W."
        )
    first, middle, last = images.shape[1:]
    leading = first != middle and (middle == last or first < last)
    return images.transpose(0, 2, 3, 1) if leading else images
