"""Check decoded rows, settle their task, and split them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chimera.data.checks import Classes, check_classes
from chimera.data.dataset import SPLITS, Dataset, Split
from chimera.data.kept_splits import keep_splits
from chimera.data.load import Source
from chimera.data.manifest import Manifest, known_splits
from chimera.data.multilabel import check_labels, rarest
from chimera.data.names import printable, some
from chimera.data.options import Splitting
from chimera.data.pixels import with_pixels
from chimera.data.splits import draw_splits, hold_back
from chimera.data.targets import centre_and_scale, read_targets
from chimera.data.twin_splits import by_twins, shared_images, shared_twins, twinned_items
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.task import Task

log = logging.getLogger(__name__)
_USUAL = Splitting()
_IMBALANCE = 5  # the largest class over the smallest


def prepare(
    source: Source, splitting: Splitting = _USUAL, earlier: Sequence[Manifest] = ()
) -> Dataset:
    """Images that the `earlier` manifests have keep their splits. The first one counts most."""
    listing, index = source.listing, source.index
    assert listing.labels is not None and listing.splits is not None
    kept = index.sizes > 0
    sizes, hashes = index.sizes[kept], index.hashes[kept]
    given = {s: np.flatnonzero(listing.splits[kept] == at) for at, s in enumerate(SPLITS)}
    if splitting.final and not splitting.repeat:
        given |= {"train": np.union1d(given["train"], given["test"]), "test": given["test"][:0]}
        splitting = replace(splitting, test_share=0)
    given = {split: items for split, items in given.items() if len(items)}
    if "train" not in given:
        raise InputError("The data has no training images.")
    named = listing.groups_by(splitting.group_by)
    named = None if named is None else named[kept]
    groups = None if named is None else _numbered(named, given)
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
        items, homes = draw_anew(strata)
        if earlier:
            known = known_splits(earlier, source.identities, named)
            items, found = keep_splits(items, given, strata, homes, known, twins is not None)
            notes.extend(found)
        return items, homes

    def draw_anew(strata: Array) -> tuple[dict[Split, Array], Array | None]:
        if twins is not None:
            return by_twins(given, strata, twins, splitting, notes, name)
        if groups is not None or index.subjects is None:
            return draw_splits(given, strata, groups, splitting), groups
        return _by_subject(given, strata, index.subjects[kept], splitting, notes)

    kind, names, targets, remarks = read_targets(listing, kept, splitting.task)
    notes += remarks
    if kind == "multilabel":
        splitting = replace(splitting, task=kind)
        items, groups = draw(rarest(targets))
        notes += check_labels(names, targets[items["train"]], targets[items["val"]])
        task = Task(kind, shape, names, metric="average_precision")
    elif kind == "regression":
        items, groups = draw(np.zeros(len(targets), int))
        task = Task(kind, shape, names, *centre_and_scale(targets[items["train"]]), "mae")
        own = listing.scanner["protocol"]["tolerance"] if listing.scanner else None
        task = replace(task, tolerance=splitting.tolerance or own, scanner=listing.scanner)
    else:
        task = _classification(shape, names, targets[given["train"]])
        notes += check_classes(Classes(names, targets, given, hashes, name, bool(splitting.task)))
        items, groups = draw(targets)
        notes += _absent_from_validation(names, targets, items)
    owners, rows = np.repeat(np.arange(len(sizes)), sizes), items
    if volumes:
        rng = np.random.default_rng(splitting.split_seed)
        rows = {s: rng.permutation(np.flatnonzero(np.isin(owners, items[s]))) for s in SPLITS}
    notes += shared_images(hashes, items)
    twinned = None if twins is None else twinned_items(twins, given, items)
    notes += [] if twinned is None else shared_twins(twinned, hashes, items)
    if listing.loose and ungrouped:
        notes.append(
            "The data names no groups. Files of one subject that reach different splits inflate "
            "the scores: give --group-by or a group column."
        )
    share = splitting.hold_back
    if share is None:
        share = 0.5 if volumes and groups is not None else 0
    groups = np.arange(len(sizes)) if groups is None else groups
    rows["val"], held = hold_back(rows["val"], groups[owners[rows["val"]]], share)
    if splitting.hold_back and not held:
        raise InputError("--hold-back needs two validation groups or more. Raise --val-share.")
    task = with_pixels(task, source, rows["train"])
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
        twins=twins,
        group_names=named,
        traits=index.traits[kept],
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
