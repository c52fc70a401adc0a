"""Store a job's soft targets, since the time decided how many of them the teacher gave."""

import io
from typing import Any

import numpy as np

from chimera.data.decoding.decode import as_stored
from chimera.errors import InputError
from chimera.models.student.soft_targets import SoftTargets
from chimera.runtime.votes import Array
from chimera.store.failures import intact
from chimera.store.runs import Run

_FILE, _FORMAT = "lesson.npz", 3


def _hashes(images: Array) -> list[int]:
    return [as_stored(image, str(images.dtype))[1] for image in images]


def log_soft_targets(run: Run, targets: SoftTargets) -> None:
    """Store them, with hashes in the place of the unlabelled images."""
    arrays: dict[str, Any] = vars(targets) | {
        "images": np.array(_hashes(targets.images), np.uint64)
    }
    np.savez(file := io.BytesIO(), format=_FORMAT, **arrays)
    run.save(_FILE, file.getvalue())


def read_soft_targets(run: Run, images: Array) -> SoftTargets | None:
    """Read them back. Their unlabelled images must be among these."""
    if not (content := run.read(_FILE)):
        return None
    with intact(f"{_FILE} of the run {run.run_id}"), np.load(io.BytesIO(content)) as file:
        stored = dict(file)
    if stored["format"] > _FORMAT:
        raise InputError(f"The run {run.run_id} is of a later Chimera. Upgrade it.")
    places = {digest: at for at, digest in enumerate(_hashes(images))}
    if gone := sum(digest not in places for digest in stored["images"].tolist()):
        raise InputError(
            f"{gone:,} of the job's unlabelled images are gone or have changed, so it cannot go "
            "on. Restore them, give their new place with --unlabelled, or start a new job."
        )
    answered = images[[places[digest] for digest in stored["images"].tolist()]]
    return SoftTargets(stored["answers"], answered, float(stored["one_image_ms"]))
