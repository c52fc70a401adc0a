"""Find the candidates behind a logged model, for a search that starts from it."""

import os
import re
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from chimera.core.tasks import Refit
from chimera.errors import InputError
from chimera.store.candidates import Candidate, from_version, read_candidates
from chimera.store.folders import model_folder
from chimera.store.models import read_mlmodel
from chimera.store.registry import CHAMPION, members, model_id_of
from chimera.store.store import open_store, store_exists, unless_error


def is_logged(reference: str) -> bool:
    """Whether this is a model URI, a model's folder or a registered name."""
    if reference.startswith("models:/") or os.path.isfile(Path(reference, "MLmodel")):  # noqa: PTH113
        return True
    if store_exists() and re.fullmatch(r"[\w. @-]+", reference):
        with unless_error():
            return bool(open_store().get_registered_model(reference.partition("@")[0]))
    return False


def networks_of(client: MlflowClient, reference: str) -> list[Candidate]:
    """A candidate, or an ensemble's members. A refit gives way to the candidate that it repeats."""
    version = version_named(client, reference)
    versions = members(client, version) if "members" in version.tags else [version]
    return [_before_refit(client, member) for member in versions]


def version_named(client: MlflowClient, reference: str) -> ModelVersion:
    """Find the version of a candidate, or of an ensemble whose members are all there."""
    try:
        if "job_run" not in (version := _version(client, reference)).tags:
            members(client, version)
        return version
    except (MlflowException, LookupError) as error:
        raise InputError(
            f"{reference} is no candidate or ensemble of Chimera in this store ({error}). "
            "Give a registered name, or a URI such as models:/NAME/1. `chimera list` shows them."
        ) from error


def _version(client: MlflowClient, reference: str) -> ModelVersion:
    if Path(reference, "MLmodel").is_file():
        with model_folder(reference) as folder:  # refuses one that is incomplete
            reference = f"models:/{read_mlmodel(folder).model_id}"
    name, _, number = reference.removeprefix("models:/").partition("/")
    if re.fullmatch(r"m-[0-9a-f]{32}", name):
        run = client.get_logged_model(name).source_run_id
        versions = client.search_model_versions(f"run_id = '{run}'")
        return {model_id_of(version): version for version in versions}[name]
    if number == "latest":
        number = client.get_registered_model(name).latest_versions[0].version
    if number:
        return client.get_model_version(name, number)
    name, _, alias = name.partition("@")
    return client.get_model_version_by_alias(name, alias or CHAMPION)


def _before_refit(client: MlflowClient, version: ModelVersion) -> Candidate:
    candidate = from_version(version)
    if not isinstance(task := candidate.trial.task, Refit):
        return candidate
    others = read_candidates(client, version.name.removesuffix("-candidates"), candidate.job_run)
    return {other.key: other for other in others}[task.stands_for]
