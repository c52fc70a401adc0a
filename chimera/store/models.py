"""Write and read logged models. Each is a pyfunc model that ships its own copy of `runtime/`."""

import hashlib
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import yaml
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from chimera import runtime
from chimera.runtime.backbones import Backbone, Library
from chimera.runtime.bundle import PARAMETERS, PREDICTIONS, Bundle, weights_file
from chimera.runtime.votes import Array
from chimera.store import compat
from chimera.store.failures import intact
from chimera.store.runs import Run, as_text
from chimera.store.store import unless_error

_REQUIREMENTS = ("mlflow", "torch", "numpy", "pandas", "opencv-python-headless", "safetensors")
_MEDICAL = {  # by the name that each is imported under; most are pydicom's decoders
    "nibabel": "nibabel",
    "pydicom": "pydicom",
    "pylibjpeg": "pylibjpeg",
    "libjpeg": "pylibjpeg-libjpeg",
    "openjpeg": "pylibjpeg-openjpeg",
    "rle": "pylibjpeg-rle",
    "jpeg_ls": "pyjpegls",
    "_gdcm": "python-gdcm",
}
_PACKAGES = {
    "timm": ("timm", "torchvision"),
    "transformers": ("transformers",),
    "open_clip": ("open_clip_torch", "timm", "torchvision"),
}
_PACKAGE = '''"""Chimera's loader, as one archive: a server takes a request for each file."""

import os

__path__ = [os.path.join(os.path.dirname(__file__), "modules.zip")]
'''
BUNDLE = "data/bundle"
_WEIGHTS = f"{BUNDLE}/{weights_file(0)}"


def _requirements(libraries: frozenset[Library]) -> list[str]:
    """A model reads NIfTI and each compression of DICOM if the installation that made it could."""
    medical = [package for module, package in _MEDICAL.items() if find_spec(module)]
    return [
        *_REQUIREMENTS,
        "scipy",
        "tifffile",
        "imagecodecs",
        "pillow",
        "pillow-heif",
        *medical,
        *sorted({package for library in libraries for package in _PACKAGES[library]}),
    ]


@cache
def _template(libraries: frozenset[Library]) -> tempfile.TemporaryDirectory[str]:
    """What all models of this release share: the loader and the environment files.

    MLflow puts a model's code first on the import path. Named by its content, the copy shadows
    neither this package nor the loader of another release's model.
    """
    root = Path(runtime.__file__).parent
    sources = sorted(root.rglob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    scratch = tempfile.TemporaryDirectory()
    code, data = Path(scratch.name, f"chimera_runtime_{digest[:12]}"), Path(scratch.name, "bundle")
    data.mkdir()
    code.mkdir()
    (code / "__init__.py").write_text(_PACKAGE, encoding="utf-8")
    with zipfile.ZipFile(
        code / "modules.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as archive:
        for source in sources:
            archive.write(source, source.relative_to(root))
    mlflow.pyfunc.save_model(
        str(Path(scratch.name, "model")),
        loader_module=f"{code.name}.loader",
        data_path=str(data),
        code_paths=[str(code)],
        # A local version such as +cpu cannot be installed from PyPI.
        pip_requirements=[
            f"{name}=={version(name).partition('+')[0]}" for name in _requirements(libraries)
        ],
    )
    return scratch


def read_mlmodel(folder: Path) -> Model:
    """Read an MLmodel file. `Model.load` would undo percent escapes in the folder's name."""
    return Model.from_dict(yaml.safe_load((folder / "MLmodel").read_bytes()))


def log_model(
    run: Run,
    name: str,
    bundle: Bundle,
    weights: Iterable[bytes],
    params: Mapping[str, Any],
    predictions: Mapping[str, Array] | None = None,
    backbones: Callable[[Backbone], bytes] | None = None,
) -> str:
    """Log a model as an output of the run, and return its id. With `backbones`, it holds those.

    Its signature names no inputs, since MLflow's would refuse either arrays or encoded files.
    """
    libraries = frozenset(backbone.library for backbone in bundle.backbones)
    client, template = run.client, Path(_template(libraries).name, "model")
    texts = {key: as_text(value) for key, value in params.items()}
    logged = client.create_logged_model(run.experiment_id, name, run.run_id, params=texts)
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(template, Path(scratch, "model"))
        flavors = read_mlmodel(template).flavors
        signature = ModelSignature(
            params=ParamSchema([ParamSpec(name, "boolean", False) for name in PARAMETERS])
        )
        model = Model(
            run_id=run.run_id, model_id=logged.model_id, flavors=flavors, signature=signature
        )
        model.save(folder / "MLmodel")
        bundle.save(folder / BUNDLE)
        for member, content in enumerate(weights):
            (folder / BUNDLE / weights_file(member)).write_bytes(content)
        if predictions:
            np.savez(folder / PREDICTIONS, **predictions)  # type: ignore[arg-type]
        for backbone in bundle.backbones if backbones else ():
            (folder / BUNDLE / backbone.file).write_bytes(backbones(backbone))  # type: ignore[misc]
        client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    _link(run, logged.model_id)
    return logged.model_id


def _link(run: Run, model_id: str) -> None:
    try:
        run.client.log_outputs(run.run_id, [LoggedModelOutput(model_id, 0)])
    except MlflowException:  # a server refuses this request if it was sent twice
        linked = run.client.get_run(run.run_id).outputs
        if not linked or model_id not in {output.model_id for output in linked.model_outputs}:
            raise


def _location(client: MlflowClient, model_id: str) -> str:
    return client.get_logged_model(model_id).artifact_location


def _read(client: MlflowClient, model_id: str, path: str) -> bytes:
    location = _location(client, model_id)
    with tempfile.TemporaryDirectory() as folder:
        try:
            file = compat.download(location, path, folder)
        except MlflowException:  # MLflow retries a request, but not a transfer that breaks off
            file = compat.download(location, path, folder)
        return Path(file).read_bytes()


def read_bundle(client: MlflowClient, model_id: str) -> Bundle:
    with tempfile.TemporaryDirectory() as folder, intact(f"model.json of models:/{model_id}"):
        Path(folder, "model.json").write_bytes(_read(client, model_id, f"{BUNDLE}/model.json"))
        return Bundle.load(Path(folder))


def delete_weights(client: MlflowClient, model_id: str) -> None:
    compat.delete_files(_location(client, model_id), _WEIGHTS)


def delete_model(client: MlflowClient, model_id: str) -> None:
    """Delete a model with its files, which MLflow's own deletion would keep."""
    compat.delete_files(_location(client, model_id))
    with unless_error():  # if the request was sent twice
        client.delete_logged_model(model_id)


def read_weights(client: MlflowClient, model_id: str) -> bytes:
    """A candidate's weights, in the safetensors format."""
    return read_tensors(client, model_id, _WEIGHTS)


def read_tensors(client: MlflowClient, model_id: str, path: str) -> bytes:
    with intact(f"the weights file of models:/{model_id}"):
        content = _read(client, model_id, path)
        if len(content) < _stated_size(content):
            raise EOFError
        return content


def _stated_size(weights: bytes) -> int:
    """By its header, which is its length in eight bytes, and then JSON."""
    start = 8 + int.from_bytes(weights[:8], "little")
    tensors = (entry for entry in json.loads(weights[8:start]).values() if "data_offsets" in entry)
    return start + max((tensor["data_offsets"][1] for tensor in tensors), default=0)


def read_predictions(client: MlflowClient, model_id: str) -> dict[str, Array]:
    """Read a candidate's `val` and `test` predictions, and a probe's `cv`."""
    with (
        intact(f"{PREDICTIONS} of models:/{model_id}"),
        np.load(io.BytesIO(_read(client, model_id, PREDICTIONS))) as stored,
    ):
        return dict(stored)
