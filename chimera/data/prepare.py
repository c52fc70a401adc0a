"""Check decoded rows, settle their task, and split them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chimera.data.anomalies import rare_first
from chimera.data.checks import Classes, check_classes
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.load import Source
from chimera.data.manifest import Manifest
from chimera.data.multilabel import check_labels, rarest
from chimera.data.names import printable, some
from chimera.data.options import Splitting
from chimera.data.pixels import with_pixels
from chimera.data.splits.drawing import hold_back
from chimera.data.splits.splitter import Splitter
from chimera.data.targets import ONE_CLASS, centre_and_scale, read_targets
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.targets.anomalies import good_images_needed
from chimera.runtime.task import Kind, Task
from chimera.runtime.votes import TINY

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
    kind, names, targets, read = read_targets(source, splitting.task)
    # Only the `anonymous` notes reach the store, since the others may name files and subjects.
    shape, notes, anonymous = index.layout.shape, [*listing.notes, *read], list[str]()

    def name(item: int) -> str:
        return listing.name(int(np.flatnonzero(kept)[item]))

    if kind == "classification":
        task = _classification(shape, names, targets[given["train"]])
        notes += check_classes(Classes(names, targets, given, hashes, name, bool(splitting.task)))
    splitter = Splitter(source, given, replace(splitting, task=kind))
    items = splitter.draw(_strata(kind, targets), earlier)
    train, val = targets[items["train"]], targets[items["val"]]
    if masks := source.masks:
        legend = masks.legend
        task = Task(kind, shape, names, metric="dice", zoom=masks.zoom, boxes=legend.boxes)
        task = replace(task, mask_values=legend.mask_values, palette=legend.palette)
        marked = [np.unique(part[..., 0][part[..., 1] > 0]).astype(int) for part in (train, val)]
        if not marked[0].any():
            raise InputError("No training image has a region, so there is nothing to learn from.")
        anonymous += _absent_from_validation(names, *marked)
    elif kind == "multilabel":
        anonymous += check_labels(names, train, val)
        task = Task(kind, shape, names, metric="average_precision")
    elif kind == "anomaly":
        rate, normal = splitting.false_alarms, listing.normal or ()
        task = Task(kind, shape, names, metric="auc", false_alarms=rate, normal=normal)
        items["train"] = rare_first(items["train"], train[:, 0] == 1)
        anonymous += _check_good(
            np.r_[items["train"], items["val"]], targets, splitter.groups, rate
        )
    elif kind == "regression":
        task = Task(kind, shape, names, *centre_and_scale(train), "mae")
        task = replace(task, counts=tuple(((train >= 0) & (train % 1 == 0)).all(0).tolist()))
        protocol = listing.scanner["protocol"]["tolerance"] if listing.scanner else None
        task = replace(task, tolerance=splitting.tolerance or protocol, scanner=listing.scanner)
    else:
        anonymous += _absent_from_validation(names, train, val)
    task, anonymous = with_metric(task, splitting.metric), splitter.notes + anonymous
    if task.balanced:
        task = replace(task, priors=tuple(task.target.blind_guess(train).clip(TINY).tolist()))
    groups, volumes = splitter.groups, bool(sizes.max() > 1)
    owners, rows = np.repeat(np.arange(len(sizes)), sizes), items
    if volumes:
        rng = np.random.default_rng(splitting.split_seed)
        rows = {s: rng.permutation(np.flatnonzero(np.isin(owners, items[s]))) for s in SPLITS}
    share = splitting.hold_back
    if share is None:
        share = 0.5 if volumes and splitter.subjects is not None else 0
    groups = np.arange(len(sizes)) if groups is None else groups
    rows["val"], held = hold_back(rows["val"], groups[owners[rows["val"]]], share)
    if splitting.hold_back and not held:
        raise InputError("--hold-back needs two validation groups or more. Raise --val-share.")
    task = with_pixels(task, source, rows["train"])
    return Dataset(
        task=task,
        images=source.images,
        targets=targets[owners],
        rows=rows,
        items=owners,
        hashes=hashes,
        groups=groups,
        notes=tuple(map(printable, notes + anonymous)),
        anonymous_notes=tuple(map(printable, anonymous)),
        held_back=held,
        understood=listing.understood,
        twinned=splitter.twinned,
        twins=splitter.twins,
        group_names=splitter.names,
        traits=index.traits[kept],
        masks=source.masks,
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
            f"All training images are of one class, {names[counts.argmax()]!r}. {ONE_CLASS}"
        )
    if rare := [name for name, count in zip(names, counts, strict=True) if count < 2]:
        log.warning("These classes have one training image or none: %s", ", ".join(rare[:20]))
    lopsided = counts.max() > _IMBALANCE * counts[counts > 0].min()
    task = Task("classification", shape, names)
    return with_metric(task, "balanced_accuracy" if lopsided else "accuracy")


def _check_good(items: Array, targets: Array, groups: Array | None, rate: float) -> list[str]:
    """Refuse too few good images to learn from, and note too few to promise the false alarms."""
    good = items[targets[items, 0] == 0]
    if len(good) < 2:
        raise InputError(f"Training has {len(good)} good images, and needs 2 or more.")
    count, needed = len(good if groups is None else set(groups[good])), good_images_needed(rate)
    what = "good images" if count == len(good) else "groups of good images"
    return [
        f"{count:,} {what} are too few to promise {100 * rate:g}% false alarms, which takes "
        f"{needed:,}. The threshold is an estimate, so check it on new good images."
    ] * (count < needed)


def _strata(kind: Kind, targets: Array) -> Array:
    """What each split should have an even share of."""
    if kind == "multilabel":
        return rarest(targets)
    if kind == "anomaly":
        return targets[:, 0].astype(int)
    if kind == "segmentation":
        classes = np.arange(1, max(targets[..., 0].max(), 1) + 1)
        present = (targets[..., :1] == classes) & (targets[..., 1:] > 0)
        return rarest(present.any(1).astype(float))
    return targets if kind == "classification" else np.zeros(len(targets), int)


def _absent_from_validation(names: tuple[str, ...], train: Array, val: Array) -> list[str]:
    absent = [repr(names[at]) for at in np.setdiff1d(train, val)]
    return [
        f"Validation has no image of {some(absent)}, so nothing checks how well those classes are "
        "learnt. Add images, or raise --val-share."
    ] * bool(absent)
