"""The store holds each backbone's weights once, as a logged model that its candidates share."""

import tempfile
from pathlib import Path

from mlflow import MlflowClient

from chimera.runtime.backbones import Backbone
from chimera.runtime.loader import BACKBONES, logged_backbones
from chimera.store.compat import list_files
from chimera.store.failures import lost_files
from chimera.store.jobs import open_experiment
from chimera.store.models import read_tensors
from chimera.store.store import unless_error


def is_stored(client: MlflowClient, backbone: Backbone, size: int = 1) -> bool:
    with unless_error():
        for model in logged_backbones(client, backbone)[:1]:
            sizes = {file.path: file.file_size or 0 for file in list_files(client, model, None)}
            return model.status == "READY" and sizes.get(backbone.file, 0) >= size
    return False


def store_backbone(client: MlflowClient, backbone: Backbone, weights: bytes) -> None:
    """Upload a backbone's weights, unless they are there.

    An upload that was cut off, or whose file is gone, is made again.
    """
    experiment = client.get_experiment_by_name(BACKBONES)
    if experiment and experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    if is_stored(client, backbone, len(weights)):
        return
    about = {"name": backbone.name, "licence": backbone.licence}
    [model] = logged_backbones(client, backbone)[:1] or [
        client.create_logged_model(
            open_experiment(client, BACKBONES), backbone.digest, params=about
        )
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, backbone.file).write_bytes(weights)
        client.log_model_artifacts(model.model_id, folder)
    client.finalize_logged_model(model.model_id, "READY")


def read_backbone(client: MlflowClient, backbone: Backbone) -> bytes:
    if not (models := logged_backbones(client, backbone)):
        raise lost_files(f"the weights of {backbone.name} are gone from {BACKBONES}.")
    return read_tensors(client, models[0].model_id, backbone.file)
