"""`predict`: stream inputs through a model."""

import base64
import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimera.commands.models import open_model
from chimera.config import Settings
from chimera.data.decoding.decode import as_stored, with_progress
from chimera.data.decoding.parallel import each
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import Reading
from chimera.data.readers.files import stem_of
from chimera.data.readers.unlabelled import list_inputs, needs_reader
from chimera.errors import InputError
from chimera.outputs import whole
from chimera.runtime.images import Array
from chimera.runtime.limits import MOST_PIXELS
from chimera.runtime.model import Model
from chimera.runtime.regions import MARK

log = logging.getLogger(__name__)
_ITEMS_PER_TABLE = 1024


class Stream:
    """Takes listings through a model, and keeps what there is to say about their items."""

    def __init__(self, predictor: Model, scoring: bool) -> None:
        self.predictor, self.scoring = predictor, scoring
        self.problems: list[str] = []
        self.hashes: list[int] = []  # of the readable items, when scoring

    def parts(self, listing: Listing) -> Iterator[tuple[list[int], Iterator[Array]]]:
        """The readable items, decoded as in the model's training. Each list fills as they come."""
        predictor, task = self.predictor, self.predictor.bundle.task

        def rows(content: Any) -> Array:
            return predictor.conformed(listing.decode(content, task.reading_version))

        values = math.prod(task.shape) * (256 if task.volumes else 1)
        decoded = each(rows, listing.contents(), MOST_PIXELS if predictor.keeps_size else values)
        results = enumerate(
            with_progress(decoded, listing.count, "Scoring") if self.scoring else decoded
        )

        def readable(items: list[int]) -> Iterator[Array]:
            for item, result in itertools.islice(results, _ITEMS_PER_TABLE):
                if isinstance(result, str):
                    self.problems.append(f"{listing.name(item)}: {printable(result)}")
                    continue
                items.append(item)
                if self.scoring and task.dtype and predictor.bundle.trained is not None:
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
    masks: Path | None = None,
) -> Iterator[pd.DataFrame]:
    """Tables whose first column, `input`, names each image. They keep the inputs' order."""
    reading = settings.part(Reading)
    check_paths(inputs, reading, masks, "--masks")
    predictor = open_model(model, settings.device)
    extras = (
        ("novelty", novelty, predictor.check_novelty),
        ("interval", interval, predictor.check_interval),
        ("masks", masks, predictor.check_mask),
    )
    for name, wanted, check in extras:
        try:
            if wanted:
                check()
        except ValueError as error:
            raise InputError(f"{model} gives no {name}: {error}.") from error
    return _tables(predictor, inputs, reading, novelty, interval, masks)


def _tables(
    predictor: Model,
    inputs: Sequence[Path],
    reading: Reading,
    novelty: bool,
    interval: bool,
    masks: Path | None,
) -> Iterator[pd.DataFrame]:
    stream, task, taken = Stream(predictor, scoring=False), predictor.bundle.task, set[str]()
    reading = replace(reading, dims=task.dims)
    for listing in list_inputs(inputs, reading, task.volumes or task.dims == 3):
        for note in listing.notes:
            log.warning(note)
        for items, rows in stream.parts(listing):
            table = predictor.table(rows, novelty, interval, bool(masks))
            if reading.skip_bad or not stream.problems:
                table.insert(0, "input", [listing.name(item) for item in items])
                if masks:
                    files = [masks / f"{free_stem(name, taken)}.png" for name in table.input]
                    table["mask"] = list(map(_written, files, table["mask"]))
                yield table
    report(stream.problems, reading.skip_bad)


def check_paths(inputs: Sequence[Path], reading: Reading, folder: Path | None, option: str) -> None:
    """Before any output, refuse an empty input, and a `folder` for files among the inputs."""
    for path in inputs:
        needs_reader(path, reading)
        if folder and path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{folder} is within the input {path}. Give {option} another folder.")


def free_stem(name: str, taken: set[str]) -> str:
    """A row of an array gets its index, and a name that comes again a number."""
    base = Path(name).name
    row = re.fullmatch(r"(.*?)\.\w+(?::(\w+))?\[(\d+)\]", base)
    stem = "_".join(filter(None, row.groups())) if row else stem_of(base)
    stems = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    taken.add((stem := next(s for s in stems if s.casefold() not in taken)).casefold())
    return stem


def _written(file: Path, mask: str) -> str:
    """An earlier prediction is replaced, but no image and no mask that someone drew."""
    if file.exists() and MARK.encode() not in file.read_bytes()[:2048]:
        raise InputError(
            f"{file} exists, and is no earlier prediction. Give --masks another folder."
        )
    with whole(file) as draft:
        draft.write_bytes(base64.b64decode(mask))
    return str(file)
