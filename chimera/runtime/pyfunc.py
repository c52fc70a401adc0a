"""A stored model at work: raw images in, a table of predictions out."""

import base64
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load

from .backbones import Backbone
from .bundle import NO_WEIGHTS, PARAMETERS, Bundle, lost_its_weights, weights_file
from .images import as_batch, decode
from .limits import Array, Decoded
from .linears import LinearsAsConvolutions
from .members import Members
from .memory import halving
from .model import Model, Run
from .novelty import novelty
from .outlines import outline
from .shapes import at_once
from .trunks import BackboneCache, Weights
from .volumes import one_volume

MOST_INPUTS = 100_000  # in one call
_VALUES_PER_BATCH, _GPU_BATCHES = 2**23, 16  # a GPU takes so many at once
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """Keep cuDNN from rounding to TF32 meanwhile, so that a GPU answers as a CPU does."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


class Predictor(Model):
    """An ensemble that predicts. It never opens a path or URL that it is given as input."""

    def __init__(self, folder: Path, fetch: Callable[[Backbone], bytes] | None = None) -> None:
        """A candidate's folder lacks its backbones, so `fetch` gives those."""

        def read(backbone: Backbone) -> Weights:
            file = folder / backbone.file
            return load(fetch(backbone) if fetch and not file.exists() else file.read_bytes())

        self.bundle = Bundle.load(folder)
        if lost_its_weights(folder):
            raise FileNotFoundError(NO_WEIGHTS)
        genomes = self.bundle.genomes
        # Not `load_file`, since Windows cannot delete a folder while a file of it is mapped.
        weights = (load((folder / weights_file(at)).read_bytes()) for at in range(len(genomes)))
        self.members = Members(genomes, weights, BackboneCache(read))
        self.networks, self.device = list(self.members.networks), torch.device("cpu")

    def to(self, device: torch.device) -> Self:
        """Move it from the CPU, where it is loaded."""
        self.members.to(device)
        self.device = device
        return self

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Takes an array of images, or a DataFrame whose `image` column holds encoded files."""
        asked = (bool((params or {}).get(name)) for name in PARAMETERS)
        return self.table(self._inputs(model_input), *asked)

    def outline(self, rows: Array, zoom: float = 1) -> Array:
        """The class of each pixel of a conformed input, which may be at a zoom already."""
        networks: list[Any] = self.networks
        with exact_convolutions():
            return outline(
                networks, self.bundle.votes.shares, rows[0], (self.bundle.task.zoom or 1) / zoom
            )

    def opinions(self, inputs: Iterable[Array]) -> Array:
        return self._judged(inputs, self._in_batches(lambda batch: [self.members(batch)]))[0]

    def described(self, inputs: Iterable[Array]) -> tuple[Array, Array]:
        """The opinions, and inputs x features that tell which inputs are alike."""
        run = self._in_batches(self.members.with_features)
        opinions, features = self._judged(inputs, run, np.empty((1, 0, 1)))
        return opinions, features[0]

    def with_novelty(self, inputs: Iterable[Array]) -> tuple[Array, Array]:
        known, run = self.members.familiar, self._in_batches(self.members.with_distances)
        opinions, distances = self._judged(inputs, run, np.empty((len(known), 0, 1)))
        shares = self.bundle.votes.shares
        return opinions, novelty(known, torch.tensor(distances[..., 0]).double(), shares).numpy()

    def check_novelty(self) -> None:
        super().check_novelty()
        if not self.members.familiar:
            raise ValueError(
                "this model remembers no images to compare with, since it is of an earlier "
                "release or was only screened; train it again"
            )

    def _in_batches(self, run: Callable[[torch.Tensor], Sequence[torch.Tensor]]) -> Run:
        needs = (at_once(genome) for genome in self.bundle.genomes)
        values = max(math.prod(self.bundle.task.shape), *needs)
        step = min(max(_VALUES_PER_BATCH // values, 1), 256)
        step *= 1 if self.device.type == "cpu" else _GPU_BATCHES

        def judge(batch: torch.Tensor) -> list[Array]:
            with torch.inference_mode(), exact_convolutions(), LinearsAsConvolutions():
                parts = run(batch.to(self.device))
            return [part.cpu().numpy() for part in parts]

        def batches(rows: Iterator[Array]) -> Iterator[list[Array]]:
            while images := list(itertools.islice(rows, step)):
                batch = torch.from_numpy(np.array(images, np.float32)).movedim(-1, 1)
                yield from halving(judge, batch)

        return batches

    def _inputs(self, given: Any) -> Iterator[Array]:
        shape = self.bundle.task.shape
        if isinstance(given, list) and given and isinstance(given[0], Mapping):
            given = pd.DataFrame(given)
        if isinstance(given, pd.DataFrame | Mapping):
            if "image" not in given:
                raise ValueError("a table needs an 'image' column of encoded files")
            given = given["image"]
        if isinstance(given, str | bytes) or getattr(given, "ndim", None) == 0:
            given = [given if isinstance(given, str | bytes) else given.item()]
        if len(given) > MOST_INPUTS:
            raise ValueError(f"{len(given):,} images are past the limit of {MOST_INPUTS:,} a call")
        if isinstance(given, list) and given and isinstance(given[0], list):
            given = np.array(given)
        if isinstance(given, np.ndarray) and given.dtype.kind not in "OSU":
            given = as_batch(given, shape) if len(shape) == 3 else _volumes(given, shape)
        for row, cell in enumerate(given):
            try:
                # No name keeps the full-size image.
                yield self.conformed(_image(cell, shape, self.bundle.task.reading_version))
            except ValueError as error:
                raise ValueError(f"row {row} cannot be used: {error}") from error


def _volumes(given: Array, shape: tuple[int, ...]) -> Array:
    if given.ndim == 3 or (given.ndim == 4 and given.shape[3] <= 4 < shape[3]):
        raise ValueError("this model takes N x D x H x W volumes; for one, give volume[None]")
    return given


def _image(cell: Any, shape: tuple[int, ...], version: int) -> Decoded | Array:
    if isinstance(cell, str):
        return decode(_from_base64(cell), version)
    if isinstance(cell, bytes | bytearray):
        return decode(bytes(cell), version)
    values = np.asarray(cell)
    return as_batch(values[None], shape) if len(shape) == 3 else one_volume(values)


def _from_base64(text: str) -> bytes:
    """Plain or URL-safe base64, with or without its padding, or a data URL that holds it."""
    if prefix := _DATA_URL.match(text):
        text = unquote(text[prefix.end() :])
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError as error:
        raise ValueError(f"text must be an image file in base64 ({error})") from error
