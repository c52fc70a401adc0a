"""A model as a folder on this machine: to predict with, or to hand on."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

from chimera.errors import InputError
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.votes import Array
from chimera.tracking.store import open_store

_BUNDLE = "data/bundle"


@contextmanager
def model_folder(reference: str) -> Iterator[Path]:
    """That of a model URI, a folder, or a name, which means its champion."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(reference).expanduser()
        if not (folder / "MLmodel").is_file():
            open_store(create=False)
            alias = "" if "@" in reference else "@champion"
            uri = reference if ":/" in reference else f"models:/{reference}{alias}"
            try:
                folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
            except (MlflowException, OSError) as error:
                raise InputError(
                    f"{uri} cannot be loaded ({error}). "
                    "Give a registered name, a model URI or a folder."
                ) from error
        if not (folder / _BUNDLE / "model.json").is_file():
            raise InputError(f"{reference} is not a model of Chimera's.")
        yield folder


def open_predictor(folder: Path) -> Predictor:
    """With this release's loader, so no code in the folder runs."""
    try:
        return Predictor(folder / _BUNDLE)
    except FileNotFoundError as error:
        raise InputError(str(error)) from error


def load_model(reference: str) -> Predictor:
    with model_folder(reference) as folder:
        return open_predictor(folder)


def add_torch_flavor(folder: Path, module: Any, example: Array) -> None:
    """Let `mlflow.pytorch.load_model` read the folder too. The example needs two rows or more."""
    import mlflow.pytorch  # slow to import

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    inputs = Schema([TensorSpec(example.dtype, (-1, *example.shape[1:]))])
    with tempfile.TemporaryDirectory() as scratch:
        traced = Path(scratch, "model")
        mlflow.pytorch.save_model(
            module,
            str(traced),
            signature=ModelSignature(inputs),
            input_example=example,
            pip_requirements=[],
            serialization_format="pt2",
        )
        shutil.copytree(traced / "data", folder / "data", dirs_exist_ok=True)
        flavor = Model.load(str(traced)).flavors["pytorch"]
    Model.load(str(folder)).add_flavor("pytorch", **flavor).save(folder / "MLmodel")
