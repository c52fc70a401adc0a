"""Run a segmentation on labelled images, and set each outline beside its truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from chimera.data.names import quoted
from chimera.data.regions.legend import Legend
from chimera.errors import InputError
from chimera.metrics.tallies import Tallies
from chimera.results.originals import Originals
from chimera.results.published import Published
from chimera.runtime.images import Array
from chimera.runtime.targets.regions import UNLABELLED
from chimera.runtime.task import Task
from chimera.store.folders import load_model
from chimera.store.jobs import read_job
from chimera.training.device import choose_device


@dataclass(frozen=True)
class Outlined:
    """One image with the model's classes and the true ones."""

    image: Array
    said: Array
    truth: Array
    tallies: Tallies


def matched(legend: Legend, task: Task) -> Array:
    """For each of the data's classes, the model's of that name or value. Unlabelled stays so."""
    by_name = legend.reading == "shapes"
    theirs, known = (
        (legend.names, task.names) if by_name else (legend.mask_values, task.mask_values)
    )
    table = np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
    table[0] = 0
    if len(theirs) == len(known) == 2:
        table[1] = 1
        return table
    if unknown := [
        name for name, key in zip(legend.names[1:], theirs[1:], strict=True) if key not in known
    ]:
        raise InputError(
            f"The model has no class {quoted(unknown)}, only {quoted(task.names[1:], 40)}."
        )
    table[1 : len(theirs)] = [known.index(key) for key in theirs[1:]]
    return table


def tallied(
    said: Array, truth: Array, objects: Array, table: Array, task: Task, zoom: float = 1
) -> Tallies:
    """Tally one image. `table` has `matched` the classes of the `truth` and of its `objects`."""
    counts = np.full(len(task.names), np.nan if np.isnan(objects).any() else 0.0)
    counts[table[: len(objects)]] = objects
    return Tallies.of(said, table[truth], counts, zoom)


class JobOutlines:
    """A result, and its job's images as the data has them now."""

    def __init__(self, published: Published, options: dict[str, Any]) -> None:
        assert published.manifest
        job = read_job(published.job.client, published.job.run_id)
        self.originals = Originals.find(job, published.manifest, options)
        self._predictor = load_model(published.uri).to(choose_device())

    def of(self, entry: int) -> Outlined:
        """Outline an image that is present."""
        source, task = self.originals.source, self._predictor.bundle.task
        assert source and source.masks
        masks, row = source.masks, int(source.index.sizes[: self.originals.items[entry]].sum())
        place, table = masks.place(row), matched(masks.legend, task)
        image, truth = source.images[row][place], masks.classes[row][place]
        said = self._predictor.outline(image[None], masks.zoom)
        tallies = tallied(said, truth, masks.objects[row], table, task, masks.zoom)
        return Outlined(image, said, table[truth], tallies)
