"""Decide whether a listing's labels are classes, several labels or numbers, and read them so."""

import re
from typing import NamedTuple

import numpy as np

from chimera.data.checks import MANY_CLASSES
from chimera.data.labels import as_classes, as_numbers, is_flag_array, is_one_hot
from chimera.data.listing import Listing
from chimera.data.load import Source
from chimera.data.multilabel import are_intervals, as_flags, is_multilabel, joining
from chimera.data.names import means_unlabelled, quoted, some, words
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.targets.anomalies import ANOMALOUS
from chimera.runtime.targets.labels import SEPARATOR
from chimera.runtime.targets.numbers import outliers
from chimera.runtime.task import Kind

_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # a spreadsheet's
_MISSING = {"na", "n/a", "nan", "null", "none", "inf", "?", "-"}  # among numbers
ONE_CLASS = "Give two or more, or to learn from good images alone, give --task anomaly."
_CHOOSE = "Give --task classification or --task regression."


class Targets(NamedTuple):
    kind: Kind
    names: tuple[str, ...]  # of the classes, the labels or the numbers
    values: Array  # as a data set has them
    notes: list[str]


def read_targets(source: Source, asked: Kind | None) -> Targets:
    """Read the labels of the readable items. `asked` is the user's --task."""
    if masks := source.masks:
        return Targets("segmentation", masks.legend.names, masks.targets, [])
    listing, kept = source.listing, source.index.sizes > 0
    assert listing.labels is not None
    labels = listing.labels[kept]
    if listing.normal is not None:
        return Targets("anomaly", (ANOMALOUS,), labels, [])
    if asked == "multilabel" or (not asked and is_multilabel(listing)):
        names, flags = as_flags(listing)
        return Targets("multilabel", names, flags[kept], [])
    if asked == "regression" or (not asked and _are_numbers(listing, labels)):
        values, names = as_numbers(labels), listing.targets
        if len(names) != values.shape[1]:
            names = tuple(map(str, range(values.shape[1])))
        return Targets("regression", names, values, _outlier_note(listing, kept, values))
    names, positions = as_classes(labels, listing.classes)
    if len(names) == 1:
        problem = f"All images are of one class, {names[0]!r}. {ONE_CLASS}"
        raise InputError(" ".join((problem, *listing.notes)))
    if not asked and not listing.classes:
        _check_cells(names, listing.targets)
    return Targets("classification", names, positions, [])


def _are_numbers(listing: Listing, labels: Array) -> bool:
    """Floats are numbers, unless they are 0 and 1. Those that may number classes are refused."""
    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind != "f" or is_one_hot(labels):
        return False
    values = np.unique(labels)
    if (
        labels.shape[1] > 1
        or listing.scanner
        or len(values) < 2
        or (values != values.round()).any()
    ):
        return True
    if is_flag_array(values):
        return False
    few = len(values) <= MANY_CLASSES and len(values) < len(labels)
    if few or (_count_up(values) and 2 * len(values) <= len(labels)):
        holder = f"The column {listing.targets[0]!r}" if listing.targets else "The labels' array"
        raise InputError(
            f"{holder} holds {len(values):,} whole numbers, from {values[0]:.0f} to "
            f"{values[-1]:.0f}. They may be classes, grades or counts. {_CHOOSE}"
        )
    return True


def _count_up(values: Array) -> bool:
    """Whether sorted whole numbers run from 0 or 1 with no gap, as classes' numbers do."""
    return values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1


def _check_cells(names: tuple[str, ...], columns: tuple[str, ...]) -> None:
    """Refuse classes that may be something else. `columns` are those that hold them, if any."""
    joined = [name for name in names if SEPARATOR in name]
    if len(columns) == 1:
        joined += [name for mark in ";, " for name in joining(names, mark)]
        joined += names if are_intervals(names) else ()
        _check_column(names, columns[0])
    if joined:
        raise InputError(
            f"{quoted(joined)} may each be several labels, or a class of its own. Give --task "
            "multilabel or --task classification."
        )


def _check_column(names: tuple[str, ...], column: str) -> None:
    unlabelled = [name for name in names if means_unlabelled(name) or _ERROR.fullmatch(name)]
    texts = [name for name in names if not re.fullmatch(r"-?[\d.,]+", name)]
    if len(texts) == 1 and len(names) > 2 and texts[0].lower() in _MISSING:
        unlabelled += texts
    if unlabelled:
        raise InputError(
            f"If the label {unlabelled[0]!r} is a class, give --task classification. If not, "
            "empty its cells and give --skip-bad."
        )
    whole = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.0*)?", name) for name in names)  # 007 is a code
    if not whole or len(names) <= MANY_CLASSES or "id" in words(column):
        return
    values = np.unique(np.array(names, float))
    if not _count_up(values):
        raise InputError(
            f"The column {column!r} holds {len(values):,} whole numbers, from {values[0]:.0f} to "
            f"{values[-1]:.0f}. They may be classes, or measurements such as ages. {_CHOOSE}"
        )


def _outlier_note(listing: Listing, kept: Array, values: Array) -> list[str]:
    items, (rows, columns) = np.flatnonzero(kept), np.nonzero(outliers(values))
    places = [
        f"{listing.name(int(items[row]))} has {values[row, column]:g}"
        for row, column in zip(rows, columns, strict=True)
    ]
    if not places:
        return []
    return [
        f"Some targets lie far from all the others: {some(places)}. They do not set the scale or "
        "sway the fit, but reported errors include them. Correct any that are mistakes."
    ]


def centre_and_scale(train: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """What standardises each numeric target: its mean and deviation, without any outliers."""
    if (np.ptp(train, axis=0) == 0).any():
        raise InputError("A target has one value in every training row, so nothing can be learnt.")
    usual = ~outliers(train)
    return tuple(train.mean(0, where=usual).tolist()), tuple(train.std(0, where=usual).tolist())
