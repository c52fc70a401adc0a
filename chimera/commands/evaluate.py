"""`evaluate`: score a model on labelled data."""

import logging
from dataclasses import replace
from typing import Any, cast

import numpy as np

from chimera.commands.evaluate_masks import evaluate_masks
from chimera.commands.models import open_model
from chimera.commands.predict import Stream
from chimera.config import Settings
from chimera.data.decoding.problems import report
from chimera.data.labels import MULTI_LABEL, as_classes, as_numbers
from chimera.data.listing import Listing
from chimera.data.load import list_data
from chimera.data.multilabel import as_flags, unknown_note
from chimera.data.names import printable, quoted
from chimera.data.options import Reading
from chimera.data.splits.grouping import dicom_groups
from chimera.data.volumes import read_subjects
from chimera.errors import InputError
from chimera.exports.onnx_model import OnnxModel
from chimera.metrics.intervals import intervals
from chimera.reports.scorecard import trained_note
from chimera.reports.summary import Evaluation
from chimera.results.entries import entry
from chimera.runtime.images import Array
from chimera.runtime.task import Task

log = logging.getLogger(__name__)
_MOST_GROUPS = 100  # that get scores of their own


def evaluate(model: str, settings: Settings, by: str | None = None) -> Evaluation:
    """Score a model on every row of labelled data, whatever its splits."""
    predictor = open_model(model, settings.device)
    bundle, learnt = predictor.bundle, predictor.bundle.task
    reading = replace(settings.part(Reading), task=learnt.kind, dims=learnt.dims)
    try:
        listing = list_data(
            settings.data, reading, learnt.names if learnt.target.exact else learnt.normal
        )
    except InputError as error:  # the task is the model's, so no option can change it
        raise InputError(
            str(error).replace(MULTI_LABEL, "The model needs one class for each.")
        ) from error
    log.info(listing.understood)
    if learnt.segments:
        if by:
            raise InputError(
                "--by does not apply to segmentation. Choose each part with --include."
            )
        return evaluate_masks(predictor, listing, settings)
    sites = _column(by, settings.data, reading, listing) if by else None
    task, targets = _MATCHED[learnt.kind](learnt, listing)
    groups, stream = listing.groups_by(settings.group_by), Stream(predictor, scoring=True)
    parts = [
        (items, bundle.votes.combine(predictor.opinions(rows)))
        for items, rows in stream.parts(listing)
    ]
    report(stream.problems, settings.skip_bad)
    if not (items := [item for chunk, _ in parts for item in chunk]):
        raise InputError(f"None of the images in {settings.data} can be read.")
    predictions, targets = np.concatenate([values for _, values in parts]), targets[items]
    predictions = np.pad(predictions, ((0, 0), (0, len(task.names) - len(learnt.names))))
    notes = [
        *listing.notes,
        *_unknown_note(learnt, task, targets),
        *_trained_note(stream, task, predictions, targets, settings),
    ]
    notes += unknown_note(targets)
    if (
        learnt.scanner
        and listing.scanner
        and learnt.scanner["geometry"] != listing.scanner["geometry"]
    ):
        notes.append("The data was simulated with another geometry than the model's.")
    for note in notes:
        log.warning(note)
    notes = [listing.understood, *notes]
    stated = groups is not None
    groups = _dicom_patients(listing, items) if groups is None else groups[items]
    scored = entry(task, predictions, targets, settings)
    metrics = scored.metrics | intervals(task, predictions, targets, groups)
    if learnt.finds_anomalies and not isinstance(predictor, OnnxModel):
        from chimera.commands.explain import pixel_scores  # it needs torch

        readable = listing.only(np.isin(np.arange(listing.count), items))
        metrics |= pixel_scores(cast(Any, predictor), readable, reading)
    parted = groups if sites is None else sites[items]
    names, by_group = np.unique(parted), {}
    few = stated and len(names) < min(len(groups), _MOST_GROUPS + 1)
    for name in names if by or few else ():
        rows = parted == name
        figures = entry(task, predictions[rows], targets[rows], settings).metrics
        if by:
            figures |= intervals(task, predictions[rows], targets[rows], groups[rows])
            figures["rows"] = int(rows.sum())
        by_group[printable(str(name))] = figures
    return Evaluation(
        len(items), metrics, scored.recall, stream.problems, by_group, notes, scored.labels
    )


def _dicom_patients(listing: Listing, items: list[int]) -> Array:
    """Each readable item's group. One that is no DICOM file or series is its own."""
    unreadable = set(range(listing.count)) - set(items)
    subjects = read_subjects(listing.root, listing.files, unreadable) if listing.loose else None
    patients = None if subjects is None else dicom_groups(subjects[items])
    return patients[1] if patients else np.array(items)


def _column(name: str, data: str, reading: Reading, listing: Listing) -> Array:
    """Each item's cell in a column of its table."""
    problem = f"--by needs a table with the column {name!r}. For paths, give --group-by."
    try:
        grouped = list_data(data, replace(reading, group_column=name))
    except InputError as error:
        raise InputError(f"{problem} {str(error).replace('--group-column', '--by')}") from error
    if grouped.groups is None:
        raise InputError(problem)
    if grouped.count != listing.count:
        raise InputError(f"Some rows have no {name}. Fill them in.")
    if (count := len(np.unique(grouped.groups))) > _MOST_GROUPS:
        raise InputError(
            f"{name!r} has {count:,} values, past the limit of {_MOST_GROUPS} for --by."
        )
    return grouped.groups


def _classes(task: Task, listing: Listing) -> tuple[Task, Array]:
    """The task with the data's other classes after its own, and the targets matched by name."""
    assert listing.labels is not None
    names, positions = as_classes(listing.labels, listing.classes)
    if set(names).isdisjoint(task.names):
        raise _none_known(task, names)
    places = {name: at for at, name in enumerate(dict.fromkeys((*task.names, *names)))}
    priors = task.priors and task.priors + (1.0,) * (len(places) - len(task.names))
    return replace(task, names=tuple(places), priors=priors), np.array([places[n] for n in names])[
        positions
    ]


def _numbers(task: Task, listing: Listing) -> tuple[Task, Array]:
    """In the model's own order, matched by name."""
    assert listing.labels is not None
    values = as_numbers(listing.labels)
    if set(task.names) <= set(listing.targets):
        return task, values[:, [listing.targets.index(name) for name in task.names]]
    if values.shape[1] != len(task.names):
        raise InputError(f"The data has {values.shape[1]} targets, the model {len(task.names)}.")
    # An array's columns have no names, and `target` says only that a column is one.
    unnamed = (), ("target",), tuple(map(str, range(len(task.names))))
    if task.names in unnamed or tuple(map(str.lower, listing.targets)) in unnamed:
        return task, values
    raise InputError(
        f"The data's targets are {quoted(listing.targets)}, and the model's "
        f"{quoted(task.names)}. Name the columns as the model's."
    )


def _labels(task: Task, listing: Listing) -> tuple[Task, Array]:
    """In the model's own order. A label that no cell names is absent; with no column, unknown."""
    names, flags = as_flags(listing)
    listed = np.asarray(listing.labels).size == listing.count
    if not (listed or listing.targets[1:]) and len(names) == len(task.names):  # an array
        return task, flags
    if set(names).isdisjoint(task.names):
        raise _none_known(task, names)
    if unknown := [name for name in names if name not in task.names]:
        log.warning(
            "The model does not know the labels %s, which are left out.", quoted(unknown, 10)
        )
    flags = np.column_stack([flags, np.full(len(flags), 0 if listed else np.nan)])
    return task, flags[:, [names.index(name) if name in names else -1 for name in task.names]]


def _anomalies(task: Task, listing: Listing) -> tuple[Task, Array]:
    return task, np.asarray(listing.labels)


_MATCHED = {
    "classification": _classes,
    "regression": _numbers,
    "multilabel": _labels,
    "anomaly": _anomalies,
}


def _none_known(task: Task, names: tuple[str, ...]) -> InputError:
    return InputError(
        f"The model does not know the {task.target.noun} {quoted(names, 10)}. "
        f"Its own are {quoted(task.names, 20)}."
    )


def _unknown_note(learnt: Task, task: Task, targets: Array) -> list[str]:
    if not (unknown := task.names[len(learnt.names) :]):
        return []
    return [
        f"The model does not know the classes {quoted(unknown, 10)}, so it cannot "
        f"get {(targets >= len(learnt.names)).sum():,} of the {len(targets):,} rows right. They "
        "count as mistakes."
    ]


def _trained_note(
    stream: Stream, task: Task, predictions: Array, targets: Array, settings: Settings
) -> list[str]:
    """Count the images that the model trained on, and score it on the others."""
    trained, hashes = stream.predictor.bundle.trained, np.array(stream.hashes, np.uint64)
    if trained is None or not (seen := np.isin(hashes, trained)).any():
        return []
    others: dict[str, float | None] = {}
    if not seen.all():
        metrics = entry(task, predictions[~seen], targets[~seen], settings).metrics
        others = {task.goal: metrics.get(task.goal)}
    return [trained_note(int(seen.sum()), len(seen), others)]
