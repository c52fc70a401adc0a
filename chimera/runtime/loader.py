"""What MLflow calls to load a model."""

import os
import tempfile
from pathlib import Path
from typing import Any

import mlflow.artifacts
import pandas as pd
import torch
from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.exceptions import MlflowException

from .backbones import Backbone
from .pyfunc import Predictor

BACKBONES = "chimera-backbones"  # the experiment that holds them


class BadInput(MlflowException, ValueError):
    """MLflow's server answers any other exception with a message that gives no reason."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.error_code = "BAD_REQUEST"

    def serialize_as_json(self) -> str:
        self.message = str(self)  # the server has put the whole request in front of the reason
        return super().serialize_as_json()


class _Served(Predictor):
    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            return super().predict(model_input, params)
        except ValueError as error:
            raise BadInput(str(error)) from error


def logged_backbones(client: MlflowClient, backbone: Backbone) -> list[LoggedModel]:
    """The finished ones first. Two jobs may have stored it at the same moment."""
    if (experiment := client.get_experiment_by_name(BACKBONES)) is None:
        return []
    matches = client.search_logged_models([experiment.experiment_id], f"name = '{backbone.digest}'")
    return sorted(matches, key=lambda model: (model.status != "READY", model.creation_timestamp))


def _from_the_store(backbone: Backbone) -> bytes:
    if not (matches := logged_backbones(MlflowClient(), backbone)):
        raise FileNotFoundError(
            f"This candidate shares the weights of {backbone.name}, which its store keeps in "
            f"{BACKBONES}. Set MLFLOW_TRACKING_URI to that store, or use `chimera export` there."
        )
    with tempfile.TemporaryDirectory() as folder:
        uri = f"{matches[0].artifact_location}/{backbone.file}"
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder)).read_bytes()


def _load_pyfunc(path: str) -> Predictor:
    """MLflow calls this by name."""
    model, name = _Served(Path(path), _from_the_store), os.environ.get("CHIMERA_DEVICE") or "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in (usable := ["cpu", *["cuda"] * bool(gpus), *gpus]):
        raise ValueError(f"CHIMERA_DEVICE is {name!r}. Set it to one of: {', '.join(usable)}.")
    return model.to(torch.device(name))
