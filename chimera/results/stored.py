"""Find finished jobs' candidates in the registry, for `prune` and `best`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from chimera.config import Settings, load_settings
from chimera.data.prepare import with_metric
from chimera.errors import InputError
from chimera.paper.voting import check_vote
from chimera.store.candidates import Candidate, read_candidates, registry_name
from chimera.store.ground_truth import GroundTruth, read_truth
from chimera.store.jobs import read_job
from chimera.store.store import Client, open_store


@dataclass(frozen=True)
class Stored:
    client: Client
    settings: Settings
    truth: GroundTruth
    candidates: list[Candidate]


def read_jobs(name: str, runs: Sequence[str], options: dict[str, Any]) -> Stored:
    """The candidates of the named jobs, or of the latest. `options` override its settings."""
    name = str(load_settings(options | {"name": name}).name)
    client = open_store(create=False)
    candidates = read_candidates(client, name)
    if not candidates:
        raise InputError(
            f"The registry has no {registry_name(name)}. Train with --name {name} first."
        )
    runs = list(dict.fromkeys(runs)) or [candidates[-1].job_run]
    if unknown := set(runs) - {candidate.job_run for candidate in candidates}:
        raise InputError(f"Run {min(unknown)} has no candidates of {name}. Give a job's run id.")
    truths = [read_truth(client, run) for run in runs]
    for run, truth in zip(runs, truths, strict=True):
        if truth.digest != truths[0].digest:
            raise InputError(
                f"Runs {runs[0]} and {run} differ in their data or its split, so their "
                "candidates cannot be compared. Name only jobs that share both."
            )
    earlier = read_job(client, runs[-1]).record.settings | {"promote": None, "experiment": None}
    settings = load_settings(earlier | options)
    truth = replace(truths[-1], task=with_metric(truths[-1].task, settings.metric))
    check_vote(truth.task, settings.vote)
    return Stored(client, settings, truth, [c for c in candidates if c.job_run in runs])
