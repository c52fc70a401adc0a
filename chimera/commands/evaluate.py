"""`evaluate`: score a model on labelled data."""

import logging
from dataclasses import replace

import numpy as np

from chimera.commands.predict import Stream
from chimera.config import Settings
from chimera.data.labels import MULTI_LABEL, as_classes, as_numbers
from chimera.data.listing import Listing
from chimera.data.load import list_data
from chimera.data.multilabel import as_flags, unknown_note
from chimera.data.names import printable, some
from chimera.data.options import Reading
from chimera.data.problems import report
from chimera.errors import InputError
from chimera.jobs.comparison import entry
from chimera.metrics.intervals import intervals
from chimera.reports.summary import Evaluation
from chimera.runtime.images import Array
from chimera.runtime.task import Task
from chimera.tracking.folders import load_model

log = logging.getLogger(__name__)
_MOST_GROUPS = 100  # that get scores of their own


def evaluate(model: str, settings: Settings, by: str | None = None) -> Evaluation:
    """Score a model on every row of labelled data, whatever its splits."""
    predictor = load_model(model)
    bundle, own = predictor.bundle, predictor.bundle.task
    reading = replace(settings.part(Reading), task=own.kind, dims=own.dims)
    try:
        listing = list_data(settings.data, reading, own.names if own.target.exact else ())
    except InputError as error:  # the task is the model's, so no option can change it
        raise InputError(
            str(error).replace(MULTI_LABEL, "The model needs one class for each.")
        ) from error
    log.info(listing.understood)
    sites = _column(by, settings.data, reading, listing) if by else None
    task, targets = _MATCHED[own.kind](own, listing)
    groups, stream = listing.groups_by(settings.group_by), Stream(predictor, scoring=True)
    parts = [
        (items, bundle.votes.combine(predictor.opinions(rows)))
        for items, rows in stream.parts(listing)
    ]
    report(stream.problems, settings.skip_bad)
    if not (items := [item for found, _ in parts for item in found]):
        raise InputError(f"None of the images in {settings.data} can be read.")
    predictions, targets = np.concatenate([found for _, found in parts]), targets[items]
    predictions = np.pad(predictions, ((0, 0), (0, len(task.names) - len(own.names))))
    notes = [*listing.notes, *_unknown_note(own, task, targets), *_trained_note(stream)]
    notes += unknown_note(targets)
    if own.scanner and listing.scanner and own.scanner["geometry"] != listing.scanner["geometry"]:
        notes.append("The data was simulated with another geometry than the model's.")
    for note in notes:
        log.warning(note)
    notes = [listing.understood, *notes]
    groups = np.array(items) if groups is None else groups[items]
    scored = entry(task, predictions, targets, settings)
    metrics = scored.metrics | intervals(task, predictions, targets, groups)
    parted = groups if sites is None else sites[items]
    names, by_group = np.unique(parted), {}
    for name in names if by or len(names) < min(len(groups), _MOST_GROUPS + 1) else ():
        rows = parted == name
        found = entry(task, predictions[rows], targets[rows], settings).metrics
        if by:
            found |= intervals(task, predictions[rows], targets[rows], groups[rows])
            found["rows"] = int(rows.sum())
        by_group[printable(str(name))] = found
    return Evaluation(
        len(items), metrics, scored.recall, stream.problems, by_group, notes, scored.labels
    )


def _column(name: str, data: str, reading: Reading, listing: Listing) -> Array:
    """Each item's cell in a column of its table."""
    found = list_data(data, replace(reading, group_column=name))
    if found.groups is None:
        raise InputError(
            f"--by needs a table with the column {name!r}. For paths, give --group-by."
        )
    if found.count != listing.count:
        raise InputError(f"Some rows have no {name}. Fill them in.")
    if (count := len(np.unique(found.groups))) > _MOST_GROUPS:
        raise InputError(
            f"{name!r} has {count:,} values, past the limit of {_MOST_GROUPS} for --by."
        )
    return found.groups


def _classes(task: Task, listing: Listing) -> tuple[Task, Array]:
    """The task with the data's other classes after its own, and the targets matched by name."""
    assert listing.labels is not None
    names, positions = as_classes(listing.labels, listing.classes)
    if set(names).isdisjoint(task.names):
        raise _none_known(task, names)
    places = {name: at for at, name in enumerate(dict.fromkeys((*task.names, *names)))}
    return replace(task, names=tuple(places)), np.array([places[n] for n in names])[positions]


def _numbers(task: Task, listing: Listing) -> tuple[Task, Array]:
    """In the model's own order, matched by name."""
    assert listing.labels is not None
    values = as_numbers(listing.labels)
    if values.shape[1] != len(task.names):
        raise InputError(f"The data has {values.shape[1]} targets, the model {len(task.names)}.")
    if set(listing.targets) == set(task.names):
        return task, values[:, [listing.targets.index(name) for name in task.names]]
    return task, values


def _labels(task: Task, listing: Listing) -> tuple[Task, Array]:
    """In the model's own order. A label that no cell names is absent; with no column, unknown."""
    names, flags = as_flags(listing)
    listed = np.asarray(listing.labels).size == listing.count
    if not (listed or listing.targets[1:]) and len(names) == len(task.names):  # an array
        return task, flags
    if set(names).isdisjoint(task.names):
        raise _none_known(task, names)
    if unknown := [repr(name) for name in names if name not in task.names]:
        log.warning("The model does not know the labels %s, which are left out.", some(unknown, 10))
    flags = np.column_stack([flags, np.full(len(flags), 0 if listed else np.nan)])
    return task, flags[:, [names.index(name) if name in names else -1 for name in task.names]]


_MATCHED = {"classification": _classes, "regression": _numbers, "multilabel": _labels}


def _none_known(task: Task, names: tuple[str, ...]) -> InputError:
    return InputError(
        f"The model does not know the {task.target.noun} {some(list(map(repr, names)), 10)}. "
        f"Its own are {some(list(map(repr, task.names)), 20)}."
    )


def _unknown_note(own: Task, task: Task, targets: Array) -> list[str]:
    if not (unknown := task.names[len(own.names) :]):
        return []
    return [
        f"The model does not know the classes {some(list(map(repr, unknown)), 10)}, so it cannot "
        f"get {(targets >= len(own.names)).sum():,} of the {len(targets):,} rows right. They "
        "count as mistakes."
    ]


def _trained_note(stream: Stream) -> list[str]:
    trained, hashes = stream.predictor.bundle.trained, np.array(stream.hashes, np.uint64)
    if trained is None or not (count := np.isin(hashes, trained).sum()):
        return []
    seen = f"{count:,} of these {len(hashes):,} images"
    return [f"The model trained on {seen}, which inflates the scores."]
