"""`predict` and `evaluate`: stream inputs through a model."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from chimera.config import Settings
from chimera.data.decoding import each, report, with_progress
from chimera.data.files import list_files, walk
from chimera.data.labels import as_classes, as_numbers
from chimera.data.listing import Listing
from chimera.data.load import list_data, reader_for
from chimera.data.options import Reading
from chimera.errors import InputError
from chimera.jobs.comparison import entry
from chimera.metrics.intervals import intervals
from chimera.reports.summary import Evaluation
from chimera.runtime.images import Array
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.task import Task
from chimera.tracking.folders import load_model

log = logging.getLogger(__name__)
_ITEMS_PER_TABLE = 1024
_MOST_GROUPS = 100  # that get scores of their own


def predict(model: str, inputs: Sequence[Path], settings: Settings) -> Iterator[pd.DataFrame]:
    """Tables whose first column, `input`, names each image. They keep the inputs' order."""
    for path in inputs:
        if path.is_dir() and not reader_for(path) and next(walk(path, True), None) is None:
            raise InputError(f"There are no image files in {path}.")
    predictor, problems = load_model(model), list[str]()
    for listing in _listings(inputs, settings, predictor.bundle.task):
        for items, opinions in _opinions(predictor, listing, problems):
            if settings.skip_bad or not problems:
                table = predictor.table(opinions)
                table.insert(0, "input", [listing.name(item) for item in items])
                yield table
    report(problems, settings.skip_bad)


def _listings(inputs: Sequence[Path], settings: Settings, task: Task) -> Iterator[Listing]:
    """Folders are walked as they are needed, so no list of all their files is ever held."""
    for reader, paths in itertools.groupby(inputs, reader_for):
        if reader:
            yield from (reader(path, settings.part(Reading), False) for path in paths)
            continue
        files = (
            str(path / file)
            for path in paths
            for file in (walk(path, task.volumes) if path.is_dir() else [""])
        )
        while some := list(itertools.islice(files, _ITEMS_PER_TABLE)):
            yield list_files(Path(), some)


def _opinions(
    predictor: Predictor, listing: Listing, problems: list[str], progress: bool = False
) -> Iterator[tuple[list[int], Array]]:
    """The readable items and the members' predictions for them. The others go to `problems`."""
    task = predictor.bundle.task
    values = math.prod(task.shape) * (256 if task.volumes else 1)
    found = each(lambda raw: predictor.conformed(listing.decode(raw)), listing.contents(), values)
    results = enumerate(with_progress(found, listing.count, "Scoring") if progress else found)

    def readable(items: list[int]) -> Iterator[Array]:
        for item, result in itertools.islice(results, _ITEMS_PER_TABLE):
            if isinstance(result, str):
                problems.append(f"{listing.name(item)}: {result}")
            else:
                items.append(item)
                yield result

    for _ in range(0, listing.count, _ITEMS_PER_TABLE):
        items: list[int] = []
        yield items, predictor.opinions(readable(items))


def evaluate(model: str, settings: Settings) -> Evaluation:
    """Score a model on every row of labelled data, whatever its splits."""
    predictor = load_model(model)
    task, votes = predictor.bundle.task, predictor.bundle.votes
    listing = list_data(settings.data, replace(settings.part(Reading), task=task.kind))
    if task.scanner and listing.scanner and task.scanner["geometry"] != listing.scanner["geometry"]:
        log.warning("The data was simulated with another geometry than the model's.")
    targets, groups = _targets(task, listing), listing.groups_by(settings.group_by)
    problems: list[str] = []
    parts = [(i, votes.combine(o)) for i, o in _opinions(predictor, listing, problems, True)]
    report(problems, settings.skip_bad)
    if not (items := [item for found, _ in parts for item in found]):
        raise InputError(f"None of the images in {settings.data} can be read.")
    predictions, targets = np.concatenate([found for _, found in parts]), targets[items]
    groups = np.array(items) if groups is None else groups[items]
    scored = entry(task, predictions, targets, settings)
    metrics = scored.metrics | intervals(task, predictions, targets, groups)
    names = np.unique(groups)
    by_group = {
        str(name): entry(
            task, predictions[groups == name], targets[groups == name], settings
        ).metrics
        for name in (names if len(names) < min(len(groups), _MOST_GROUPS + 1) else ())
    }
    return Evaluation(len(items), metrics, scored.recall, problems, by_group)


def _targets(task: Task, listing: Listing) -> Array:
    """In the model's own order, matched by name."""
    assert listing.labels is not None
    if task.classifies:
        names, positions = as_classes(listing.labels, listing.classes)
        if unknown := [name for name in names if name not in task.names]:
            raise InputError(
                f"The model does not know the classes {', '.join(map(repr, unknown[:10]))}. "
                f"Its own are {', '.join(map(repr, task.names[:20]))}."
            )
        return np.array([task.names.index(name) for name in names])[positions]
    values = as_numbers(listing.labels)
    if values.shape[1] != len(task.names):
        raise InputError(f"The data has {values.shape[1]} targets, the model {len(task.names)}.")
    if set(listing.targets) == set(task.names):
        return values[:, [listing.targets.index(name) for name in task.names]]
    return values
