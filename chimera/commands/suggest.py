"""`suggest`: the unlabelled images that are most worth labelling."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimera.commands.predict import Stream, check_paths
from chimera.config import Settings
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.options import Reading
from chimera.data.readers.corrections import Correction, absolute, read_corrections
from chimera.errors import InputError
from chimera.results.earlier import settings_of
from chimera.results.originals import Originals
from chimera.results.published import Published
from chimera.results.unlabelled import Described, first_batch, pool_of, square
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.votes import Array
from chimera.store.folders import load_model
from chimera.store.jobs import read_job
from chimera.training.device import choose_device

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labeller:
    """A result, with its job's data and the corrections that the job had."""

    published: Published
    predictor: Predictor
    originals: Originals
    corrections: list[Correction]

    @classmethod
    def of(
        cls, model: str, command: str, settings: Settings, options: dict[str, Any]
    ) -> "Labeller":
        """`options["data"]` says where the job's data is now."""
        device, published = choose_device(settings.device), Published.named(model, command)
        if not published.manifest:
            raise InputError(f"{published.uri} did not record its images. Train it again.")
        job = read_job(published.job.client, published.job.run_id)
        originals = Originals.find(job, published.manifest, options)
        for note in originals.notes:
            log.warning(note)
        files = filter(os.path.isfile, settings_of(job, options).corrections or ())
        corrections = [row for file in files for row in read_corrections(file)]
        return cls(published, load_model(published.uri).to(device), originals, corrections)

    def suggestions(
        self, paths: Sequence[Path], settings: Settings, count: int
    ) -> tuple[Listing, list[int], Array]:
        """The pool, its chosen items with the best first, and the members' opinions of those."""
        task, reading = self.predictor.bundle.task, settings.part(Reading)
        pool = pool_of(paths, replace(reading, dims=task.dims), task.volumes or task.dims == 3)
        settled = {absolute(row.input) for row in self.corrections}
        pool = pool.only(
            np.array([absolute(pool.name(i)) not in settled for i in range(pool.count)], bool)
        )
        stream, squares, parts = Stream(self.predictor, scoring=True), [], []

        def noted(inputs: Iterator[Array]) -> Iterator[Array]:
            for rows in inputs:
                squares.append(square(rows))
                yield rows

        for items, inputs in stream.parts(pool):
            parts.append((*self.predictor.described(noted(inputs)), items))
        report(stream.problems, settings.skip_bad)
        if not squares:
            return pool, [], self.predictor.opinions([])
        opinions, features, found = zip(*(part for part in parts if part[2]), strict=True)
        described = Described(
            np.concatenate(found),
            np.concatenate(opinions, 1),
            np.concatenate(features),
            np.stack(squares),
        )
        chosen = described.choose(self.predictor, count, self.originals.source)
        return pool, described.items[chosen].tolist(), described.opinions[:, chosen]


def suggest(
    model: str | None,
    paths: Sequence[Path],
    count: int,
    settings: Settings,
    options: dict[str, Any],
) -> pd.DataFrame:
    """A row for each image, the most useful first. Its column `label` is blank, to be filled in."""
    reading = settings.part(Reading)
    check_paths(paths, reading, None, "")
    if model is None:
        pool, columns = pool_of(paths, reading, False), {}
        items = first_batch(pool, reading, count, choose_device(settings.device))
    else:
        labeller = Labeller.of(model, "suggest", settings, options)
        pool, items, opinions = labeller.suggestions(paths, settings, count)
        target, votes = labeller.predictor.bundle.task.target, labeller.predictor.bundle.votes
        columns = target.columns(votes.combine(opinions), target.uncertainty(votes, opinions))
    if len(items) < count:
        log.warning("There are only %d new images that are no twins of each other.", len(items))
    return pd.DataFrame({"input": list(map(pool.name, items)), "label": "", **columns})
