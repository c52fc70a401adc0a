"""An exported ONNX file at work, with neither torch nor MLflow."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from chimera.errors import InputError, import_extra
from chimera.runtime.bundle import FORMAT, Bundle
from chimera.runtime.limits import Array, Decoded
from chimera.runtime.memory import ran_out
from chimera.runtime.model import Model
from chimera.runtime.rows import as_decoded, at_own_size, model_rows
from chimera.runtime.task import READING_VERSION, Task
from chimera.runtime.votes import Votes

OWN_KEY = "chimera"  # of the metadata: the task and the votes
_VALUES_PER_BATCH, _MOST_ROWS = 2**19, 16


def prepares(task: Task) -> bool:
    """Whether its ONNX file takes any size. Volumes' grids and CT windows have a size in mm."""
    return task.dims == 2 and not task.scanner and task.reading_version >= READING_VERSION


class OnnxModel(Model):
    """Images reach the graph at their own size, as they do from any other program."""

    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised too
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base
            if ran_out(error):
                raise
            reason = " ".join(str(error).split()).rstrip(".")[:300]
            raise InputError(
                f"{path} is no whole ONNX model ({reason}). Copy or export it again, with "
                f"{path.name}.data if it has one."
            ) from error
        try:
            stored = json.loads(self._session.get_modelmeta().custom_metadata_map[OWN_KEY])
            if stored["format"] > FORMAT:
                raise ValueError
            self.bundle = Bundle(
                Task.from_dict(stored["task"]), (), Votes.from_dict(stored["votes"])
            )
        except (LookupError, ValueError, TypeError) as error:
            raise InputError(
                f"{path} does not say what it predicts, so this release of Chimera did not write "
                "it. Export its model again."
            ) from error
        self.outputs = [output.name for output in self._session.get_outputs()]

    def run(self, rows: Array, *outputs: str) -> list[Array]:
        """These outputs of the graph, for rows of one size."""
        images = np.ascontiguousarray(np.moveaxis(rows, -1, 1), np.float32)
        return self._session.run(outputs, {"images": images})

    @property
    def keeps_size(self) -> bool:
        return prepares(self.bundle.task)

    def conformed(self, image: Decoded | Array) -> Array:
        task, rows = self.bundle.task, super().conformed(image)  # that refuses what the model does
        if task.segments or not self.keeps_size:
            return rows
        return model_rows(image, replace(at_own_size(as_decoded(image), task), value_range=None))

    def opinions(self, inputs: Iterable[Array]) -> Array:
        return self._judged(inputs, lambda rows: self._batches(rows, "members"))[0]

    def with_novelty(self, inputs: Iterable[Array]) -> tuple[Array, Array]:
        opinions, novelty = self._judged(
            inputs, lambda rows: self._batches(rows, "members", "novelty"), np.empty((1, 0, 1))
        )
        return opinions, novelty[0, :, 0]

    def outline(self, rows: Array) -> Array:
        return self.run(rows, "mask")[0][0].astype(np.uint8)

    def check_novelty(self) -> None:
        super().check_novelty()
        if "novelty" not in self.outputs:
            raise ValueError("it was exported without --novelty")
        if self.bundle.task.volumes:
            raise ValueError("an ONNX file judges each slice's novelty, and not a volume's")

    def _batches(self, rows: Iterator[Array], *outputs: str) -> Iterator[list[Array]]:
        most = 1 if "map" in self.outputs else _MOST_ROWS
        for shape, group in itertools.groupby(rows, np.shape):
            values, alike = max(math.prod(shape), math.prod(self.bundle.task.shape)), iter(group)
            step = min(_VALUES_PER_BATCH // values + 1, most)
            while batch := list(itertools.islice(alike, step)):
                members, *others = self.run(np.array(batch), *outputs)
                yield [members.swapaxes(0, 1), *(other[None, :, None] for other in others)]
