"""`review`: one page on which to check the most doubted labels, and to label new images."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chimera.commands.audit import judge_the_rest
from chimera.commands.predict import Stream, check_paths
from chimera.commands.suggest import Labeller
from chimera.config import Settings
from chimera.data.dataset import SPLITS
from chimera.data.decoding.decode import with_progress
from chimera.data.options import Reading
from chimera.data.readers.corrections import Names
from chimera.errors import InputError
from chimera.outputs import whole
from chimera.reports.pictures import LARGE, full_glow, glow, strongest, thumbnail
from chimera.reports.review import Card, render
from chimera.results.evidence import evidence
from chimera.results.review import Review, caveat, has_learnt
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.votes import Array

log = logging.getLogger(__name__)


def write_review(
    model: str,
    unlabelled: Sequence[Path],
    count: int,
    output: Path,
    settings: Settings,
    options: dict[str, Any],
) -> None:
    """The page has up to `count` labelled images, and as many unlabelled ones."""
    check_paths(unlabelled, settings.part(Reading), None, "")
    labeller = Labeller.of(model, "review", settings, options)
    if not (labeller.originals.source or unlabelled):
        raise InputError("There are no images to show. Give --data or --unlabelled.")
    notes = caveat(labeller.published)
    cards = list(_doubted(labeller, count, notes)) if has_learnt(labeller.published) else []
    cards += _suggested(labeller, unlabelled, settings, count) if unlabelled else ()
    for note in notes:
        log.warning(note)
    page = render(
        labeller.published.uri,
        labeller.published.run.run_id,
        labeller.predictor.bundle.task,
        cards,
        labeller.corrections,
        notes,
    )
    with whole(output) as draft:
        draft.write_text(page, encoding="utf-8")


def _doubted(labeller: Labeller, count: int, notes: list[str]) -> Iterator[Card]:
    """Those that an earlier review settled are left out."""
    published, originals, predictor = labeller.published, labeller.originals, labeller.predictor
    if not originals.source:
        return
    review, names = Review.of(published), Names(originals.source.listing, [Path()])
    judge_the_rest(published, review, lambda: originals, notes)
    settled = [item for row in labeller.corrections if (item := names.find(row)) is not None]
    entries = np.flatnonzero(
        review.known & (originals.items >= 0) & ~np.isin(originals.items, settled)
    )
    entries = entries[np.argsort(-review.doubts[entries], kind="stable")[:count]]
    for entry in with_progress(entries.tolist(), len(entries), "Mapping"):
        rows = originals.pixels(entry)[None]
        if rows.shape[1:] != (*(shape := predictor.bundle.task.shape)[1:], shape[0]):
            rows = predictor.conformed(rows.reshape(-1, *rows.shape[-3:]))
        split = SPLITS[review.manifest.splits[entry]]
        yield _card(
            predictor,
            originals.name(entry),
            rows,
            review.predictions[entry],
            split,
            review.target.text(review.targets[entry]),
        )


def _suggested(
    labeller: Labeller, paths: Sequence[Path], settings: Settings, count: int
) -> list[Card]:
    predictor, (pool, items, opinions) = (
        labeller.predictor,
        labeller.suggestions(paths, settings, count),
    )
    said, cards = dict(zip(items, predictor.bundle.votes.combine(opinions), strict=True)), {}
    parts = Stream(predictor, scoring=False).parts(pool.only(np.isin(np.arange(pool.count), items)))
    for item, rows in zip(
        sorted(items), (rows for _, inputs in parts for rows in inputs), strict=True
    ):
        cards[item] = _card(predictor, pool.name(item), rows, said[item], "", None)
    return [cards[item] for item in items]


def _card(
    predictor: Predictor, name: str, rows: Array, said: Array, split: str, label: str | None
) -> Card:
    """A volume shows the slice that has the most evidence."""
    task, slices = predictor.bundle.task, rows.reshape(-1, *rows.shape[-3:])
    heat = evidence(predictor, rows, said).reshape(slices.shape[:3])
    pictures = thumbnail(slices[at := strongest(heat)], LARGE), glow(heat[at], full_glow(task))
    answer = task.target.text(task.target.decide(said[None])[0])
    return Card(name, split, label, answer, task.target.certainty(said), *pictures)
