"""What a model answers, whether torch or ONNX Runtime runs its members. This needs neither."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from .bundle import Bundle
from .limits import Array, Decoded
from .regions import as_png, measurements
from .rows import model_rows

# Takes rows, and yields for each batch the members' outputs and any others, as ... x rows x values.
Run = Callable[[Iterator[Array]], Iterable[Sequence[Array]]]


class Model(ABC):
    """An input is one image or volume, as the rows that `conformed` gives."""

    bundle: Bundle

    @property
    def keeps_size(self) -> bool:
        """Whether conformed rows have their image's own size, however large that is."""
        return self.bundle.task.segments

    def conformed(self, image: Decoded | Array) -> Array:
        """A decoded file, or a slices x H x W x C array, as rows in the model's layout.

        Raises a ValueError for one that the model cannot judge, such as one in another range.
        """
        return model_rows(image, self.bundle.task)

    @abstractmethod
    def opinions(self, inputs: Iterable[Array]) -> Array:
        """Members x inputs x outputs."""

    @abstractmethod
    def with_novelty(self, inputs: Iterable[Array]) -> tuple[Array, Array]:
        """The opinions, and each input's novelty."""

    @abstractmethod
    def outline(self, rows: Array) -> Array:
        """The class of each pixel of an input."""

    def check_mask(self) -> None:
        if not self.bundle.task.segments:
            raise ValueError("it learnt labels of whole images, and only segmentation has masks")

    def check_novelty(self) -> None:
        if self.bundle.task.segments:
            raise ValueError("novelty is for whole images, and this model outlines regions")
        if self.bundle.task.finds_anomalies:
            raise ValueError("its anomaly_score already says how unlike the good images one is")

    def check_interval(self) -> None:
        task = self.bundle.task
        task.target.interval(np.empty((0, len(task.names))))

    def _judged(self, inputs: Iterable[Array], run: Run, *others: Array) -> list[Array]:
        """The opinions, and whatever else `run` gives, with one row for each input.

        `others` are those further results for no input at all.
        """
        task, sizes = self.bundle.task, []

        def rows() -> Iterator[Array]:
            for item in inputs:
                sizes.append(len(item))
                yield from item

        nothing = (np.empty((len(self.bundle.votes.weights), 0, len(task.names))), *others)
        batches = list(run(rows())) or [nothing]
        outputs, *extras = (np.concatenate(parts, 1) for parts in zip(*batches, strict=True))
        owners = np.repeat(np.arange(len(sizes)), sizes)
        decoded = task.target.decode(outputs.astype(float))
        return [task.target.pool(values, owners) for values in (decoded, *extras)]

    def table(
        self,
        inputs: Iterable[Array],
        novel: bool = False,
        interval: bool = False,
        mask: bool = False,
    ) -> pd.DataFrame:
        if mask:
            self.check_mask()
        if interval:
            self.check_interval()
        if novel:
            self.check_novelty()
        if self.bundle.task.segments:
            return self._of_regions(inputs, mask)
        target, votes = self.bundle.task.target, self.bundle.votes
        opinions, novelty = self.with_novelty(inputs) if novel else (self.opinions(inputs), None)
        combined = votes.combine(opinions)
        columns = target.columns(combined, target.uncertainty(votes, opinions))
        columns |= target.interval(combined) if interval else {}
        return pd.DataFrame(columns if novelty is None else columns | {"novelty": novelty})

    def _of_regions(self, inputs: Iterable[Array], with_masks: bool) -> pd.DataFrame:
        task, rows = self.bundle.task, []
        for classes in map(self.outline, inputs):
            rows.append(measurements(classes, task))
            if with_masks:
                rows[-1]["mask"] = base64.b64encode(as_png(classes, task)).decode()
        names = [*measurements(np.zeros((1, 1), np.uint8), task), *["mask"] * with_masks]
        return pd.DataFrame(rows, columns=names)
