"""A model as a folder on this machine: to predict with, or to hand on."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from chimera.errors import ChimeraError, InputError, disk_is_full, import_extra
from chimera.runtime.backbones import Backbone
from chimera.runtime.bundle import NO_WEIGHTS, PREDICTIONS, Bundle, lost_its_weights
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.votes import Array
from chimera.store.backbones import read_backbone
from chimera.store.failures import is_lost, lost_files
from chimera.store.models import BUNDLE, read_mlmodel
from chimera.store.store import open_store


@contextmanager
def model_folder(reference: str) -> Iterator[Path]:
    """Give the folder of a model URI, a path, or a name, which means its champion."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.path.expanduser(reference))  # noqa: PTH111 - pathlib's raises for ~nouser
        if os.path.isfile(folder):  # noqa: PTH113
            raise InputError(
                f"{reference} is a file. Only `predict` and `evaluate` take an ONNX file, so give "
                "its model's name, URI or folder."
            )
        if not any((folder / name).exists() for name in ("MLmodel", BUNDLE, "python_env.yaml")):
            folder = _download(reference, scratch)
        with _complete(reference):
            flavor = read_mlmodel(folder).flavors.get("python_function", {})
        if not flavor.get("loader_module", "").startswith("chimera_runtime"):
            raise InputError(f"{reference} is not a model of Chimera's, or not a whole one.")
        yield folder


def _download(reference: str, scratch: str) -> Path:
    open_store(create=False)
    alias = "" if "@" in reference else "@champion"
    uri = reference if ":/" in reference else f"models:/{reference}{alias}"
    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
    except (MlflowException, OSError) as error:
        if disk_is_full(error):
            raise
        if is_lost(error):
            raise lost_files(f"those of {uri} are gone.") from error
        raise InputError(
            f"{uri} cannot be loaded ({error}). Give a registered name, a model URI or a folder."
        ) from error


@contextmanager
def _complete(model: object) -> Iterator[None]:
    """A file that was cut short can fail its parser in any way."""
    try:
        yield
    except (MemoryError, RuntimeError, ChimeraError):
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"{model} is incomplete, damaged or of a later Chimera ({reason}). Copy or export it "
            "again. If it is in the store, run: chimera doctor"
        ) from error


def open_predictor(folder: Path, reference: str) -> Predictor:
    """Load a model with this release's loader, so that no code in the folder runs."""
    if lost_its_weights(folder / BUNDLE):
        raise InputError(NO_WEIGHTS)
    with _complete(reference):
        for library in {backbone.library for backbone in Bundle.load(folder / BUNDLE).backbones}:
            import_extra(library, library.replace("_", "-"))
        return Predictor(folder / BUNDLE, _shared if (folder / PREDICTIONS).exists() else None)


def _shared(backbone: Backbone) -> bytes:
    return read_backbone(open_store(create=False), backbone)


def add_backbones(folder: Path, backbones: list[Backbone]) -> None:
    """Make a candidate's folder independent of its store."""
    for backbone in backbones:
        if not (file := folder / BUNDLE / backbone.file).exists():
            file.write_bytes(_shared(backbone))


def add_metadata(folder: Path, metadata: dict[str, object]) -> None:
    model = read_mlmodel(folder)
    model.metadata = metadata
    model.save(folder / "MLmodel")


def load_model(reference: str) -> Predictor:
    with model_folder(reference) as folder:
        return open_predictor(folder, reference)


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
        flavor = read_mlmodel(traced).flavors["pytorch"]
    read_mlmodel(folder).add_flavor("pytorch", **flavor).save(folder / "MLmodel")
