"""`evaluate` for a model that segments."""

import logging

import numpy as np

from chimera.config import Settings
from chimera.data.decoding.decode import as_stored, with_progress
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import Reading
from chimera.data.regions.masks import mask_of, surveyed
from chimera.errors import InputError
from chimera.metrics.tallies import Tallies
from chimera.reports.scorecard import trained_note
from chimera.reports.summary import Evaluation
from chimera.results.tallying import matched, tallied
from chimera.runtime.bundle import Bundle
from chimera.runtime.limits import Decoded
from chimera.runtime.model import Model
from chimera.runtime.resizing import zoomed
from chimera.runtime.rows import as_decoded, to_rows

log = logging.getLogger(__name__)


def evaluate_masks(predictor: Model, listing: Listing, settings: Settings) -> Evaluation:
    """Score every pixel of every image, at its own size."""
    task, reading = predictor.bundle.task, settings.part(Reading)
    listing, surveys, legend = surveyed(listing, reading)
    table, parts, problems = matched(legend, task), dict[int, Tallies](), list[str]()
    contents = with_progress(listing.contents(), listing.count, "Scoring")
    seen = []
    for item, (content, survey) in enumerate(zip(contents, surveys, strict=True)):
        try:
            rows = predictor.conformed(image := listing.decode(content, task.reading_version))
        except ValueError as error:
            problems.append(f"{listing.name(item)}: {printable(str(error))}")
            continue
        truth = mask_of(survey, legend, survey.size)
        parts[item] = tallied(predictor.outline(rows), *truth, table, task)
        seen.append(_trained_on(predictor.bundle, as_decoded(image)))
    report(problems, settings.skip_bad)
    if not parts:
        raise InputError(f"None of the images in {settings.data} can be read.")
    groups = listing.groups_by(settings.group_by)
    groups = np.array(list(parts)) if groups is None else groups[list(parts)]
    tallies = Tallies.joined(list(parts.values()))
    notes = [*listing.notes, *filter(None, [legend.note])]
    if any(seen):
        new = tallies.take(~np.array(seen))
        others = {"dice": new.metrics(task, np.zeros(len(new))).get("dice")} if len(new) else {}
        notes.append(trained_note(sum(seen), len(seen), others))
    for note in notes:
        log.warning(note)
    metrics, notes = tallies.metrics(task, groups), [listing.understood, *notes]
    return Evaluation(len(parts), metrics, {}, problems, {}, notes, tallies.by_class(task))


def _trained_on(bundle: Bundle, image: Decoded) -> bool:
    task = bundle.task
    if (
        bundle.trained is None
        or np.greater(zoomed(image.pixels.shape[1:3], task.zoom or 1), task.shape[1:]).any()
    ):
        return False
    try:
        return as_stored(to_rows(image, task), str(task.dtype))[1] in bundle.trained
    except ValueError:  # it has other channels
        return False
