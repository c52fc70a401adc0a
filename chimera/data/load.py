"""Turn `--data` into a checked and split data set."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from chimera.config import Settings, load_settings
from chimera.data.arrays import read_npz
from chimera.data.dataset import Dataset, Source
from chimera.data.idx import image_files, read_idx
from chimera.data.named import NAMED
from chimera.data.parquet import parquet_files, read_parquet
from chimera.data.splits import draw_splits
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.task import Task

log = logging.getLogger(__name__)

# Each reader comes with the test that recognises its format.
READERS: list[tuple[Callable[[Path], object], Callable[[Path], Source]]] = [
    (lambda path: path.suffix.lower() == ".npz", read_npz),
    (parquet_files, read_parquet),
    (image_files, read_idx),
]


def read(data: str) -> Source:
    """The rows of a named data set or a path."""
    if data in NAMED:
        return NAMED[data]()
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"No data at {path.resolve()}. Give a path, or one of {', '.join(NAMED)}.")
    for recognises, reader in READERS:
        if recognises(path):
            return reader(path)
    raise InputError(f"{path} is not an .npz file, and holds no Parquet or IDX files.")


def prepare(source: Source, settings: Settings | None = None) -> Dataset:
    """Check the rows, number the classes and draw the missing splits."""
    settings = settings or load_settings({})
    kind, val_share, test_share = settings.task, settings.val_share, settings.test_share
    _check(source)
    parts = {split: part for split, part in source.parts.items() if len(part.labels)}
    images = np.concatenate([part.images for part in parts.values()])
    labels = np.concatenate([part.labels.reshape(len(part.labels), -1) for part in parts.values()])
    owner = np.repeat(list(parts), [len(part.labels) for part in parts.values()])
    given = {split: np.flatnonzero(owner == split) for split in parts}
    shape = (images.shape[3], images.shape[1], images.shape[2])

    def split(strata: Array) -> dict:
        return draw_splits(
            given, strata, {"val": val_share, "test": test_share}, settings.split_seed
        )

    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError("Some targets are NaN or infinite. Remove those rows, or fill them in.")
    if kind == "classification" or (kind is None and labels.dtype.kind != "f"):
        names, targets = _classes(labels, source.classes, given["train"])
        return Dataset(Task("classification", shape, names), images, targets, split(targets))
    if labels.dtype.kind not in "buif":
        raise InputError("Regression needs numbers as targets, and these labels are text.")
    targets = labels.astype(np.float64)
    rows = split(np.zeros(len(targets)))
    train = targets[rows["train"]]
    if (np.ptp(train, axis=0) == 0).any():
        raise InputError("A target has one value in every training row, so nothing can be learnt.")
    names = tuple(str(column) for column in range(targets.shape[1]))
    centre, scale = tuple(train.mean(0).tolist()), tuple(train.std(0).tolist())
    return Dataset(Task("regression", shape, names, centre, scale), images, targets, rows)


def _check(source: Source) -> None:
    train = source.parts.get("train")
    if train is None or not train.images.size:
        raise InputError("The data has no training images.")
    for split, part in source.parts.items():
        if part.labels.shape[:1] != part.images.shape[:1]:
            raise InputError(f"{split} has {len(part.images)} images, {part.labels.size} labels.")
        if part.images.dtype.kind not in "buif" or not np.isfinite(part.images).all():
            raise InputError(f"The {split} images hold text, NaN or infinite values.")
        for what, found, wanted in (
            ("image", part.images.shape[1:], train.images.shape[1:]),
            ("label", part.labels[:1].size, train.labels[:1].size),
        ):
            if len(part.labels) and found != wanted:
                raise InputError(f"Each {what} is of size {wanted} in train, {found} in {split}.")


def _classes(labels: Array, known: tuple[str, ...], train: Array) -> tuple[tuple[str, ...], Array]:
    """The class names, which all splits share, and each row's position among them."""
    if labels.shape[1] > 1:
        raise InputError(
            f"Each image has {labels.shape[1]} labels. Give one class for each image "
            "(y.argmax(1), if they are one-hot), or use --task regression."
        )
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    values, targets = np.unique(labels[:, 0], return_inverse=True)
    if not known:
        names = tuple(v.decode() if isinstance(v, bytes) else str(v) for v in values.tolist())
    elif values.dtype.kind in "iu" and values[0] >= 0 and values[-1] < len(known):
        names = tuple(known[value] for value in values)
    else:
        raise InputError(
            f"Labels run from {values[0]} to {values[-1]}, but the data names {len(known)} "
            "classes. Remove the unlabelled rows."
        )
    counts = np.bincount(targets[train], minlength=len(names))
    if np.count_nonzero(counts) < 2:
        raise InputError(f"All training images are of one class, {names[counts.argmax()]!r}.")
    if rare := [name for name, count in zip(names, counts, strict=True) if count < 2]:
        log.warning("These classes have one training image or none: %s", ", ".join(rare[:20]))
    return names, targets
