"""`predict`: stream inputs through a model."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimera.config import Settings
from chimera.data.decoding.decode import as_stored, with_progress
from chimera.data.decoding.parallel import each
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import Reading
from chimera.data.readers.unlabelled import list_inputs, needs_reader
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.pyfunc import Predictor
from chimera.store.folders import load_model
from chimera.training.device import choose_device

log = logging.getLogger(__name__)
_ITEMS_PER_TABLE = 1024


class Stream:
    """Takes listings through a model, and keeps what there is to say about their items."""

    def __init__(self, predictor: Predictor, scoring: bool) -> None:
        self.predictor, self.scoring = predictor, scoring
        self.problems: list[str] = []
        self.hashes: list[int] = []  # of the readable items, when scoring

    def parts(self, listing: Listing) -> Iterator[tuple[list[int], Iterator[Array]]]:
        """The readable items, decoded as in the model's training. Each list fills as they come."""
        predictor, task = self.predictor, self.predictor.bundle.task

        def rows(content: Any) -> Array:
            return predictor.conformed(listing.decode(content, task.reading_version))

        decoded = each(
            rows, listing.contents(), math.prod(task.shape) * (256 if task.volumes else 1)
        )
        results = enumerate(
            with_progress(decoded, listing.count, "Scoring") if self.scoring else decoded
        )

        def readable(items: list[int]) -> Iterator[Array]:
            for item, result in itertools.islice(results, _ITEMS_PER_TABLE):
                if isinstance(result, str):
                    self.problems.append(f"{listing.name(item)}: {printable(result)}")
                    continue
                items.append(item)
                if self.scoring and task.dtype:
                    with np.errstate(invalid="ignore"):  # values past the type match nothing
                        self.hashes.append(as_stored(result, task.dtype)[1])
                yield result

        for _ in range(0, listing.count, _ITEMS_PER_TABLE):
            items: list[int] = []
            yield items, readable(items)


def predict(
    model: str,
    inputs: Sequence[Path],
    settings: Settings,
    novelty: bool = False,
    interval: bool = False,
) -> Iterator[pd.DataFrame]:
    """Tables whose first column, `input`, names each image. They keep the inputs' order."""
    reading = settings.part(Reading)
    for path in inputs:
        needs_reader(path, reading)  # an empty folder is refused before any output
    device = choose_device(settings.device)
    predictor = load_model(model).to(device)
    extras = (
        ("novelty", novelty, predictor.check_novelty),
        ("interval", interval, predictor.check_interval),
    )
    for name, wanted, check in extras:
        try:
            if wanted:
                check()
        except ValueError as error:
            raise InputError(f"{model} gives no {name}: {error}.") from error
    stream, task = Stream(predictor, scoring=False), predictor.bundle.task
    reading = replace(reading, dims=task.dims)
    for listing in list_inputs(inputs, reading, task.volumes or task.dims == 3):
        for note in listing.notes:
            log.warning(note)
        for items, rows in stream.parts(listing):
            table = predictor.table(rows, novelty, interval)
            if settings.skip_bad or not stream.problems:
                table.insert(0, "input", [listing.name(item) for item in items])
                yield table
    report(stream.problems, settings.skip_bad)
