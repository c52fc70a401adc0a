"""Registered models, their versions and the champion."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from chimera.tracking.runs import Run, as_text
from chimera.tracking.store import all_pages, unless_error

CHAMPION = "champion"
PAGE_SIZE = 500


def register(run: Run, name: str, model_id: str, tags: Mapping[str, Any]) -> ModelVersion:
    """A new version. Its tags are written with it, in one transaction."""
    texts = {key: as_text(value) for key, value in tags.items()}

    def create() -> ModelVersion:
        source = f"models:/{model_id}"
        return run.client.create_model_version(name, source, run.run_id, texts, model_id=model_id)

    with unless_error():
        return create()
    with unless_error("RESOURCE_ALREADY_EXISTS"):
        run.client.create_registered_model(name)
    return create()


def versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    """All versions, oldest first. The settings allow no quote in a name."""
    found = all_pages(client.search_model_versions, f"name = '{name}'", max_results=PAGE_SIZE)
    return sorted(found, key=lambda version: int(version.version))


def members(client: MlflowClient, ensemble: ModelVersion) -> list[ModelVersion]:
    """The versions of the candidates in a result."""
    uris = json.loads(ensemble.tags["members"])
    return [client.get_model_version(*uri.split("/")[1:]) for uri in uris]


def champion(client: MlflowClient, name: str) -> ModelVersion | None:
    number = client.get_registered_model(name).aliases.get(CHAMPION)
    return client.get_model_version(name, str(number)) if number else None


def crown(client: MlflowClient, version: ModelVersion) -> None:
    client.set_registered_model_alias(version.name, CHAMPION, version.version)
