"""All that relies on names outside MLflow's documented API, with what happens without each.

tests/tracking/test_compat.py says when a release has moved one.
"""

import importlib
import io
import os
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.entities import FileInfo, LoggedModel
from requests import Response
from requests.exceptions import ChunkedEncodingError

PRIVATE = {
    "send": "mlflow.utils.request_utils:_get_http_response_with_retries",
    "sender": "mlflow.utils.rest_utils:_get_http_response_with_retries",
    "repository": "mlflow.store.artifact.artifact_repository_registry:get_artifact_repository",
    "registry": "mlflow:MlflowClient._get_registry_client",
}


def private(key: str) -> Any:
    """One of MLflow's private objects, or None if this release lacks it."""
    module, _, path = PRIVATE[key].partition(":")
    try:
        target = importlib.import_module(module)
        for name in path.split("."):
            target = getattr(target, name)
    except (ImportError, AttributeError):
        return None
    return target


def retry_broken_answers() -> None:
    """MLflow gives up if a server dies between an answer's headers and its end.

    It has no setting for that, so this replaces the function that sends its requests. Without
    that, such a job stops, and can be resumed.
    """
    if private("send") and private("sender"):
        module, _, name = PRIVATE["sender"].partition(":")
        setattr(importlib.import_module(module), name, _send)


def _send(*args: Any, **kwargs: Any) -> Response:
    try:
        return private("send")(*args, **kwargs)
    except ChunkedEncodingError:
        if isinstance(upload := kwargs.get("data"), io.IOBase):
            upload.seek(0)
        return private("send")(*args, **kwargs)  # this one waits for the server, as any does


def set_version_tag(client: MlflowClient, name: str, version: str, key: str, value: str) -> None:
    """The public method is slower: it first loads every version, to see that none is a prompt."""
    registry = inner(client) if (inner := private("registry")) else client
    registry.set_model_version_tag(name, version, key, value)


def download(location: str, path: str, folder: str) -> str:
    """One stored file. The public function takes only a URI, which it must parse again."""
    if repository := private("repository"):
        return repository(location).download_artifacts(path, folder)
    return mlflow.artifacts.download_artifacts(f"{location}/{path}", dst_path=folder)


def list_files(client: MlflowClient, model: LoggedModel, folder: str | None) -> list[FileInfo]:
    """The public method remembers where a model was, even once `doctor` has moved it."""
    if repository := private("repository"):
        return repository(model.artifact_location).list_artifacts(folder)
    return client.list_logged_model_artifacts(model.model_id, folder)


def delete_files(location: str, path: str | None = None) -> None:
    """MLflow has no public way. Without its private one, files that are not local stay."""
    if folder := local_path(location):  # MLflow would undo this folder's percent escapes twice
        if path:
            (folder / path).unlink(missing_ok=True)
        elif folder.exists():
            shutil.rmtree(folder)
    elif repository := private("repository"):
        repository(location).delete_artifacts(path)


def local_path(location: str) -> Path | None:
    """A location's path on this machine, as MLflow reads it: it undoes percent escapes even in a
    plain path.
    """
    if (parts := urlsplit(location)).scheme == "file":
        location = (
            f"//{parts.netloc}{parts.path}" if parts.netloc and os.name == "nt" else parts.path
        )
    elif len(parts.scheme) > 1:  # one letter is a drive
        return None
    path = Path(url2pathname(location))
    return path if path.is_absolute() else None
