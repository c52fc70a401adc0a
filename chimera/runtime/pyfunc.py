"""The MLflow pyfunc loader: raw images in, a table of predictions out."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from .bundle import Bundle, weights_file
from .images import Array, conform, conform_batch, decode
from .network import Network

_PIXELS_PER_BATCH = 2**18


class Predictor:
    """An ensemble on the CPU. It never opens a path or URL that it is given as input."""

    def __init__(self, folder: Path) -> None:
        self.bundle = Bundle.load(folder)
        self.networks = [Network(genome).eval() for genome in self.bundle.genomes]
        for member, network in enumerate(self.networks):
            network.load_state_dict(load_file(folder / weights_file(member)))

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Takes an array of images, or a DataFrame whose `image` column holds encoded files."""
        task, images = self.bundle.task, self._pixels(model_input)
        step = max(1, _PIXELS_PER_BATCH // (task.shape[1] * task.shape[2]))
        outputs = np.empty((len(self.networks), len(images), len(task.names)))
        with torch.inference_mode():
            for start in range(0, len(images), step):
                rows = slice(start, start + step)
                batch = torch.from_numpy(np.array(images[rows], np.float32)).permute(0, 3, 1, 2)
                for member, network in enumerate(self.networks):
                    outputs[member, rows] = network.predict(batch).numpy()
        return self._table(task.decode(outputs))

    def get_raw_model(self) -> "Predictor":
        """MLflow's way to reach this object from the pyfunc model that wraps it."""
        return self

    def _pixels(self, given: Any) -> Array:
        shape = self.bundle.task.shape
        if not isinstance(given, pd.DataFrame):
            return conform_batch(np.asarray(given), shape)
        if "image" not in given:
            raise ValueError("a DataFrame needs an 'image' column of encoded files")
        images = np.empty((len(given), *shape[1:], shape[0]), np.float32)
        for row, cell in enumerate(given["image"]):
            try:
                encoded = base64.b64decode(cell) if isinstance(cell, str) else cell
                images[row] = conform(decode(encoded), shape)
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f"row {row} must be an image file's bytes, or those in base64: {error}"
                ) from error
        return images

    def _table(self, predictions: Array) -> pd.DataFrame:
        task, votes = self.bundle.task, self.bundle.votes
        combined = votes.combine(predictions)
        columns: dict[str, Array]
        if task.classifies:
            best = combined.argmax(1)
            support = votes.average(votes.opinions(predictions))[np.arange(len(best)), best]
            columns = {"prediction": np.array(task.names, object)[best], "uncertainty": 1 - support}
            columns |= {f"probability_{name}": combined[:, k] for k, name in enumerate(task.names)}
        else:
            names = [f"prediction_{n}" for n in task.names] if task.names[1:] else ["prediction"]
            columns = dict(zip(names, combined.T, strict=True))
            columns["uncertainty"] = np.sqrt(votes.average((predictions - combined) ** 2).mean(1))
        return pd.DataFrame(columns)


def _load_pyfunc(path: str) -> Predictor:
    """MLflow calls this by name."""
    return Predictor(Path(path))
