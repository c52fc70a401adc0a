"""Decide whether a listing's labels are classes, several labels or numbers, and read them so."""

from typing import NamedTuple

import numpy as np

from chimera.data.checks import check_numbers
from chimera.data.labels import as_classes, as_numbers
from chimera.data.listing import Listing
from chimera.data.multilabel import as_flags, is_multilabel
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.task import Kind


class Targets(NamedTuple):
    kind: Kind
    names: tuple[str, ...]  # of the classes, the labels or the numbers
    values: Array  # as a data set has them
    notes: list[str]


def read_targets(listing: Listing, kept: Array, asked: Kind | None) -> Targets:
    """Read the labels of the items at which `kept` is true. `asked` is the user's --task."""
    assert listing.labels is not None
    labels = listing.labels[kept]
    if asked == "multilabel" or (not asked and is_multilabel(listing)):
        names, flags = as_flags(listing)
        return Targets("multilabel", names, flags[kept], [])
    if asked == "regression" or (not asked and labels.dtype.kind == "f"):
        values, names = as_numbers(labels), listing.targets
        if len(names) != values.shape[1]:
            names = tuple(map(str, range(values.shape[1])))
        return Targets("regression", names, values, [] if asked else check_numbers(values))
    return Targets("classification", *as_classes(labels, listing.classes), [])


def centre_and_scale(train: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """What standardises each numeric target."""
    if (np.ptp(train, axis=0) == 0).any():
        raise InputError("A target has one value in every training row, so nothing can be learnt.")
    return tuple(train.mean(0).tolist()), tuple(train.std(0).tolist())
