"""The data sets that `--data` knows by name."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from chimera.data.arrays import channels_last
from chimera.data.dataset import Part, Source, Split
from chimera.errors import InputError


def _digits() -> Source:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    return Source({"train": Part(digits.images[..., None].astype(np.uint8), digits.target)})


def _download(name: str) -> Source:
    from torchvision import datasets  # likewise

    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "chimera"
    parts: dict[Split, Part] = {}
    for split in ("train", "test"):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                found = getattr(datasets, name)(folder, train=split == "train", download=True)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{name} could not be downloaded to {folder}; is this machine offline? "
                "Connect once, or give --data a local copy as Parquet, IDX files or .npz."
            ) from error
        parts[split] = Part(channels_last(np.asarray(found.data)), np.asarray(found.targets))
    return Source(parts, tuple(found.classes))


NAMED: dict[str, Callable[[], Source]] = {
    "digits": _digits,
    "cifar10": partial(_download, "CIFAR10"),
    "fashion-mnist": partial(_download, "FashionMNIST"),
}
