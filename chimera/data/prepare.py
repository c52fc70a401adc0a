"""Check decoded rows, settle their task, and split them."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from chimera.data.checks import Classes, check_classes, check_numbers
from chimera.data.dataset import SPLITS, Dataset, Split
from chimera.data.labels import as_classes, as_numbers
from chimera.data.load import Source
from chimera.data.multilabel import as_flags, check_labels, is_multilabel, rarest
from chimera.data.names import printable, some
from chimera.data.options import Splitting
from chimera.data.splits import draw_splits, hold_back
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.ranges import value_range
from chimera.runtime.task import Task

log = logging.getLogger(__name__)
_IMBALANCE = 5  # the largest class over the smallest
_SAMPLED_VALUES = 2**26  # that show the range
_WORDS = {"val": "validation", "test": "test"}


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
    shape, volumes, notes = index.layout.shape, bool(sizes.max() > 1), list(listing.notes)
    ungrouped = groups is None and index.subjects is None
    twins = (
        source.twins
        if splitting.twins and ungrouped and not volumes and listing.dims == 2
        else None
    )

    def name(item: int) -> str:
        return listing.name(int(np.flatnonzero(kept)[item]))

    def draw(strata: Array) -> tuple[dict[Split, Array], Array | None]:
        if twins is not None:
            return _by_twins(given, strata, twins, splitting, notes, name)
        if groups is not None or index.subjects is None:
            return draw_splits(given, strata, groups, splitting), groups
        return _by_subject(given, strata, index.subjects[kept], splitting, notes)

    if splitting.task == "multilabel" or (not splitting.task and is_multilabel(listing)):
        names, targets = as_flags(listing)
        splitting, targets = replace(splitting, task="multilabel"), targets[kept]
        items, groups = draw(rarest(targets))
        notes += check_labels(names, targets[items["train"]], targets[items["val"]])
        task = Task("multilabel", shape, names, metric="average_precision")
    elif splitting.task == "regression" or (not splitting.task and labels.dtype.kind == "f"):
        targets = as_numbers(labels)
        notes += [] if splitting.task else check_numbers(targets)
        items, groups = draw(np.zeros(len(targets), int))
        task = _regression(shape, listing.targets, targets[items["train"]])
        own = listing.scanner["protocol"]["tolerance"] if listing.scanner else None
        task = replace(task, tolerance=splitting.tolerance or own, scanner=listing.scanner)
    else:
        names, targets = as_classes(labels, listing.classes)
        task = _classification(shape, names, targets[given["train"]])
        if listing.version > 1:
            notes += check_classes(
                Classes(names, targets, given, hashes, name, bool(splitting.task))
            )
        items, groups = draw(targets)
        notes += _absent_from_validation(names, targets, items)
    if len(hashes) > 3 and len(np.unique(hashes)) == 1:
        raise InputError(
            "All images have the same pixels. If they differ only in transparency, which is "
            "dropped, save them on a solid background."
        )
    owners, rows = np.repeat(np.arange(len(sizes)), sizes), items
    if volumes:
        rng = np.random.default_rng(splitting.split_seed)
        rows = {s: rng.permutation(np.flatnonzero(np.isin(owners, items[s]))) for s in SPLITS}
    notes += _shared_images(hashes, items)
    twinned = None if twins is None else _twinned(twins, given, items)
    notes += [] if twinned is None else _shared_twins(twinned, hashes, items)
    if listing.loose and ungrouped:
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
    sample = np.sort(rows["train"][: min(max(_SAMPLED_VALUES // math.prod(shape), 16), 2048)])
    task = replace(
        task,
        volumes=volumes,
        spacing=index.layout.spacing,
        reading_version=listing.version,
        dtype=index.layout.dtype,
        value_range=value_range(source.images[row] for row in sample),
    )
    return Dataset(
        task=with_metric(task, splitting.metric),
        images=source.images,
        targets=targets[owners],
        rows=rows,
        items=owners,
        hashes=hashes,
        groups=groups,
        notes=tuple(map(printable, notes)),
        held_back=held,
        understood=listing.understood,
        twinned=twinned,
    )


def with_metric(task: Task, metric: str | None) -> Task:
    """Classes are weighted for balanced accuracy, and never for plain accuracy or the loss."""
    if metric is None:
        return task
    if metric not in (goals := task.target.goals):
        usable = " or ".join(filter(None, (", ".join(goals[:-1]), goals[-1])))
        raise InputError(f"The metric {metric} does not suit {task.kind}. Use {usable}.")
    balanced = task.balanced if metric == "auc" else metric == "balanced_accuracy"
    return replace(task, metric=metric, balanced=balanced)


def _classification(shape: tuple[int, ...], names: tuple[str, ...], train: Array) -> Task:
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


def _regression(shape: tuple[int, ...], names: tuple[str, ...], train: Array) -> Task:
    if (np.ptp(train, axis=0) == 0).any():
        raise InputError("A target has one value in every training row, so nothing can be learnt.")
    if len(names) != train.shape[1]:
        names = tuple(map(str, range(train.shape[1])))
    centre, scale = tuple(train.mean(0).tolist()), tuple(train.std(0).tolist())
    return Task("regression", shape, names, centre, scale, "mae")


def _numbered(groups: Array, given: dict[Split, Array]) -> Array:
    names, numbers = np.unique(groups, return_inverse=True)
    if len(torn := names[_torn(numbers, given)]):
        raise InputError(
            f"{len(torn)} groups are in more than one of the data's splits, such as "
            f"{printable(', '.join(map(str, torn[:5])))}. Move each into one, or let Chimera "
            "draw the splits."
        )
    return numbers


def _torn(groups: Array, given: dict[Split, Array]) -> Array:
    """For each group's number, whether it is in several splits."""
    counts = (np.bincount(groups[items], minlength=groups.max() + 1) for items in given.values())
    return np.sum([count > 0 for count in counts], 0) > 1


def _by_subject(
    given: dict[Split, Array],
    strata: Array,
    subjects: Array,
    splitting: Splitting,
    notes: list[str],
) -> tuple[dict[Split, Array], Array | None]:
    """Splits and groups for DICOM files. Anonymising may give all of them one patient."""
    for unit, column in zip(("patients", "series"), subjects.T, strict=True):
        names, groups = np.unique(column, return_inverse=True)
        if len(names) == len(groups):
            break
        try:
            items = draw_splits(given, strata, groups, splitting)
        except InputError:
            notes.append(f"The DICOM files are of {len(names)} {unit}, too few to keep apart.")
            continue
        notes.append(f"The DICOM files are grouped by their {len(names):,} {unit}.")
        if torn := _torn(groups, given).sum():
            notes.append(
                f"{torn:,} {unit} are in more than one of the data's own splits, which inflates "
                "the scores."
            )
        return items, groups
    return draw_splits(given, strata, None, splitting), None


def _by_twins(
    given: dict[Split, Array],
    strata: Array,
    twins: Array,
    splitting: Splitting,
    notes: list[str],
    name: Callable[[int], str],
) -> tuple[dict[Split, Array], Array | None]:
    """Splits that keep twins together, and their groups. Failing that, the plain splits."""
    plain, sizes = draw_splits(given, strata, None, splitting), np.bincount(twins)
    groups, pair = int((sizes > 1).sum()), np.flatnonzero(twins == sizes.argmax())[:2]
    found = (
        f"{sizes[sizes > 1].sum():,} images look like twins (copies or near copies, such as "
        f"{' and '.join(map(name, pair))}), in {groups:,} "
        f"group{'s' * (groups > 1)}"
    )
    items = _twins_together(given, strata, twins, splitting, plain)
    if items is None:
        notes.append(
            f"{found}. Too few other images are left to keep each group in one split, so the "
            "scores may be inflated. Add images of other objects, or give --no-twins."
        )
        return plain, None
    kept = "" if len(given) == len(SPLITS) else ", which stay together in the drawn splits"
    notes.append(f"{found}{kept}. To treat them as unrelated, give --no-twins.")
    return items, twins


def _twins_together(
    given: dict[Split, Array],
    strata: Array,
    twins: Array,
    splitting: Splitting,
    plain: dict[Split, Array],
) -> dict[Split, Array] | None:
    """None if the splits could not do what the plain ones do."""
    train, items = given["train"], plain
    if len(given) < len(SPLITS) and len(np.unique(twins[train])) < len(train):
        homes = np.bincount(np.unique([strata[train], twins[train]], axis=1)[0])
        if np.mean(homes[strata[train]] == 1) > 0.5:  # most classes could only be in training
            return None
        try:
            items = draw_splits(given, strata, twins, splitting, twins=True)
        except InputError:
            return None
    no_test = len(plain["test"]) and not len(items["test"])
    no_hold_back = splitting.hold_back and len(np.unique(twins[items["val"]])) < 2
    return None if no_test or no_hold_back else items


def _twinned(twins: Array, given: dict[Split, Array], items: dict[Split, Array]) -> Array | None:
    twinned, (train, val, test) = np.zeros(len(twins), bool), (items[s] for s in SPLITS)
    twinned[test] = np.isin(twins[test], twins[np.r_[train, val]])
    if "val" in given:
        twinned[val] = np.isin(twins[val], twins[train])
    return twinned if twinned.any() else None


def _shared_twins(twinned: Array, hashes: Array, items: dict[Split, Array]) -> list[str]:
    """Leaves out the copies of training images, which `_shared_images` counts."""
    notes, copied = [], np.isin(hashes, hashes[items["train"]])
    for split, earlier in zip(SPLITS[1:], ("training", "training or validation"), strict=True):
        own = items[split]
        if count := np.count_nonzero(twinned[own] & ~copied[own]):
            notes.append(
                f"{count:,}{' more' * bool(copied[own].any())} of the {_WORDS[split]} images have "
                f"a twin in {earlier}, which inflates the score."
            )
    return notes


def _absent_from_validation(
    names: tuple[str, ...], targets: Array, items: dict[Split, Array]
) -> list[str]:
    absent = [
        repr(names[at]) for at in np.setdiff1d(targets[items["train"]], targets[items["val"]])
    ]
    return [
        f"Validation has no image of {some(absent)}, so nothing checks how well those classes are "
        "learnt. Add images, or raise --val-share."
    ] * bool(absent)


def _shared_images(hashes: Array, items: dict[Split, Array]) -> list[str]:
    seen = {s: np.isin(hashes[items[s]], hashes[items["train"]]).sum() for s in SPLITS[1:]}
    return [
        f"{count:,} of the {_WORDS[split]} images are also in training, which inflates the score."
        for split, count in seen.items()
        if count
    ]
