"""Reduce any labels to good or anomalous, for a job that learns from the good images alone."""

from dataclasses import replace

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.labels import as_classes
from chimera.data.listing import Listing
from chimera.data.multilabel import as_flags, is_multilabel
from chimera.data.names import means_good, quoted
from chimera.errors import InputError
from chimera.runtime.images import Array

_EVERY = "*"


def trains_on_good_alone(listing: Listing) -> bool:
    """Whether this is MVTec's layout: only the class `good` trains, and the test has others."""
    assert listing.labels is not None and listing.splits is not None
    if listing.marked or listing.multilabel or listing.labels.size != listing.count:
        return False
    if listing.labels.dtype.kind == "f" or not listing.splits.any():
        return False
    names, positions = as_classes(listing.labels, listing.classes)
    trained = {names[at].lower() for at in set(positions[listing.splits == 0].tolist())}
    return trained == {"good"} and len(names) > 1


def as_anomalies(listing: Listing, normal: tuple[str, ...], known: tuple[str, ...]) -> Listing:
    """Give each item the label 1 if it is anomalous, and otherwise 0.

    `normal` are the classes that the user named as good, and `known` those of a model.
    """
    if listing.labels is None or not any(listing.labels.ravel().astype(str)):
        return _all_good(listing, normal)
    if several := is_multilabel(listing):
        names, flags = as_flags(listing)
    else:
        names, positions = as_classes(listing.labels, listing.classes)
        flags = positions[:, None] == np.arange(len(names))
    good = _named(names, normal) if normal else [n for n in names if n in known or means_good(n)]
    if not (good or several or known):
        good = _only_training_class(names, flags[np.asarray(listing.splits) == 0])
    others = flags[:, [name not in good for name in names]].astype(np.float32)
    anomalous = (others == 1).any(1)
    what = f"those of {quoted(good)}" if good else "those with no label" if several else "none"
    listing = replace(listing, labels=anomalous[:, None].astype(np.float32), normal=tuple(good))
    listing = replace(listing, multilabel=False, classes=())
    listing = listing.noting(f"Of the images, {what} count as good, and the others as anomalous.")
    if (unsure := ~anomalous & np.isnan(others).any(1)).any():
        note = f"{unsure.sum():,} images have an unknown label and no other, and are left out."
        return listing.only(~unsure).noting(note)
    return listing


def _all_good(listing: Listing, normal: tuple[str, ...]) -> Listing:
    """Images with no labels. A test split may hold anything, so it cannot be scored."""
    if normal and _EVERY not in normal:
        raise InputError("This data has no classes, so all of it is good. Leave out --normal.")
    listing = replace(listing, labels=np.zeros((listing.count, 1), np.float32), normal=())
    listing = listing.noting("The images have no labels, so all count as good.")
    tested = np.asarray(listing.splits) == SPLITS.index("test")
    if not tested.any() or tested.all():
        return listing
    note = f"The {tested.sum():,} test images are left out, since nothing says which are good."
    return listing.only(~tested).noting(note)


def _named(names: tuple[str, ...], normal: tuple[str, ...]) -> list[str]:
    if _EVERY in normal:
        return list(names)
    by_case = {name.casefold(): name for name in names} | {name: name for name in names}
    matches = [by_case.get(name) or by_case.get(name.casefold()) for name in normal]
    if None in matches:
        raise InputError(
            f"--normal {normal[matches.index(None)]} is no class here. There are "
            f"{quoted(names, 20)}."
        )
    return list(filter(None, matches))


def _only_training_class(names: tuple[str, ...], flags: Array) -> list[str]:
    if len(trained := np.flatnonzero(flags.any(0))) != 1:
        raise InputError(
            f"Which of {quoted(names, 20)} are the good images? Give --normal CLASS for each such "
            f"class, or --normal '{_EVERY}' if all are."
        )
    return [names[trained[0]]]


def rare_first(rows: Array, flags: Array) -> Array:
    """Take good and anomalous rows in turns, so that the first rows have all of the rarer kind."""
    turns = np.where(flags, flags.cumsum(), (~flags).cumsum())
    return rows[turns.argsort(kind="stable")]
