"""What an export takes from the job behind its model: the scores, and images to be checked on."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from chimera.config import Settings
from chimera.data.load import list_data
from chimera.data.options import Reading
from chimera.errors import ChimeraError
from chimera.results.earlier import settings_of
from chimera.runtime.limits import Array, Decoded
from chimera.runtime.task import Task
from chimera.store import registry
from chimera.store.candidates import from_version
from chimera.store.failures import STORE_ERRORS
from chimera.store.jobs import read_job
from chimera.store.lineage import version_named
from chimera.store.models import read_mlmodel
from chimera.store.store import open_store

_IMAGES = 32


@dataclass(frozen=True)
class Origin:
    """All of it may be unknown, away from the model's store."""

    uri: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    settings: Settings | None = None

    @classmethod
    def of(cls, folder: Path) -> "Origin":
        """Ask the store about a model's folder. An exported one has noted its own scores."""
        model = read_mlmodel(folder)
        with suppress(ChimeraError, *STORE_ERRORS):
            client = open_store(create=False)
            version = version_named(client, f"models:/{model.model_id}")
            if "members" in version.tags:
                metrics = {k: float(version.tags[k]) for k in json.loads(version.tags["metrics"])}
                member = from_version(registry.members(client, version)[0])
            else:
                metrics = (member := from_version(version)).metrics
            settings = settings_of(read_job(client, member.job_run), {})
            return cls(f"models:/{version.name}/{version.version}", metrics, settings)
        noted = model.metadata or {}
        return cls(noted.get("uri"), noted.get("metrics", {}))

    @property
    def note(self) -> dict[str, object]:
        """For an exported folder's metadata."""
        return {"uri": self.uri, "metrics": self.metrics}

    def images(self, task: Task) -> Iterator[Decoded | Array]:
        """Some of the job's images, from all over its data, if that is at hand."""
        if not self.settings:
            return
        with suppress(ChimeraError, OSError):
            listing = list_data(self.settings.data, self.settings.part(Reading))
            drawn = np.random.default_rng(0).permutation(listing.count) < _IMAGES
            for content in (listing := listing.only(drawn)).contents():
                with suppress(ValueError, OSError):
                    yield listing.decode(content, task.reading_version)
