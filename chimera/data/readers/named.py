"""The data sets that `--data` knows by name."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.decoding.cache import cache_folder
from chimera.data.listing import Listing
from chimera.data.readers.arrays import Part, list_parts
from chimera.errors import InputError


def _digits() -> Listing:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    part = Part("digits", "train", digits.images.astype(np.uint8), digits.target)
    return replace(list_parts([part]), understood="Read scikit-learn's digits.")


def _download(name: str) -> Listing:
    from torchvision import datasets  # likewise

    folder, parts = cache_folder(), []
    for split in (SPLITS[0], SPLITS[2]):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                dataset = getattr(datasets, name)(folder, train=split == "train", download=True)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{name} could not be downloaded to {folder}; is this machine offline? "
                "Connect once, or give --data a local copy as Parquet, IDX files or .npz."
            ) from error
        parts.append(Part(split, split, np.asarray(dataset.data), np.asarray(dataset.targets)))
    understood = f"Read torchvision's {name}, with its own test split."
    return replace(list_parts(parts), classes=tuple(dataset.classes), understood=understood)


NAMED: dict[str, Callable[[], Listing]] = {
    "digits": _digits,
    "cifar10": partial(_download, "CIFAR10"),
    "fashion-mnist": partial(_download, "FashionMNIST"),
}
