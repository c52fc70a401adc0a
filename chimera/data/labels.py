"""Turn a listing's labels into class positions or into numbers."""

import re
from typing import Any

import numpy as np

from chimera.errors import InputError
from chimera.runtime.images import Array


def as_columns(labels: Array) -> Array:
    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError("Some targets are NaN or infinite. Remove those rows, or fill them in.")
    return labels


def as_numbers(labels: Array) -> Array:
    try:
        return as_columns(labels.astype(np.float64))
    except (ValueError, TypeError) as error:
        raise InputError(f"Regression needs numbers as targets ({error}).") from error


def as_classes(labels: Array, known: tuple[str, ...]) -> tuple[tuple[str, ...], Array]:
    """The class names, which all splits share, and each item's position among them."""
    labels = as_columns(labels)
    if labels.shape[1] > 1:
        raise InputError(
            f"Each image has {labels.shape[1]} labels. Give one class for each image "
            "(y.argmax(1), if they are one-hot), or use --task regression."
        )
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    values, positions = np.unique(labels[:, 0], return_inverse=True)
    if known and values.dtype.kind in "iu":
        if values[0] < 0 or values[-1] >= len(known):
            raise InputError(
                f"Labels run from {values[0]} to {values[-1]}, but the data names {len(known)} "
                "classes. Remove the unlabelled rows."
            )
        return tuple(known[value] for value in values), positions
    names = [
        v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()
    ]
    if values.dtype.kind not in "OSU":
        return tuple(names), positions
    order = sorted(range(len(names)), key=lambda at: _natural(names[at]))
    return tuple(names[at] for at in order), np.argsort(order)[positions]


def _natural(name: str) -> list[Any]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
