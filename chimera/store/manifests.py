"""A job's manifest in the store. It holds hashes and numbers, and names only on request."""

import io
import json
from typing import Any

import numpy as np
from mlflow import MlflowClient

from chimera.data.manifest import Manifest
from chimera.data.splits.pseudonyms import pseudonyms
from chimera.runtime.bundle import FORMAT
from chimera.store.failures import intact
from chimera.store.runs import Run
from chimera.store.store import unless_error

_FILE = "images.npz"


def log_manifest(run: Run, manifest: Manifest, with_names: bool) -> None:
    names = json.dumps(manifest.names if with_names else []).encode()
    arrays: dict[str, Any] = vars(manifest) | {"names": np.frombuffer(names, np.uint8)}
    np.savez(file := io.BytesIO(), format=FORMAT, **arrays)
    run.save(_FILE, file.getvalue())


def read_manifest(client: MlflowClient, run_id: str) -> Manifest | None:
    """Read a job's manifest.

    Gives None if the run is gone, is of format 1, or was killed as it began.
    """
    content = None
    with unless_error():
        content = Run.of(client, run_id).read(_FILE)
    if content is None:
        return None
    with intact(f"{_FILE} of the run {run_id}"), np.load(io.BytesIO(content)) as stored:
        arrays = {key: stored[key] for key in stored.files if key != "format"}
        if stored["format"] == 2:  # it has the groups' names
            arrays["groups"] = pseudonyms(json.loads(arrays["groups"].tobytes()))
        return Manifest(**arrays | {"names": json.loads(arrays["names"].tobytes())})
