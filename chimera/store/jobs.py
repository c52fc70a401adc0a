"""A job's parent run, and the record in its tags from which it can be resumed."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run as RunEntity

from chimera import __version__
from chimera.errors import InputError, Interrupted
from chimera.runtime.bundle import FORMAT
from chimera.runtime.loader import BACKBONES
from chimera.store import claims, database
from chimera.store.compat import local_path
from chimera.store.failures import STORE_ERRORS
from chimera.store.runs import HIDDEN, Run
from chimera.store.store import (
    MOVED,
    all_pages,
    database_file,
    few_retries,
    open_store,
    store_exists,
    tracking_uri,
    unless_error,
    upsert,
)

_DEFAULT_EXPERIMENT = "0"
CLOCK = f"{HIDDEN}clock/"
_RECORD, _PIECE = f"{HIDDEN}job/", 4000  # a tag holds 8,000 characters, and on some servers 5,000
# What a job that predates a setting did without it.
_UNSTATED = {"twins": False, "dims": 2, "final": False}


@dataclass(frozen=True)
class JobRecord:
    settings: dict[str, Any]  # resolved
    folder: str  # where its relative paths start
    digest: str  # of its data and split
    origins: list[str]  # with aliases resolved, since those move
    series: str | None  # NAME/ID, shared by the repeats of one command
    follows: list[str] = field(default_factory=list)  # the jobs whose splits it keeps, by run id
    format: int = FORMAT

    def tags(self) -> dict[str, str]:
        text = json.dumps(asdict(self))
        starts = range(0, len(text), _PIECE)
        return {f"{_RECORD}{at // _PIECE:04}": text[at : at + _PIECE] for at in starts}


@dataclass(frozen=True)
class StoredJob:
    run: Run
    status: str
    tags: Mapping[str, str]
    metrics: Mapping[str, float]
    record: JobRecord
    started: int  # in milliseconds

    @classmethod
    def of(cls, client: MlflowClient, entity: RunEntity) -> "StoredJob":
        tags = entity.data.tags
        stored = json.loads("".join(tags[key] for key in sorted(tags) if key.startswith(_RECORD)))
        if stored["format"] > FORMAT:
            raise InputError(f"The run {entity.info.run_id} is of a later Chimera. Upgrade it.")
        stored["settings"] = _UNSTATED | stored["settings"]
        if stored["format"] < 3:  # settings that are gone, or whose entries are
            stored["settings"].pop("reading_version", None)
            stored["settings"].pop("tuning", None)
        run = Run(client, entity.info.run_id, entity.info.experiment_id)
        info, record = entity.info, JobRecord(**stored)
        return cls(run, info.status, tags, entity.data.metrics, record, info.start_time)

    @property
    def finished(self) -> bool:
        return self.tags["finished"] == "true"

    @property
    def readings(self) -> dict[str, dict[str, Any]]:
        """What its clock said, by key."""
        readings = {key: text for key, text in self.tags.items() if key.startswith(CLOCK)}
        return {key.removeprefix(CLOCK): json.loads(text) for key, text in readings.items()}


def read_job(client: MlflowClient, run_id: str) -> StoredJob:
    return StoredJob.of(client, client.get_run(run_id))


def search_jobs(client: MlflowClient, condition: str) -> list[RunEntity]:
    """Find jobs' runs in all experiments, the latest first."""
    ids = [experiment.experiment_id for experiment in all_pages(client.search_experiments)]
    return list(all_pages(client.search_runs, ids, f"tags.kind = 'job' and {condition}"))


def training_jobs(client: MlflowClient, name: str | None = None) -> list[StoredJob]:
    """The latest first. The settings allow no quote in a name."""
    condition = "tags.finished != ''" + f" and tags.name = '{name}'" * bool(name)
    return [StoredJob.of(client, entity) for entity in search_jobs(client, condition)]


def alive(job: StoredJob) -> bool:
    """The first of several repeats lives for as long as any of them does."""
    series = job.record.series
    others = training_jobs(job.run.client) if series else []
    return any(claims.is_alive(j.tags) for j in (job, *others) if j.record.series == series)


def mark_finished(run: Run) -> None:
    """Record that a job has nothing left to resume."""
    run.log(tags={"finished": "true"})


def resume_command(record: JobRecord) -> str:
    """The command that resumes a job. A name has no character that quotes must escape."""
    name = record.series.partition("/")[0] if record.series else record.settings["name"]
    return f'chimera resume "{name}"' if " " in name else f"chimera resume {name}"


@contextmanager
def job_run(
    client: MlflowClient,
    command: str,
    name: str,
    experiment: str | None,
    record: JobRecord | None = None,
) -> Iterator[Run]:
    """The run that `mlflow run` started, or a new one. It has its record from the first moment."""
    given = os.environ.get("MLFLOW_RUN_ID")
    info = client.get_run(given).info if given else None
    launched = info.experiment_id if info else None
    if wanted := None if experiment else _usual_experiment(client, name, launched):
        _check_location(wanted)
    else:
        wanted = open_experiment(client, experiment or name)
    # Without this tag, the UI opens on its GenAI view.
    upsert(client.set_experiment_tag, wanted, "mlflow.experimentKind", "custom_model_development")
    with claims.claim({}) as tags:
        tags |= {"kind": "job", "command": command, "name": name, "chimera": __version__}
        tags |= {"mlflow.runName": f"{command} {name}"}
        tags |= record.tags() | {"finished": "false"} if record else {}
        # The given run has ended if an earlier repeat used it.
        if info and info.experiment_id == wanted and info.status == "RUNNING":
            (run := Run(client, info.run_id, wanted)).log(tags=tags)
        else:
            run = Run(client, client.create_run(wanted, tags=tags).info.run_id, wanted)
            claims.delete_twins(run, tags)
        with _closing(run):
            yield run
    if info and info.experiment_id != wanted and info.status == "RUNNING":
        link = f"[{command} {name}](#/experiments/{wanted}/runs/{run.run_id})"
        about = {"job_run": run.run_id, "mlflow.note.content": f"This run started {link}."}
        Run.of(client, info.run_id).log(client.get_run(run.run_id).data.metrics, tags=about)


def is_remote(name: str, experiment: str | None) -> bool:
    """Whether the files of a job of this name would leave this machine."""
    if not store_exists():
        return False
    if tracking_uri().startswith(("http:", "https:", "databricks")):
        return True
    client, given = open_store(), os.environ.get("MLFLOW_RUN_ID")
    launched = client.get_run(given).info.experiment_id if given else None
    usual = None if experiment else _usual_experiment(client, name, launched)
    target = (
        client.get_experiment(usual) if usual else client.get_experiment_by_name(experiment or name)
    )
    homes = filter(None, (target, client.get_experiment_by_name(BACKBONES)))
    return any(local_path(home.artifact_location) is None for home in homes)


def _usual_experiment(client: MlflowClient, name: str, launched: str | None) -> str | None:
    """That of the name's earlier jobs, unless `mlflow run` was given one. A run cannot move."""
    if launched not in (None, _DEFAULT_EXPERIMENT):
        return launched
    unplaced = (job for job in training_jobs(client, name) if not job.record.settings["experiment"])
    return next((job.run.experiment_id for job in unplaced), launched)


@contextmanager
def reopened(job: StoredJob) -> Iterator[Run]:
    run = job.run
    _check_location(run.experiment_id)
    with claims.claim(job.tags) as tags:
        run.log(tags=tags)
        run.client.update_run(run.run_id, "RUNNING")
        with unless_error():
            run.client.delete_tag(run.run_id, "failure")
        with _closing(run):
            yield run


@contextmanager
def _closing(run: Run) -> Iterator[None]:
    """The run is closed however the job ends, unless the store itself is what failed."""
    try:
        with claims.heartbeat(run):
            yield
    except BaseException as error:
        stopped = isinstance(error, Interrupted) or not isinstance(error, Exception)
        reason = "interrupted" if stopped else (str(error) or type(error).__name__)[:1000]
        with suppress(*STORE_ERRORS), few_retries():
            run.log(tags={"failure": reason} | claims.released())
            run.close("KILLED" if stopped else "FAILED")
        raise
    if tags := claims.released():
        run.log(tags=tags)
    run.close()


def _check_location(experiment_id: str) -> None:
    if not (path := database_file()):
        return
    database.escape_location(path, experiment_id)
    if any(move.experiment_id == experiment_id for move in database.moves(path)):
        raise InputError(MOVED)


def open_experiment(client: MlflowClient, name: str) -> str:
    """The id of an experiment, which is created if need be."""
    _check_location(experiment_id := _experiment(client, name))
    return experiment_id


def _experiment(client: MlflowClient, name: str) -> str:
    if (experiment := client.get_experiment_by_name(name)) is None:
        with unless_error("RESOURCE_ALREADY_EXISTS"):  # another job was quicker
            return client.create_experiment(name)
        return _experiment(client, name)
    if experiment.lifecycle_stage != "active":
        raise InputError(f"The experiment {name!r} is deleted. Restore it, or give --experiment.")
    return experiment.experiment_id
