"""`resume`: finish an interrupted job, by replaying it over what the store holds."""

import logging
from typing import Any

from chimera.commands.train import WORKFLOWS, run_command
from chimera.config import Settings, load_settings
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.errors import ChangedData, InputError
from chimera.job.salvage import salvage
from chimera.reports.summary import Result
from chimera.results.earlier import data_of, is_there, located, settings_of
from chimera.results.published import Published
from chimera.runtime.bundle import FORMAT
from chimera.store.candidates import read_candidates
from chimera.store.cleanup import close_stale
from chimera.store.jobs import StoredJob, alive, training_jobs
from chimera.store.store import open_store

log = logging.getLogger(__name__)


def resume(name: str, options: dict[str, Any], started: float) -> Result:
    """Finish the latest unfinished job of a name.

    `options` say where the data is now, and where to train.
    """
    name = str(load_settings(options | {"name": name}).name)
    if not (jobs := training_jobs(open_store(create=False), name)):
        raise InputError(
            f"There is no job named {name}. If one was killed as it started, run its command again."
        )
    # A series goes on from its first repeat, which comes to its final job in turn.
    unfinished = [
        j for j in jobs if not j.finished and (j.record.settings["repeat"] or not j.record.series)
    ]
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
    if job.record.format < FORMAT and (result := _finished_as_it_is(job, settings, options)):
        return result
    source = read(settings.data, settings.part(Reading))
    return run_command(job.tags["command"], source, settings, started, job)


def _finished_as_it_is(
    job: StoredJob, settings: Settings, options: dict[str, Any]
) -> Result | None:
    """End an earlier release's job with the candidates that it has, if it cannot be replayed."""
    workflow = WORKFLOWS[job.tags["command"]]
    candidates = read_candidates(job.run.client, str(settings.name), job.run.run_id)
    if candidates and workflow.searches and settings.recipe == "fast":
        cause, final = "Its search was scheduled differently.", True
    elif error := _why_data_differs(job, settings):
        # Files that cannot be read, or a wrong --data, can still be mended.
        cause, final = str(error), isinstance(error, ChangedData) and "data" not in options
    else:
        return None
    problem = f"This job is of an earlier release, and cannot go on. {cause}"
    if not candidates:
        raise InputError(f"{problem} It had finished nothing, so start a new job.")
    log.warning(
        "%s\nIts result is the best ensemble of its %d finished candidates. Train it again for a "
        "whole search, on the data as it is read today.",
        problem,
        len(candidates),
    )
    return salvage(job, candidates, workflow, final)


def _why_data_differs(job: StoredJob, settings: Settings) -> InputError | None:
    try:
        if is_there(settings):
            data_of(job, settings)
    except InputError as error:
        return error
    return None


def _settings(job: StoredJob, options: dict[str, Any]) -> Settings:
    origins = [located(job, origin) for origin in job.record.origins]
    changes: dict[str, Any] = {"model": origins[0]} if origins else {}
    if WORKFLOWS[job.tags["command"]].searches:
        changes = {"from": ["scratch"] * ("scratch" in job.record.settings["from"]) + origins}
    return settings_of(job, changes | options)
