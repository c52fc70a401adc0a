"""Register an ensemble, and read it back."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from chimera.config import Settings, load_settings
from chimera.data.manifest import Manifest
from chimera.errors import InputError
from chimera.metrics.intervals import intervals
from chimera.paper.voting import equal_votes
from chimera.reports.descriptions import describe, short_of_time_note
from chimera.reports.summary import Comparison, Result, Row, TeacherRow
from chimera.results.comparison import compare, lone_group_note, of_regions
from chimera.results.pool import Pool, reader, split_metrics
from chimera.results.short_of_time import SHORT_OF_TIME, needed_limit
from chimera.runtime.backbones import name_backbones
from chimera.runtime.bundle import FORMAT, Bundle
from chimera.runtime.shapes import shared_savings
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes
from chimera.search.rules import SelectionRules
from chimera.store import registry
from chimera.store.backbones import read_backbone
from chimera.store.candidates import (
    Candidate,
    describe_members,
    from_version,
    read_candidates,
    registry_name,
)
from chimera.store.ground_truth import GroundTruth, read_truth
from chimera.store.jobs import StoredJob, read_job
from chimera.store.lineage import version_named
from chimera.store.manifests import read_manifest
from chimera.store.models import log_model, read_bundle, read_weights
from chimera.store.runs import Run
from chimera.store.store import Client, open_store

log = logging.getLogger(__name__)
_NOT_FOR = {
    "segmentation": {
        "prune": "a result must be scored on whole masks, which the store lacks",
        "best": "each combination must be scored on whole masks, which the store lacks",
        "compare": "the store lacks whole masks, so run `chimera evaluate` on each model",
        "threshold": "each pixel gets its likeliest class",
        "distil": "for a smaller model, train with --max-mflops",
        "review": "masks cannot be drawn on its page, but `chimera audit` ranks them",
        "suggest": "its doubts are of pixels, so leave out the model's name for a varied batch",
        "explain": "the mask is its own map, which `chimera predict --masks DIR` writes",
    },
    "anomaly": {
        "best": "its few scorers share one threshold, so use `chimera prune`",
        "distil": "for a smaller model, train with --max-mflops",
    },
}
COSTS = ("params", "mflops", "latency_ms")
BY_CLASS = "by_class"  # a tag of a result that segments: each class's test metrics
TEACHER = "teacher_"  # before its metrics, in a job of students


def register(
    run: Run,
    settings: Settings,
    truth: GroundTruth,
    members: Pool,
    votes: Votes,
    candidates: int,
    interim: bool = False,
    tags: Mapping[str, object] | None = None,
    measured: Mapping[str, float] | None = None,
) -> registry.Version:
    """Make the ensemble a version of NAME. `measured` are metrics that its members do not give."""
    name, chosen, predictions = str(settings.name), members.candidates, members.combined(votes)
    truth = truth.with_decision_rule(predictions)
    metrics = split_metrics(truth, predictions, settings.huber_delta)
    metrics |= _costs(chosen) | dict(
        zip(("val_rows", "test_rows"), map(float, members.scored_rows), strict=True)
    )
    scored = truth.on_test(predictions["test"])
    if truth.twinned is not None and not truth.task.volumes:
        metrics["test_rows"] = len(scored[0])
    if len(scored[0]):
        metrics |= {f"test_{k}": v for k, v in intervals(truth.task, *scored).items()}
    metrics |= measured or {}
    for warning in warnings_on(members, truth, settings):
        log.warning(warning)
    genomes = tuple(member.genome for member in chosen)
    bundle = Bundle(truth.task, genomes, votes, _trained_on(truth, chosen))
    weights = (read_weights(run.client, member.model_id) for member in chosen)
    if named := name_backbones(bundle.backbones):
        log.info("The result holds the published weights %s.", named["backbones"])
    params, shared = {"members": len(chosen)} | named, partial(read_backbone, run.client)
    model_id = log_model(run, "ensemble", bundle, weights, params, backbones=shared)
    description = describe_members(name, chosen, votes.shares)
    description += f"\n\nPublished weights: `{named['backbones']}`" if named else ""
    if settings.teacher:
        description += f"\n\nDistilled from `{settings.teacher}`"
        tags = {**(tags or {}), "teacher": settings.teacher}
    cut_short = not interim and (members.scored_rows != truth.rows or _has_untrained(members))
    if needed := needed_limit(run.client, chosen, cut_short, settings.limit_seconds):
        tags = {**(tags or {}), SHORT_OF_TIME: needed}
        description = f"{short_of_time_note(needed)}\n\n{description}"
    counts = {"members": len(chosen), "candidates": candidates}
    run.log(metrics | counts, tags={"mlflow.note.content": description}, model_id=model_id)
    basics = {
        "format": FORMAT,
        "members": [f"models:/{registry_name(name)}/{member.version}" for member in chosen],
        "votes": votes.weights[:, 0].tolist(),
        "val_data": truth.val_digest,
        "candidates": candidates,
        "interrupted": interim,
        "metrics": list(metrics),
    } | (
        {"backbone_files": [backbone.file for backbone in bundle.backbones]}
        if bundle.backbones
        else {}
    )
    return registry.register(
        run, name, model_id, {**basics, **(tags or {}), **named, **metrics}, description
    )


def check_applies(command: str, task: Task) -> None:
    if reason := _NOT_FOR.get(task.kind, {}).get(command):
        raise InputError(f"`{command}` does not apply to the task {task.kind}: {reason}.")


def _fitted_val(truth: GroundTruth, members: Sequence[Candidate]) -> int:
    """Refits, probes and heads have fitted so many of the first validation entries too."""
    return max(
        len(truth.val) if m.refitted else truth.searched * bool(m.genome.reader) for m in members
    )


def _trained_on(truth: GroundTruth, members: Sequence[Candidate]) -> Array:
    if truth.validated is None:
        return truth.trained
    return np.concatenate([truth.trained, truth.validated[: _fitted_val(truth, members)]])


def _costs(members: Sequence[Candidate]) -> dict[str, float]:
    """What probes and heads share counts once."""
    costs = {key: sum(member.metrics[key] for member in members) for key in COSTS}
    if all("one_image_ms" in member.metrics for member in members):
        costs["one_image_ms"] = sum(member.metrics["one_image_ms"] for member in members)
    if readers := [member for member in members if member.genome.reader]:
        spared = shared_savings([member.genome for member in readers])
        apart = {key: sum(member.metrics[key] for member in readers) for key in COSTS}
        costs["params"] -= spared.params
        costs["mflops"] -= 2 * spared.macs / 1e6
        costs["latency_ms"] -= apart["latency_ms"] * 2 * spared.macs / 1e6 / apart["mflops"]
    return costs


def _has_untrained(members: Pool) -> bool:
    return any(not m.metrics["steps"] and not m.trial.task.parent for m in members.candidates)


def warnings_on(members: Pool, truth: GroundTruth, settings: Settings) -> Iterator[str]:
    if (scored := members.scored_rows) != truth.rows:
        yield (
            f"Only {scored[0]} of {truth.rows[0]} validation and {scored[1]} of {truth.rows[1]} "
            f"test images were scored."
        )
    if _has_untrained(members):
        yield "The result holds a network that had no time to train."
    if note := lone_group_note(members.deciding(truth, settings.part(SelectionRules))[2]):
        yield note


@dataclass(frozen=True)
class Published:
    """A registered ensemble, with all that the store knows of how it came about."""

    run: Run
    version: registry.Version
    members: Pool
    votes: Votes
    candidates: Sequence[Candidate]
    truth: GroundTruth
    settings: Settings

    @classmethod
    def read(
        cls,
        run: Run,
        version: registry.Version,
        candidates: Sequence[Candidate],
        truth: GroundTruth,
        settings: Settings,
    ) -> "Published":
        known = {candidate.version: candidate for candidate in candidates}
        numbers = registry.member_versions(version)
        if gone := set(numbers) - set(known):
            raise InputError(f"{registry_name(version.name)}/{min(gone)}, a member, was deleted.")
        members = Pool.of([known[number] for number in numbers], reader(run.client))
        bundle = read_bundle(run.client, registry.model_id_of(version))
        truth = replace(truth, task=bundle.task)  # with this result's metric and thresholds
        if int(version.tags["format"]) < 3:  # its stored scores count every test image
            truth = replace(truth, twinned=None)
        return cls(run, version, members, bundle.votes, candidates, truth, settings)

    @classmethod
    def of(cls, job: StoredJob) -> "Published":
        """A job's latest result, from the store alone."""
        run, settings = job.run, load_settings(job.record.settings)
        if not (results := registry.results_of(run, name := str(settings.name))):
            raise InputError(f"The job {run.run_id} has no result: {job.tags.get('failure')}")
        candidates = read_candidates(run.client, name, run.run_id)
        return cls.read(run, results[-1], candidates, read_truth(run.client, run.run_id), settings)

    @classmethod
    def of_version(cls, client: Client, version: registry.Version) -> "Published":
        """Read any result, a pruned one too, or a candidate as an ensemble of one."""
        alone = "members" not in version.tags
        name = version.name.removesuffix("-candidates") if alone else version.name
        chosen = [
            from_version(v) for v in ([version] if alone else registry.members(client, version))
        ]
        jobs = dict.fromkeys(member.job_run for member in chosen)
        candidates = [candidate for job in jobs for candidate in read_candidates(client, name, job)]
        settings = load_settings(read_job(client, chosen[0].job_run).record.settings)
        run, truth = Run.of(client, str(version.run_id)), read_truth(client, chosen[0].job_run)
        if not alone:
            return cls.read(run, version, candidates, truth, settings)
        task = read_bundle(client, chosen[0].model_id).task
        members = Pool.of(chosen, reader(client))
        votes, truth = equal_votes(1, len(task.names)), replace(truth, task=task)
        return cls(run, version, members, votes, candidates, truth, settings)

    @classmethod
    def named(cls, reference: str, command: str = "") -> "Published":
        """Read a result by its URI, an exported folder, or a name, which means its champion.

        One that the `command` does not apply to is refused.
        """
        client = open_store(create=False)
        published = cls.of_version(client, version_named(client, reference))
        check_applies(command, published.truth.task)
        return published

    @property
    def uri(self) -> str:
        return f"models:/{self.version.name}/{self.version.version}"

    @cached_property
    def job(self) -> Run:
        """The one that trained its heaviest member."""
        return Run.of(self.run.client, self.members.candidates[0].job_run)

    @cached_property
    def manifest(self) -> Manifest | None:
        return read_manifest(self.run.client, self.job.run_id)

    def result(self, promoted: bool, reason: str) -> Result:
        members, version = self.members, self.version
        metrics = {key: float(version.tags[key]) for key in json.loads(version.tags["metrics"])}
        shares = dict(zip((m.version for m in members.candidates), self.votes.shares, strict=True))
        rows = [
            Row(
                c.version,
                c.key,
                describe(c.trial.task),
                c.role,
                c.metrics,
                shares.get(c.version, 0.0),
            )
            for c in self.candidates
        ]
        comparison = self._comparison(metrics)
        names = self.run.run_id, version.name, self.uri
        result = Result(*names, metrics, rows, promoted, reason, comparison, self._teacher())
        return replace(result, short_of_time=int(version.tags.get(SHORT_OF_TIME, 0)) or None)

    def _comparison(self, metrics: Mapping[str, float]) -> Comparison:
        members, truth = self.members, self.truth
        if truth.task.segments:
            return of_regions(truth, metrics, json.loads(self.version.tags.get(BY_CLASS, "{}")))
        best = members.ranked(truth, self.settings.part(SelectionRules))[0]
        alone = {"val": members.val[best], "test": members.test[best]}
        rival = alone if len(members.candidates) > 1 else None
        rushed = SHORT_OF_TIME in self.version.tags
        return compare(truth, members.combined(self.votes), rival, metrics, self.settings, rushed)

    def _teacher(self) -> TeacherRow | None:
        if not self.settings.teacher:
            return None
        logged = read_job(self.job.client, self.job.run_id).metrics
        figures = {k.removeprefix(TEACHER): v for k, v in logged.items() if k.startswith(TEACHER)}
        return TeacherRow(self.settings.teacher, figures)

    def as_it_stands(self) -> Result:
        holder = registry.champion(self.run.client, self.version.name)
        reigns = holder is not None and holder.version == self.version.version
        return self.result(reigns, "the job had already finished")
