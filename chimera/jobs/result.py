"""Register an ensemble, decide whether it is the champion, and read it back."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from chimera.config import Settings, load_settings
from chimera.engine.pool import Pool, split_metrics
from chimera.ensemble.rules import SelectionRules
from chimera.errors import InputError
from chimera.jobs.comparison import compare, lone_group_note
from chimera.metrics.intervals import intervals
from chimera.metrics.scores import shortfall
from chimera.reports.summary import Result, Row
from chimera.runtime.backbones import name_backbones
from chimera.runtime.bundle import Bundle
from chimera.runtime.shapes import shared_savings
from chimera.runtime.votes import Array, Votes
from chimera.tracking import registry
from chimera.tracking.backbones import read_backbone
from chimera.tracking.candidates import Candidate, describe_members, read_candidates, registry_name
from chimera.tracking.ground_truth import GroundTruth, read_truth
from chimera.tracking.jobs import StoredJob
from chimera.tracking.models import log_model, read_bundle, read_weights
from chimera.tracking.runs import Run

log = logging.getLogger(__name__)
_SUMMED = ("params", "mflops", "latency_ms")


def register(
    run: Run,
    settings: Settings,
    truth: GroundTruth,
    members: Pool,
    votes: Votes,
    candidates: int,
    interim: bool = False,
) -> registry.Version:
    """Make the ensemble a version of NAME."""
    name, chosen, predictions = str(settings.name), members.candidates, members.combined(votes)
    truth = truth.with_thresholds(predictions)
    metrics = split_metrics(truth, predictions, settings.huber_delta)
    metrics |= _costs(chosen) | dict(
        zip(("val_rows", "test_rows"), map(float, members.scored_rows), strict=True)
    )
    if count := len(predictions["test"]):
        scored = (predictions["test"], truth.test[:count], truth.test_groups[:count])
        metrics |= {f"test_{k}": v for k, v in intervals(truth.task, *scored).items()}
    _warn(members, truth, settings, interim)
    genomes = tuple(member.genome for member in chosen)
    bundle = Bundle(truth.task, genomes, votes, _trained_on(truth, chosen))
    weights = (read_weights(run.client, member.model_id) for member in chosen)
    if named := name_backbones(bundle.backbones):
        log.info("The result holds the published weights %s.", *named.values())
    params, shared = {"members": len(chosen)} | named, partial(read_backbone, run.client)
    model_id = log_model(run, "ensemble", bundle, weights, params, backbones=shared)
    description = describe_members(name, chosen, votes.shares)
    description += "".join(f"\n\nPublished weights: `{names}`" for names in named.values())
    counts = {"members": len(chosen), "candidates": candidates}
    run.log(metrics | counts, tags={"mlflow.note.content": description}, model_id=model_id)
    tags = {
        "format": 1,
        "members": [f"models:/{registry_name(name)}/{member.version}" for member in chosen],
        "votes": votes.weights[:, 0].tolist(),
        "val_data": truth.val_digest,
        "candidates": candidates,
        "interrupted": interim,
        "metrics": list(metrics),
    } | ({"backbone_files": [one.file for one in bundle.backbones]} if named else {})
    return registry.register(run, name, model_id, tags | named | metrics, description)


def _trained_on(truth: GroundTruth, members: Sequence[Candidate]) -> Array:
    """Refits and read-outs have fitted validation images too."""
    if truth.validated is None:
        return truth.trained
    seen = (
        len(truth.val) if m.refitted else truth.searched * bool(m.genome.read_out) for m in members
    )
    return np.concatenate([truth.trained, truth.validated[: max(seen)]])


def _costs(members: Sequence[Candidate]) -> dict[str, float]:
    """What read-outs share counts once."""
    found = {key: sum(member.metrics[key] for member in members) for key in _SUMMED}
    if readers := [member for member in members if member.genome.read_out]:
        spared = shared_savings([member.genome for member in readers])
        own = {key: sum(member.metrics[key] for member in readers) for key in _SUMMED}
        found["params"] -= spared.params
        found["mflops"] -= 2 * spared.macs / 1e6
        found["latency_ms"] -= own["latency_ms"] * 2 * spared.macs / 1e6 / own["mflops"]
    return found


def _warn(members: Pool, truth: GroundTruth, settings: Settings, interim: bool) -> None:
    chosen = members.candidates
    if members.scored_rows != truth.rows:
        log.warning(
            "Only %d of %d validation and %d of %d test images were scored.%s",
            *(n for pair in zip(members.scored_rows, truth.rows, strict=True) for n in pair),
            "" if interim else " Time ran out. Raise --time-limit.",
        )
    if any(not member.metrics["steps"] and not member.trial.task.parent for member in chosen):
        log.warning("The result holds a network that had no time to train. Raise --time-limit.")
    if note := lone_group_note(members.deciding(truth, settings.part(SelectionRules))[2]):
        log.warning(note)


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
        members = Pool.of(run.client, [known[number] for number in numbers])
        bundle = read_bundle(run.client, registry.model_id_of(version))
        truth = replace(truth, task=bundle.task)  # with this result's metric and thresholds
        return cls(run, version, members, bundle.votes, candidates, truth, settings)

    @classmethod
    def of(cls, job: StoredJob) -> "Published":
        """A job's latest result, from the store alone."""
        run, settings = job.run, load_settings(job.record.settings)
        if not (found := registry.results_of(run, name := str(settings.name))):
            raise InputError(f"The job {run.run_id} has no result: {job.tags.get('failure')}")
        candidates = read_candidates(run.client, name, run.run_id)
        return cls.read(run, found[-1], candidates, read_truth(run.client, run.run_id), settings)

    def result(self, promoted: bool, reason: str) -> Result:
        members, truth, version = self.members, self.truth, self.version
        metrics = {key: float(version.tags[key]) for key in json.loads(version.tags["metrics"])}
        shares = dict(zip((m.version for m in members.candidates), self.votes.shares, strict=True))
        rows = [
            Row(c.version, c.key, c.role, c.metrics, shares.get(c.version, 0.0))
            for c in self.candidates
        ]
        best = members.ranked(truth, self.settings.part(SelectionRules))[0]
        alone = {"val": members.val[best], "test": members.test[best]}
        rival = alone if len(shares) > 1 else None
        comparison = compare(truth, members.combined(self.votes), rival, metrics, self.settings)
        uri = f"models:/{version.name}/{version.version}"
        return Result(
            self.run.run_id, version.name, uri, metrics, rows, promoted, reason, comparison
        )

    def as_it_stands(self) -> Result:
        holder = registry.champion(self.run.client, self.version.name)
        reigns = holder is not None and holder.version == self.version.version
        return self.result(reigns, "the job had already finished")


def promote(
    run: Run, version: registry.Version, asked: bool | None, metric: str
) -> tuple[bool, str]:
    """Whether the version takes the alias, and why."""
    holder = registry.champion(run.client, version.name)
    if asked is not None:
        verdict = asked, "as asked"
    elif holder is None:
        verdict = True, "there was none before"
    elif holder.run_id == run.run_id:
        verdict = True, "it is the latest result of the champion's own job"
    else:
        verdict = _contest(version.tags, holder.tags, metric)
    if verdict[0]:
        registry.crown(run.client, version)
    return verdict


def _contest(new: Mapping[str, str], holder: Mapping[str, str], metric: str) -> tuple[bool, str]:
    if holder.get("val_data") != new["val_data"]:
        return False, "the champion was scored on other validation data; --promote overrides this"

    def rank(tags: Mapping[str, str]) -> tuple[float, ...]:
        """A result that had time to score only some rows ranks below one that scored more."""
        error = shortfall(metric, float(tags.get(f"val_{metric}", 0)))
        return -float(tags["val_rows"]), error, float(tags["val_loss"])

    if rank(new) < rank(holder):
        return True, "it beats the old one on the validation data"
    return False, "the champion is as good on the validation data; --promote overrides this"
