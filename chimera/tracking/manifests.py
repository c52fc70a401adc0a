"""A job's manifest in the store. It holds names and hashes, and no pixels."""

import io
import json
from typing import Any

import numpy as np
from mlflow import MlflowClient

from chimera.data.manifest import Manifest
from chimera.tracking.failures import intact
from chimera.tracking.runs import Run
from chimera.tracking.store import unless_error

_FILE, _TEXTS = "images.npz", ("names", "groups")


def log_manifest(run: Run, manifest: Manifest) -> None:
    arrays: dict[str, Any] = dict(vars(manifest))
    arrays |= {key: np.frombuffer(json.dumps(arrays[key]).encode(), np.uint8) for key in _TEXTS}
    np.savez(file := io.BytesIO(), format=2, **arrays)
    run.save(_FILE, file.getvalue())


def read_manifest(client: MlflowClient, run_id: str) -> Manifest | None:
    """None if the run is gone, is of format 1, or was killed as it began."""
    content = None
    with unless_error():
        content = Run.of(client, run_id).read(_FILE)
    if content is None:
        return None
    with intact(f"{_FILE} of the run {run_id}"), np.load(io.BytesIO(content)) as stored:
        arrays = {key: stored[key] for key in stored.files if key != "format"}
        return Manifest(**arrays | {key: json.loads(arrays[key].tobytes()) for key in _TEXTS})
