"""Check decoded rows, settle their task, and split them."""

import logging
from dataclasses import replace

import numpy as np

from chimera.data.dataset import SPLITS, Dataset, Split
from chimera.data.labels import as_classes, as_numbers
from chimera.data.load import Source
from chimera.data.options import Splitting
from chimera.data.splits import draw_splits, hold_back
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.task import Task

log = logging.getLogger(__name__)
_IMBALANCE = 5  # the largest class over the smallest


def prepare(source: Source, splitting: Splitting | None = None) -> Dataset:
    splitting, listing, index = splitting or Splitting(), source.listing, source.index
    assert listing.labels is not None and listing.splits is not None
    kept = index.sizes > 0
    sizes, hashes, labels = index.sizes[kept], index.hashes[kept], listing.labels[kept]
    given = {s: np.flatnonzero(listing.splits[kept] == at) for at, s in enumerate(SPLITS)}
    given = {split: items for split, items in given.items() if len(items)}
    if "train" not in given:
        raise InputError("The data has no training images.")
    named = listing.groups_by(splitting.group_by)
    groups = None if named is None else _numbered(named[kept], given)
    shape, volumes = index.layout.shape, bool(sizes.max() > 1)
    if splitting.task == "regression" or (not splitting.task and labels.dtype.kind == "f"):
        targets = as_numbers(labels)
        items = draw_splits(given, np.zeros(len(targets), int), groups, splitting)
        task = _regression(shape, listing.targets, targets[items["train"]])
        own = listing.scanner["protocol"]["tolerance"] if listing.scanner else None
        task = replace(task, tolerance=splitting.tolerance or own, scanner=listing.scanner)
    else:
        names, targets = as_classes(labels, listing.classes)
        task = _classification(shape, names, targets[given["train"]])
        items = draw_splits(given, targets, groups, splitting)
    if len(hashes) > 3 and len(np.unique(hashes)) == 1:
        raise InputError(
            "All images have the same pixels. If they differ only in transparency, which is "
            "dropped, save them on a solid background."
        )
    owners, rows = np.repeat(np.arange(len(sizes)), sizes), items
    if volumes:
        rng = np.random.default_rng(splitting.split_seed)
        rows = {s: rng.permutation(np.flatnonzero(np.isin(owners, items[s]))) for s in SPLITS}
    notes = _shared_images(hashes, items)
    if listing.loose and groups is None:
        notes.append(
            "The files have no groups. If several show one subject, the scores are inflated: "
            "give --group-by or a group column."
        )
    share = splitting.hold_back
    if share is None:
        share = 0.5 if volumes and groups is not None else 0
    groups = np.arange(len(sizes)) if groups is None else groups
    rows["val"], held = hold_back(rows["val"], groups[owners[rows["val"]]], share)
    if splitting.hold_back and not held:
        raise InputError("--hold-back needs two validation groups or more. Raise --val-share.")
    return Dataset(
        task=with_metric(replace(task, volumes=volumes), splitting.metric),
        images=source.images,
        targets=targets[owners],
        rows=rows,
        items=owners,
        hashes=hashes,
        groups=groups,
        notes=tuple(notes),
        held_back=held,
    )


def with_metric(task: Task, metric: str | None) -> Task:
    """Classes are weighted for balanced accuracy, and never for plain accuracy or the loss."""
    if metric is None:
        return task
    if (metric == "mae") == task.classifies:
        usable = "accuracy, balanced_accuracy, auc or loss" if task.classifies else "mae"
        raise InputError(f"The metric {metric} does not suit {task.kind}. Use {usable}.")
    balanced = task.balanced if metric == "auc" else metric == "balanced_accuracy"
    return replace(task, metric=metric, balanced=balanced)


def _classification(shape: tuple[int, int, int], names: tuple[str, ...], train: Array) -> Task:
    counts = np.bincount(train, minlength=len(names))
    if np.count_nonzero(counts) < 2:
        raise InputError(
            f"All training images are of one class, {names[counts.argmax()]!r}. Give two or more."
        )
    if rare := [name for name, count in zip(names, counts, strict=True) if count < 2]:
        log.warning("These classes have one training image or none: %s", ", ".join(rare[:20]))
    lopsided = counts.max() > _IMBALANCE * counts[counts > 0].min()
    task = Task("classification", shape, names)
    return with_metric(task, "balanced_accuracy" if lopsided else "accuracy")


def _regression(shape: tuple[int, int, int], names: tuple[str, ...], train: Array) -> Task:
    if (np.ptp(train, axis=0) == 0).any():
        raise InputError("A target has one value in every training row, so nothing can be learnt.")
    if len(names) != train.shape[1]:
        names = tuple(map(str, range(train.shape[1])))
    centre, scale = tuple(train.mean(0).tolist()), tuple(train.std(0).tolist())
    return Task("regression", shape, names, centre, scale, "mae")


def _numbered(groups: Array, given: dict[Split, Array]) -> Array:
    names, numbers = np.unique(groups, return_inverse=True)
    homes = sum(np.bincount(numbers[items], minlength=len(names)) > 0 for items in given.values())
    if len(torn := names[np.asarray(homes) > 1]):
        raise InputError(
            f"{len(torn)} groups are in more than one of the data's splits, such as "
            f"{', '.join(map(str, torn[:5]))}. Move each into one, or let Chimera draw the splits."
        )
    return numbers


def _shared_images(hashes: Array, items: dict[Split, Array]) -> list[str]:
    seen = {s: np.isin(hashes[items[s]], hashes[items["train"]]).sum() for s in SPLITS[1:]}
    words = {"val": "validation", "test": "test"}
    return [
        f"{count:,} of the {words[split]} images are also in training, which inflates the score."
        for split, count in seen.items()
        if count
    ]
