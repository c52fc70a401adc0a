"""`predict`: a table of predictions for image files, folders and arrays."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from chimera.data.arrays import image_arrays
from chimera.errors import InputError
from chimera.runtime.images import FORMATS, conform, decode
from chimera.tracking.models import load_model

_FILES_PER_BATCH = 256


def predict(model: str, inputs: Sequence[Path]) -> Iterator[pd.DataFrame]:
    """Tables whose first column, `input`, names each image. They keep the inputs' order."""
    paths = [found for path in inputs for found in _expand(path)]
    predictor = load_model(model)
    waiting: list[Path] = []
    for path in paths:
        is_array = path.suffix.lower() in (".npy", ".npz")
        if waiting and (is_array or len(waiting) == _FILES_PER_BATCH):
            yield _predict_files(predictor, waiting)
            waiting = []
        if is_array:
            yield from _predict_arrays(predictor, path)
        else:
            waiting.append(path)
    if waiting:
        yield _predict_files(predictor, waiting)


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    suffixes = {end for end, kind in Image.registered_extensions().items() if kind in FORMATS}
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in suffixes
        and file.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"There are no image files in {path}.")
    return files


def _predict_files(predictor: Any, paths: list[Path]) -> pd.DataFrame:
    images = []
    for path in paths:
        try:
            images.append(conform(decode(path.read_bytes()), predictor.bundle.task.shape))
        except (ValueError, OSError) as error:
            raise InputError(f"{path}: {error}.") from error
    return _labelled(predictor.predict(np.stack(images)), [str(path) for path in paths])


def _predict_arrays(predictor: Any, path: Path) -> Iterator[pd.DataFrame]:
    arrays = image_arrays(path)
    for name, images in arrays.items():
        try:
            table = predictor.predict(images)
        except ValueError as error:
            raise InputError(f"{path}: {error}.") from error
        prefix = f"{path}:{name}" if len(arrays) > 1 else path
        yield _labelled(table, [f"{prefix}[{row}]" for row in range(len(table))])


def _labelled(table: pd.DataFrame, inputs: list[str]) -> pd.DataFrame:
    table.insert(0, "input", inputs)
    return table
