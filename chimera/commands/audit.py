"""`audit`: a row for every image of a job, with the doubt about its label."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimera.commands import regions
from chimera.data.dataset import SPLITS
from chimera.errors import ChimeraError
from chimera.job.folds import FOLDS, cross_fitted
from chimera.reports.spreadsheet import save_csv
from chimera.results.originals import Originals
from chimera.results.published import Published
from chimera.results.review import Review, caveat, has_learnt
from chimera.runtime.targets.anomalies import NORMAL
from chimera.store.folders import load_model
from chimera.store.jobs import read_job
from chimera.training.device import choose_device

log = logging.getLogger(__name__)
_SHOWN = 10


def audit(model: str, output: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Returns a summary of the file."""
    published, notes = Published.named(model), list[str]()
    if published.truth.task.segments:
        return regions.audit(published, output, options)
    review = Review.of(published)
    manifest, job = review.manifest, read_job(published.job.client, published.job.run_id)
    names, originals = np.array(manifest.names, object), manifest.originals
    needs_names = "data" in options or not manifest.names
    in_the_data = cache(lambda: Originals.find(job, manifest, options))  # only if it is needed
    judge_the_rest(published, review, in_the_data, notes)
    if needs_names:
        notes[:0] = in_the_data().notes
        names = np.array(list(map(in_the_data().name, range(len(originals)))), object)
    table = pd.DataFrame(
        {
            "input": names,
            "split": np.array(SPLITS)[manifest.splits],
            "label": list(map(review.target.text, review.targets)),
            "prediction": list(map(review.said, range(len(names)))),
            "label_doubt": review.doubts.round(6),
            "duplicate_of": np.where(originals == np.arange(len(names)), "", names[originals]),
        }
    ).iloc[manifest.items.argsort()]
    save_csv([table], output)
    listed = table.dropna(subset="label_doubt")[: None if has_learnt(published) else 0]
    if published.truth.task.finds_anomalies:
        listed = listed[(listed.label == NORMAL) & (listed.split != "test")]
    return {
        "model_uri": published.uri,
        "output": str(output),
        "rows": len(table),
        "duplicates": int((table.duplicate_of != "").sum()),
        "most_doubted": listed.nlargest(_SHOWN, "label_doubt").to_dict("records"),
        "notes": [*notes, *caveat(published)],
    }


def judge_the_rest(
    published: Published, review: Review, find: Callable[[], Originals], notes: list[str]
) -> None:
    """Fill in the training images that the job left unjudged. It adds to the `notes`."""
    missing = np.count_nonzero(~review.known[review.manifest.entries("train")])
    if missing:
        originals = find()
        entries = originals.present("train")
    if missing and published.truth.task.finds_anomalies:  # no scorer was fitted to these
        predictor = load_model(published.uri).to(choose_device())
        entries = entries[~review.known[entries]]
        rows = (predictor.conformed(originals.pixels(entry)[None]) for entry in entries)
        review.fill(entries, published.votes.combine(predictor.opinions(rows)))
    elif missing:
        try:
            data = originals.labelled(published.truth)
            log.info("No probe judged %d images, so %d networks train now.", missing, FOLDS)
            review.fill(entries, cross_fitted(published, data))
        except ChimeraError as error:
            notes.append(
                f"{missing:,} training images need networks to train on the job's data. {error}"
            )
    if blank := np.count_nonzero(~review.known):
        notes.append(f"{blank:,} images have no out-of-sample prediction, and so no doubt.")
