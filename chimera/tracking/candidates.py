"""Candidates: each is a child run, a logged model and a version of NAME-candidates."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from chimera.algorithms.jobs import Budget, Job, Trial
from chimera.algorithms.voting import equal_votes
from chimera.data.dataset import Split
from chimera.runtime.bundle import Bundle
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import cost, mflops
from chimera.runtime.votes import Array
from chimera.tracking.models import log_model
from chimera.tracking.registry import register, versions
from chimera.tracking.runs import Run, Truth, as_text

FORMAT = 1
Role = Literal["population", "archive", "rejected"]


@dataclass(frozen=True)
class Candidate:
    """A trial as the registry holds it."""

    trial: Trial
    job_run: str
    version: int
    model_id: str
    role: str
    metrics: dict[str, float]

    @property
    def genome(self) -> Genome:
        return self.trial.job.genome

    @property
    def scored_rows(self) -> tuple[int, int]:
        return int(self.metrics["val_rows"]), int(self.metrics["test_rows"])


def registry_name(name: str) -> str:
    return f"{name}-candidates"


def _child_run(job_run: Run, trial: Trial) -> Run:
    tags = {"kind": "candidate", "key": trial.job.key}
    if trial.failure:
        tags |= {"failure": trial.failure, "genome": as_text(trial.job.genome.to_dict())[:8000]}
    return job_run.child(trial.job.key, tags, trial.seconds)


def log_failure(job_run: Run, trial: Trial) -> None:
    _child_run(job_run, trial).close("FAILED")


def log_candidate(
    job_run: Run,
    name: str,
    truth: Truth,
    trial: Trial,
    weights: bytes,
    predictions: Mapping[Split, Array],
    metrics: Mapping[str, float],
    curves: Mapping[str, Sequence[float]],
) -> Candidate:
    """The registry's version is written last: once it exists, the candidate is complete."""
    job, run = trial.job, _child_run(job_run, trial)
    assert trial.lr_bounds is not None
    metrics = {**metrics, "params": cost(job.genome).params, "mflops": mflops(job.genome)}
    params = {
        "parent": job.parent or "",
        "mutations": ",".join(job.mutations),
        "batch": job.key.partition("/")[0].removeprefix("batch").removeprefix("member"),
        "depth": len(job.genome.layers),
        "augment": ",".join(job.genome.augment),
        "refitted": job.refit,
        "lr_min": trial.lr_bounds[0],
        "lr_max": trial.lr_bounds[1],
    }
    if job.delta is not None:
        params["huber_delta"] = job.delta
    bundle = Bundle(truth.task, (job.genome,), equal_votes(1, job.genome.outputs))
    model_id = log_model(run, job.key.replace("/", "-"), bundle, [weights], params, predictions)
    run.log({**metrics, **curves}, params, model_id=model_id)
    run.close()
    tags = {
        "format": FORMAT,
        "job_run": job_run.run_id,
        "key": job.key,
        "genome": job.genome.to_dict(),
        "budget": job.budget and asdict(job.budget),
        "seconds": trial.seconds,
        "role": "rejected",
        "metrics": list(metrics),  # which tags are metrics, since users may add tags of their own
    }
    return from_version(register(run, registry_name(name), model_id, tags | params | metrics))


def set_role(client: MlflowClient, name: str, candidate: Candidate, role: Role) -> None:
    client.set_model_version_tag(registry_name(name), str(candidate.version), "role", role)


def read_candidates(client: MlflowClient, name: str) -> list[Candidate]:
    """Every candidate of this name, oldest first."""
    return [from_version(version) for version in versions(client, registry_name(name))]


def from_version(version: ModelVersion) -> Candidate:
    tags = version.tags
    budget = json.loads(tags["budget"])
    job = Job(
        tags["key"],
        Genome.from_dict(json.loads(tags["genome"])),
        parent=tags["parent"] or None,
        mutations=tuple(filter(None, tags["mutations"].split(","))),
        budget=budget and Budget(**budget),
        refit=json.loads(tags["refitted"]),
    )
    bounds = (float(tags["lr_min"]), float(tags["lr_max"]))
    return Candidate(
        Trial(job, float(tags["val_loss"]), bounds, float(tags["seconds"])),
        tags["job_run"],
        int(version.version),
        str(version.source).removeprefix("models:/"),  # on SQLite, `model_id` reads back as None
        tags["role"],
        {key: float(tags[key]) for key in json.loads(tags["metrics"])},
    )
