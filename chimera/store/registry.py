"""Registered models, their versions and the champion."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from chimera.store.compat import set_version_tag
from chimera.store.runs import Run, as_text
from chimera.store.store import all_pages, database_file, unless_error, upsert

CHAMPION = "champion"
PAGE_SIZE = 500
Version = ModelVersion


def register(
    run: Run, name: str, model_id: str, tags: Mapping[str, Any], description: str | None = None
) -> ModelVersion:
    """A new version. Its tags are written with it, in one transaction."""
    client, texts = run.client, {key: as_text(value) for key, value in tags.items()}

    def create() -> ModelVersion:
        version = client.create_model_version(
            name,
            f"models:/{model_id}",
            run.run_id,
            texts,
            description=description,
            model_id=model_id,
        )
        if not database_file():  # if a server's answer was lost, MLflow sent the request again
            for twin in versions(client, name, f"run_id = '{run.run_id}'"):
                if twin.source == version.source and twin.version != version.version:
                    with unless_error():  # and so it may with this one
                        client.delete_model_version(name, twin.version)
        return version

    with unless_error():
        return create()
    with unless_error("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name)
    return create()


def set_tag(client: MlflowClient, name: str, version: int, key: str, value: str) -> None:
    set_version_tag(client, name, str(version), key, value)


def versions(client: MlflowClient, name: str, condition: str = "") -> list[ModelVersion]:
    """Oldest first. The settings allow no quote in a name."""
    wanted = " and ".join(filter(None, (f"name = '{name}'", condition)))
    matches = all_pages(client.search_model_versions, wanted, max_results=PAGE_SIZE)
    return sorted(matches, key=lambda version: int(version.version))


def model_id_of(version: ModelVersion) -> str:
    return str(version.source).removeprefix("models:/")  # on SQLite, `model_id` reads back as None


def member_versions(ensemble: ModelVersion) -> list[int]:
    """An ensemble's members, as versions of NAME-candidates, in the order of its votes."""
    return [int(uri.rpartition("/")[2]) for uri in json.loads(ensemble.tags.get("members", "[]"))]


def members(client: MlflowClient, ensemble: ModelVersion) -> list[ModelVersion]:
    uris = json.loads(ensemble.tags["members"])
    return [client.get_model_version(*uri.split("/")[1:]) for uri in uris]


def results_of(run: Run, name: str) -> list[ModelVersion]:
    """One for each time that the job was interrupted, and the last if it finished."""
    return versions(run.client, name, f"run_id = '{run.run_id}'")


def final_result(run: Run, name: str) -> ModelVersion | None:
    return next((v for v in results_of(run, name) if v.tags["interrupted"] == "false"), None)


def champion(client: MlflowClient, name: str) -> ModelVersion | None:
    number = client.get_registered_model(name).aliases.get(CHAMPION)
    return client.get_model_version(name, str(number)) if number else None


def crown(client: MlflowClient, version: ModelVersion) -> None:
    upsert(client.set_registered_model_alias, version.name, CHAMPION, version.version)
