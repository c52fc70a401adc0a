"""Find the models and jobs whose files are gone from the artifact store."""

import json
import zipfile
from collections.abc import Iterator

from mlflow import MlflowClient

from chimera.errors import ChimeraError
from chimera.runtime.bundle import PREDICTIONS, weights_file
from chimera.runtime.genome import Genome
from chimera.store.backbones import is_stored
from chimera.store.compat import list_files, local_path
from chimera.store.ground_truth import TRUTH, read_truth
from chimera.store.models import BUNDLE
from chimera.store.registry import PAGE_SIZE, Version, model_id_of
from chimera.store.store import all_pages, unless_error


def find_losses(client: MlflowClient) -> Iterator[tuple[str, str]]:
    """Each version or run of Chimera's that lacks a file, with the first such file."""
    jobs = set[str]()
    for version in all_pages(client.search_model_versions, max_results=PAGE_SIZE):
        if {"format", "metrics"} <= version.tags.keys():
            jobs |= {version.tags["job_run"]} if "job_run" in version.tags else set()
            if file := next(_lost(client, version), None):
                yield f"models:/{version.name}/{version.version}", file
    for run_id in sorted(jobs):
        with unless_error():
            if client.get_run(run_id).info.lifecycle_stage == "active":
                try:
                    read_truth(client, run_id)
                except ChimeraError:
                    yield f"the run {run_id}", TRUTH


def _lost(client: MlflowClient, version: Version) -> Iterator[str]:
    files, local = [], None
    with unless_error():  # as after `mlflow gc`
        model = client.get_logged_model(model_id_of(version))
        files = [*list_files(client, model, None), *list_files(client, model, BUNDLE)]
        local = local_path(model.artifact_location)
    sizes = {file.path: file.file_size or 0 for file in files}
    yield from (path for path, least in _needs(version) if sizes.get(path, 0) < least)
    if "genome" in version.tags:
        backbones = Genome.from_dict(json.loads(version.tags["genome"])).backbones
        yield from (backbone.file for backbone in backbones if not is_stored(client, backbone))
    # Nothing records the predictions' size, so a local file is looked at.
    if local and PREDICTIONS in sizes and not zipfile.is_zipfile(local / PREDICTIONS):
        yield PREDICTIONS


def _needs(version: Version) -> Iterator[tuple[str, int]]:
    """Its files, with their least sizes. Dropped weights have a size of 0."""
    yield from (("MLmodel", 1), (f"{BUNDLE}/model.json", 1))
    if "weight_bytes" in version.tags:
        yield PREDICTIONS, 1
        yield f"{BUNDLE}/{weights_file(0)}", int(version.tags["weight_bytes"])
    for member in range(len(json.loads(version.tags.get("members", "[]")))):
        yield f"{BUNDLE}/{weights_file(member)}", 1
    for file in json.loads(version.tags.get("backbone_files", "[]")):
        yield f"{BUNDLE}/{file}", 1
