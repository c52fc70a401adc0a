"""`resume`: finish an interrupted job, by replaying it over what the store holds."""

import logging
from pathlib import Path
from typing import Any

from chimera.commands.train import WORKFLOWS, run_command
from chimera.config import Settings, load_settings
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.data.readers.named import NAMED
from chimera.errors import InputError
from chimera.jobs.result import Published
from chimera.reports.summary import Result
from chimera.spaces.models import ARCHITECTURES
from chimera.tracking.cleanup import close_stale
from chimera.tracking.jobs import StoredJob, alive, training_jobs
from chimera.tracking.store import open_store

log = logging.getLogger(__name__)


def resume(name: str, options: dict[str, Any], started: float) -> Result:
    """`options` say where the data is now, and where to train."""
    name = str(load_settings(options | {"name": name}).name)
    if not (jobs := training_jobs(open_store(create=False), name)):
        raise InputError(
            f"There is no job named {name}. If one was killed as it started, run its command again."
        )
    unfinished = [job for job in jobs if not job.finished]
    if not unfinished:
        log.info("No job named %s is unfinished. This is the latest one's result.", name)
        if jobs[0].status == "RUNNING" and not alive(jobs[0]):
            close_stale(jobs[0].run, name)
        return Published.of(jobs[0]).as_it_stands()
    if not (job := next((job for job in unfinished if not alive(job)), None)):
        raise InputError(
            f"The job {name} is still running, so it cannot be resumed. If it ran on another "
            "machine and has just died, try again in a minute."
        )
    settings = _settings(job, options)
    source = read(settings.data, settings.part(Reading))
    return run_command(job.tags["command"], source, settings, started, job)


def _settings(job: StoredJob, options: dict[str, Any]) -> Settings:
    stored, folder = job.record.settings, Path(job.record.folder)

    def located(text: str) -> str:
        """A relative path starts where the job did, unless that place is gone."""
        known = text in NAMED or text.lower() in ARCHITECTURES or folder == Path.cwd()
        return str(folder / text) if not known and (folder / text).exists() else text

    changes: dict[str, Any] = {"data": located(stored["data"])}
    if stored.get("image_root"):
        changes["image_root"] = located(stored["image_root"])
    origins = [located(origin) for origin in job.record.origins]
    if WORKFLOWS[job.tags["command"]].searches:
        changes["from"] = ["scratch"] * ("scratch" in stored["from"]) + origins
    elif origins:
        changes["model"] = origins[0]
    return load_settings(stored | changes | options)
