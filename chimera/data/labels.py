"""Turn a listing's labels into class positions or into numbers."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chimera.errors import InputError
from chimera.runtime.images import Array

MULTI_LABEL = "If an image can have several labels or none, give --task multilabel."
_FLAG = re.compile(r"true|false|[01]([.,]0*)?(e[+-]?0+)?", re.I)


def as_columns(labels: Array) -> Array:
    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError("Some targets are NaN or infinite. Remove those rows, or fill them in.")
    return labels


def as_numbers(labels: Array) -> Array:
    try:
        numbers = as_columns(labels.astype(np.float64))
    except (ValueError, TypeError) as error:
        raise InputError(f"Regression needs numbers as targets ({error}).") from error
    if (largest := np.abs(numbers).max(initial=0)) > np.finfo(np.float32).max:
        raise InputError(f"The target {largest:g} is past what float32 can hold. Rescale them.")
    return numbers


def are_flags(columns: Sequence[Sequence[object]]) -> bool:
    """Whether every cell is 0 or 1."""
    return all(_FLAG.fullmatch(str(cell)) for column in columns for cell in set(column))


def is_flag_array(labels: Array) -> bool:
    """Whether an array holds only 0, 1 and NaN."""
    return labels.dtype.kind in "biuf" and bool(np.isin(np.nan_to_num(labels), (0, 1)).all())


def is_one_hot(labels: Array) -> bool:
    return labels.shape[1] > 1 and is_flag_array(labels) and bool((labels.sum(1) == 1).all())


def from_flags(
    columns: Sequence[Sequence[object]], names: Sequence[str], place: Callable[[int], str]
) -> Array:
    """Each row's class, from a column of 0 or 1 for each. `place` names a row."""
    if not are_flags(columns):
        raise InputError(
            f"{', '.join(names)} are several labels for each image, and not only 0 and 1. "
            f"{MULTI_LABEL} For numbers, give --task regression."
        )
    flags = np.array([[str(cell)[0] in "1tT" for cell in column] for column in columns])
    if len(odd := np.flatnonzero(flags.sum(0) != 1)):
        raise InputError(
            f"{place(int(odd[0]))} has {flags[:, odd[0]].sum()} of the classes set, and "
            f"{len(odd):,} rows have other than one. {MULTI_LABEL}"
        )
    return np.array(names, object)[flags.argmax(0)]


def as_classes(labels: Array, known: tuple[str, ...]) -> tuple[tuple[str, ...], Array]:
    """The class names, which all splits share, and each item's position among them."""
    labels = as_columns(labels)
    if is_one_hot(labels):
        labels = labels.argmax(1)[:, None]
    if labels.shape[1] > 1:
        raise InputError(
            f"Each image has {labels.shape[1]} labels. {MULTI_LABEL} For numbers, give --task "
            "regression."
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
