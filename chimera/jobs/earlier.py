"""A stored job's settings and split again, and the splits that a new job keeps."""

from pathlib import Path
from typing import Any

from chimera.config import Settings, load_settings
from chimera.data.manifest import Manifest
from chimera.data.readers.named import NAMED
from chimera.jobs.defaults import model_name
from chimera.spaces.models import ARCHITECTURES
from chimera.tracking.jobs import StoredJob, training_jobs
from chimera.tracking.manifests import read_manifest
from chimera.tracking.store import open_store, store_exists

# A job that gives one of these settings draws anew. One that changed `_SOUND` is not followed.
_SOUND = {"test_share": None, "repeat": None, "twins": True}
_DEFAULT = {"split_seed": 0, "val_share": None}
_MOST_JOBS = 8


def located(job: StoredJob, text: str) -> str:
    """A relative path starts where the job did, unless that place is gone."""
    folder = Path(job.record.folder)
    known = text in NAMED or text.lower() in ARCHITECTURES or folder == Path.cwd()
    return str(folder / text) if not known and (folder / text).exists() else text


def settings_of(job: StoredJob, changes: dict[str, Any]) -> Settings:
    stored = job.record.settings
    paths = {key: located(job, stored[key]) for key in ("data", "image_root") if stored.get(key)}
    extra = [located(job, path) for path in stored.get("unlabelled") or ()]
    return load_settings(stored | paths | {"unlabelled": extra or None} | changes)


def jobs_to_follow(settings: Settings) -> list[str]:
    """Run ids, of the latest jobs of this name. Those with the default split count most."""
    if {*_SOUND, *_DEFAULT} & settings.model_fields_set or not store_exists():
        return []
    jobs = [job for job in training_jobs(open_store(), model_name(settings)) if _has(job, _SOUND)]
    jobs.sort(key=lambda job: not _has(job, _DEFAULT))
    return [job.run.run_id for job in jobs[:_MOST_JOBS]]


def _has(job: StoredJob, settings: dict[str, Any]) -> bool:
    return all(job.record.settings[key] == value for key, value in settings.items())


def jobs_behind(job: StoredJob) -> list[str]:
    """Those whose manifests give this job's split."""
    return [job.run.run_id, *job.record.follows] if job.record.follows else []


def manifests_of(runs: list[str]) -> list[Manifest]:
    return [found for run in runs if (found := read_manifest(open_store(), run))]
