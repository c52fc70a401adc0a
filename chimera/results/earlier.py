"""A stored job's settings and split again, and the splits that a new job keeps."""

import os
from pathlib import Path
from typing import Any

from chimera.backbones.architectures import ARCHITECTURES
from chimera.backbones.references import Reference
from chimera.config import Settings, load_settings
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.load import Source, read
from chimera.data.manifest import Manifest
from chimera.data.names import expanded
from chimera.data.options import Reading, Splitting
from chimera.data.prepare import prepare
from chimera.data.readers.named import NAMED
from chimera.errors import ChangedData
from chimera.runtime.bundle import FORMAT
from chimera.store.jobs import StoredJob, training_jobs
from chimera.store.manifests import read_manifest
from chimera.store.store import open_store, store_exists

# A job that gives one of these settings draws anew. One that changed `_SOUND` is not followed.
_SOUND = {"test_share": None, "repeat": None, "twins": True}
_DEFAULT = {"split_seed": 0, "val_share": None}
_MOST_JOBS = 8


def located(job: StoredJob, text: str) -> str:
    """A relative path starts where the job did, unless that place is gone."""
    folder = Path(job.record.folder)
    known = text in NAMED or text.lower() in ARCHITECTURES or folder == Path.cwd()
    there = os.path.exists(folder / text) or os.path.exists(folder / Reference.of(text).place)  # noqa: PTH110
    return str(folder / text) if not known and there else text


def settings_of(job: StoredJob, changes: dict[str, Any]) -> Settings:
    stored = job.record.settings
    paths = {key: located(job, stored[key]) for key in ("data", "image_root") if stored.get(key)}
    lists = {
        key: [located(job, path) for path in stored.get(key) or ()] or None
        for key in ("unlabelled", "corrections")
    }
    return load_settings(stored | paths | lists | changes)


def draws_anew(settings: Settings) -> bool:
    """Whether the user asked for a split of their own, in place of that of earlier jobs."""
    several = settings.repeats > 1 or settings.final
    return several or bool({*_SOUND, *_DEFAULT} & settings.model_fields_set)


def jobs_to_follow(settings: Settings) -> list[str]:
    """Run ids, of the latest jobs of this name. Those with the default split count most."""
    if draws_anew(settings) or not store_exists():
        return []
    jobs = [job for job in training_jobs(open_store(), settings.name) if _has(job, _SOUND)]
    jobs.sort(key=lambda job: not _has(job, _DEFAULT))
    return [job.run.run_id for job in jobs[:_MOST_JOBS]]


def _has(job: StoredJob, settings: dict[str, Any]) -> bool:
    return all(job.record.settings[key] == value for key, value in settings.items())


def jobs_behind(job: StoredJob) -> list[str]:
    """The run ids of the jobs whose manifests give this job's split."""
    return [job.run.run_id, *job.record.follows] if job.record.follows else []


def manifests_of(runs: list[str]) -> list[Manifest]:
    return [manifest for run in runs if (manifest := read_manifest(open_store(), run))]


def data_of(job: StoredJob, settings: Settings) -> tuple[Source, Dataset]:
    """Read and split a stored job's data again. Refuse it unless it is just what the job had."""
    source = read(settings.data, settings.part(Reading))
    data = prepare(source, settings.part(Splitting), manifests_of(jobs_behind(job)))
    if data.digest(*SPLITS) != job.record.digest:
        cause = "have changed"
        if job.record.format < FORMAT:
            cause = "are read or split differently by this release, or have changed"
        raise ChangedData(f"The job's images or labels in {settings.data} {cause}.")
    return source, data


def is_there(settings: Settings) -> bool:
    """Whether anything is at the place of the data."""
    return settings.data in NAMED or os.path.exists(expanded(settings.data))  # noqa: PTH110
