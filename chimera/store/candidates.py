"""Candidates: each is a child run, a logged model and a version of NAME-candidates."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from chimera.core.tasks import Refit
from chimera.core.trials import Trial
from chimera.paper.voting import equal_votes
from chimera.runtime.backbones import name_backbones
from chimera.runtime.bundle import FORMAT, Bundle
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import cost, mflops
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.store.models import delete_weights, log_model
from chimera.store.registry import member_versions, model_id_of, register, set_tag, versions
from chimera.store.runs import Run
from chimera.store.store import all_pages
from chimera.store.task_tags import read_task, task_tags

Role = Literal["population", "archive", "rejected"]
_FAILED_JOB = "job.json"


@dataclass(frozen=True)
class Candidate:
    """A trial as the registry holds it."""

    trial: Trial
    job_run: str
    run_id: str
    version: int
    model_id: str
    role: str
    metrics: dict[str, float]
    weight_bytes: int  # 0 once its weights are dropped
    format: int = FORMAT

    @property
    def key(self) -> str:
        return self.trial.task.key

    @property
    def genome(self) -> Genome:
        return self.trial.task.genome

    @property
    def refitted(self) -> bool:
        return isinstance(self.trial.task, Refit)

    @property
    def repeats(self) -> bool:
        """Whether it is its parent again: a refit, or in format 2 a probe with test scores."""
        return self.refitted or self.key.endswith("/scored")

    @property
    def trusted(self) -> bool:
        """Whether it is an unedited probe or patch scorer, a head, or a fully trained network."""
        if self.genome.probe or self.genome.patches:
            return not self.trial.task.mutations
        return bool(self.genome.map_head) or self.role == "population"

    @property
    def scored_rows(self) -> tuple[int, int]:
        return int(self.metrics["val_rows"]), int(self.metrics["test_rows"])


def registry_name(name: str) -> str:
    return f"{name}-candidates"


def start_run(job_run: Run, trial: Trial) -> Run:
    task, tags = trial.task, {"kind": "candidate", "key": trial.task.key}
    tags |= {"failure": trial.failure} if trial.failure else {}
    changes = f" ({', '.join(task.mutations)})" if task.mutations else ""
    return job_run.child(f"{task.key}{changes}"[:200], tags, trial.seconds)


def log_failure(run: Run, trial: Trial, job_seconds: float) -> None:
    """The status is written last: once the run is FAILED, the trial is finished."""
    run.save(_FAILED_JOB, json.dumps(task_tags(trial.task)).encode())
    run.log({"job_seconds": job_seconds, "params": cost(trial.task.genome).params})
    run.close("FAILED")


def read_failures(job_run: Run) -> list[tuple[Trial, float]]:
    """A job's failed trials, each with the job's time when it was logged."""
    client, wanted = job_run.client, f"{job_run.children} and attributes.status = 'FAILED'"
    failures = []
    for child in all_pages(client.search_runs, [job_run.experiment_id], wanted):
        if stored := replace(job_run, run_id=child.info.run_id).read(_FAILED_JOB):
            trial = Trial(read_task(json.loads(stored)), failure=child.data.tags["failure"])
            failures.append((trial, child.data.metrics["job_seconds"]))
    return failures


def log_candidate(
    run: Run,
    job_run: Run,
    name: str,
    task: Task,
    trial: Trial,
    weights: bytes,
    predictions: Mapping[str, Array],
    metrics: Mapping[str, float],
    curves: Mapping[str, Sequence[float]],
) -> Candidate:
    """The registry's version is written last: once it exists, the candidate is complete."""
    work, tags = trial.task, task_tags(trial.task)
    assert trial.lr_bounds is not None
    metrics = {**metrics, "params": cost(work.genome).params, "mflops": mflops(work.genome)}
    params = {
        k: tags[k] for k in ("parent", "mutations", "refitted", "huber_delta") if k in tags
    } | {
        "batch": work.key.partition("/")[0].removeprefix("batch").removeprefix("member"),
        "depth": len(work.genome.layers),
        "augment": ",".join(work.genome.augment),
        "lr_min": trial.lr_bounds[0],
        "lr_max": trial.lr_bounds[1],
    }
    params |= name_backbones(work.genome.backbones)
    bundle = Bundle(task, (work.genome,), equal_votes(1, work.genome.outputs))
    model_id = log_model(run, work.key.replace("/", "-"), bundle, [weights], params, predictions)
    run.log({**metrics, **curves}, params, model_id=model_id)
    run.close()
    state = {
        "job_run": job_run.run_id,
        "search_loss": trial.val_loss,  # `val_loss` also counts rows that the search never saw
        "seconds": trial.seconds,
        "role": "rejected",
        "weight_bytes": len(weights),
        "metrics": list(metrics),  # which tags are metrics, since users may add tags of their own
    }
    version = register(run, registry_name(name), model_id, {**tags, **state, **params, **metrics})
    return replace(from_version(version), trial=trial)


def describe_members(name: str, members: Sequence[Candidate], shares: Sequence[float]) -> str:
    """Markdown for the MLflow UI, with links to the members' pages."""
    page = f"#/models/{quote(registry_name(name))}/versions"
    return "Members, with their votes: " + ", ".join(
        f"[v{member.version} {member.key}]({page}/{member.version}) {share:.0%}"
        for member, share in zip(members, shares, strict=True)
    )


def set_role(client: MlflowClient, name: str, candidate: Candidate, role: str) -> None:
    set_tag(client, registry_name(name), candidate.version, "role", role)


def drop_weights(
    client: MlflowClient, name: str, spare: Sequence[Candidate], wanted: float
) -> list[Candidate]:
    """Free `wanted` bytes, from the worst rejected candidates that are in no registered ensemble.

    Those scored on fewer rows go first. Returns those that lost their weights, as they were.
    """
    members = {number for v in versions(client, name) for number in member_versions(v)}
    usable = (c for c in spare if c.role == "rejected" and c.weight_bytes)
    dropped = []
    for candidate in sorted(usable, key=lambda c: (c.scored_rows, -c.trial.val_loss, c.key)):
        if wanted > 0 and candidate.version not in members:
            # The tag goes first, so that nothing ever picks a candidate whose file is gone.
            set_tag(client, registry_name(name), candidate.version, "weight_bytes", "0")
            delete_weights(client, candidate.model_id)
            dropped.append(candidate)
            wanted -= candidate.weight_bytes
    return dropped


def read_candidates(client: MlflowClient, name: str, job_run: str | None = None) -> list[Candidate]:
    """Every candidate of this name, or of one of its jobs, oldest first."""
    condition = f"tags.job_run = '{job_run}'" if job_run else ""
    return [from_version(version) for version in versions(client, registry_name(name), condition)]


def from_version(version: ModelVersion) -> Candidate:
    tags = version.tags
    bounds = (float(tags["lr_min"]), float(tags["lr_max"]))
    return Candidate(
        trial=Trial(read_task(tags), float(tags["search_loss"]), bounds, float(tags["seconds"])),
        job_run=tags["job_run"],
        run_id=str(version.run_id),
        version=int(version.version),
        model_id=model_id_of(version),
        role=tags["role"],
        metrics={key: float(tags[key]) for key in json.loads(tags["metrics"])},
        weight_bytes=int(tags["weight_bytes"]),
        format=int(tags["format"]),
    )
