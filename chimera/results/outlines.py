"""Run a segmentation on labelled images, and set each outline beside its truth."""

from dataclasses import dataclass
from typing import Any

from chimera.metrics.tallies import Tallies
from chimera.results.originals import Originals
from chimera.results.published import Published
from chimera.results.tallying import matched, tallied
from chimera.runtime.images import Array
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
