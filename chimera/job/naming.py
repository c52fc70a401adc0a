"""Name a job after its data, but never with a name that other data has."""

import itertools
import logging
import re
import unicodedata
from pathlib import Path

import numpy as np

from chimera.config import Settings
from chimera.data.load import Source
from chimera.data.names import expanded
from chimera.data.readers.named import NAMED
from chimera.data.targets import read_targets
from chimera.runtime.bundle import FORMAT
from chimera.store.ground_truth import read_truth
from chimera.store.jobs import StoredJob, training_jobs
from chimera.store.manifests import read_manifest
from chimera.store.store import open_store, store_exists

log = logging.getLogger(__name__)
_MOST_JOBS = 8  # of one name, that are looked at


def named(settings: Settings, source: Source) -> Settings:
    """Give the settings a name, if the user did not: `photos`, or else `photos-2` and so on."""
    if settings.name:
        return settings
    stem = unicodedata.normalize("NFC", expanded(settings.data).resolve().name.partition(".")[0])
    stem = re.sub(r"[^\w-]+", "-", stem).removesuffix("-candidates").strip("-")[:100] or "model"
    names = itertools.chain([stem], (f"{stem[:94]}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if _suits(name, settings, source))
    if name != stem:
        log.warning(
            "The name %s belongs to other data, so this model is %s. --name chooses one.",
            stem,
            name,
        )
    return settings.model_copy(update={"name": name})


def _suits(name: str, settings: Settings, source: Source) -> bool:
    """Whether the name is free, or this data's own."""
    jobs = training_jobs(open_store(), name)[:_MOST_JOBS] if store_exists() else []
    return not jobs or any(_had(job, settings, source) for job in jobs)


def _had(job: StoredJob, settings: Settings, source: Source) -> bool:
    """Whether the job had this data, which may since have grown, and moved or been relabelled."""
    same_place = _place(job.record.settings["data"], job.record.folder) == _place(settings.data)
    manifest = read_manifest(job.run.client, job.run.run_id)
    if manifest is None:
        return same_place
    shared = len(np.intersect1d(manifest.identities, source.identities))
    if 2 * shared < min(len(manifest.identities), len(source.identities)):
        return same_place and job.record.format < FORMAT  # its files may now decode differently
    if same_place:
        return True
    theirs = read_truth(job.run.client, job.run.run_id).task
    kind, names, _, _ = read_targets(source, settings.task)
    return kind == theirs.kind and not set(names).isdisjoint(theirs.names)


def _place(data: str, folder: str = ".") -> str | Path:
    return data if data in NAMED else (Path(folder) / expanded(data)).resolve()
