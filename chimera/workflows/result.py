"""Select an ensemble from logged candidates, register it, and decide whether it is the champion."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chimera.algorithms import scores
from chimera.algorithms.intervals import intervals
from chimera.algorithms.selection import SELECTIONS, ranking
from chimera.algorithms.voting import equal_votes
from chimera.config import Settings
from chimera.data.dataset import Split
from chimera.reports.summary import Result, Row
from chimera.runtime.bundle import Bundle
from chimera.runtime.votes import Array, Votes
from chimera.tracking import registry
from chimera.tracking.candidates import Candidate, registry_name
from chimera.tracking.models import log_model, read_predictions, read_weights
from chimera.tracking.runs import Run, Truth
from chimera.tracking.store import Client
from chimera.workflows.comparison import compare, lone_group_note, shortfall

log = logging.getLogger(__name__)
_SUMMED = ("params", "mflops", "latency_ms")


@dataclass(frozen=True)
class Pool:
    """Candidates that were scored on the same rows, with their predictions."""

    candidates: list[Candidate]
    val: Array
    test: Array

    @classmethod
    def read(cls, client: Client, candidates: Sequence[Candidate]) -> "Pool":
        """Those scored on the most rows. That is all rows, unless a deadline allowed none."""
        most = max(candidate.scored_rows for candidate in candidates)
        kept = [candidate for candidate in candidates if candidate.scored_rows == most]
        stored = [read_predictions(client, candidate.model_id) for candidate in kept]
        return cls(
            kept, np.stack([p["val"] for p in stored]), np.stack([p["test"] for p in stored])
        )

    def take(self, positions: Sequence[int]) -> "Pool":
        picks = list(positions)
        return Pool([self.candidates[at] for at in picks], self.val[picks], self.test[picks])

    def deciding(self, truth: Truth, settings: Settings) -> tuple[Array, Array, Array]:
        """The predictions, the targets and the groups of the validation rows that select."""
        rows = truth.deciding(settings.select_on, self.val.shape[1])
        return self.val[:, rows], truth.val[rows], truth.val_groups[rows]

    def ranked(self, truth: Truth, settings: Settings) -> list[int]:
        return ranking(truth.task, *self.deciding(truth, settings)[:2], settings.huber_delta)


def split_metrics(
    truth: Truth, predictions: Mapping[Split, Array], settings: Settings
) -> dict[str, float]:
    """`val_accuracy`, `test_mae` and so on, over the rows that were scored."""
    found: dict[str, float] = {}
    parts = {"val": (predictions["val"], truth.val), "test": (predictions["test"], truth.test)}
    if (at := truth.searched) < len(predictions["val"]):
        parts["val_searched"] = predictions["val"][:at], truth.val
        parts["val_held_back"] = predictions["val"][at:], truth.val[at:]
    for split, (predicted, targets) in parts.items():
        if rows := len(predicted):
            figures = scores.metrics(truth.task, predicted, targets[:rows], settings.huber_delta)
            found |= {f"{split}_{name}": value for name, value in figures.items()}
    return found


def eligible(candidates: Sequence[Candidate], method: str) -> list[Candidate]:
    """Greedy selection may use rejected candidates; the paper's pruning may not.

    A refit that was scored in full stands in for the candidate that it repeats.
    """
    most = max(c.scored_rows for c in candidates)
    repeated = {
        (c.job_run, c.trial.job.parent)
        for c in candidates
        if c.trial.job.refit and c.scored_rows == most
    }
    candidates = [c for c in candidates if (c.job_run, c.trial.job.key) not in repeated]
    kept = [c for c in candidates if method == "greedy" or c.role != "rejected"]
    return kept or list(candidates)  # a job that was killed may have given no roles


def select(pool: Pool, truth: Truth, settings: Settings) -> tuple[Pool, Votes]:
    costs = [candidate.metrics["mflops"] for candidate in pool.candidates]
    predictions, targets, groups = pool.deciding(truth, settings)
    finalists = [at for at, c in enumerate(pool.candidates) if c.role == "population"]
    method = SELECTIONS[settings.selection]
    kept, votes = method(truth.task, predictions, targets, costs, settings, finalists, groups)
    return pool.take(kept), votes


def select_one(pool: Pool, truth: Truth, settings: Settings) -> tuple[Pool, Votes]:
    return pool.take(pool.ranked(truth, settings)[:1]), equal_votes(1, len(truth.task.names))


def publish(
    run: Run,
    settings: Settings,
    truth: Truth,
    members: Pool,
    votes: Votes,
    candidates: Sequence[Candidate],
) -> Result:
    """Register the ensemble as a version of NAME."""
    name, client, chosen = str(settings.name), run.client, members.candidates
    predictions: dict[Split, Array] = {
        "val": votes.combine(members.val),
        "test": votes.combine(members.test),
    }
    metrics = split_metrics(truth, predictions, settings)
    metrics |= {key: sum(member.metrics[key] for member in chosen) for key in _SUMMED}
    metrics |= {key: chosen[0].metrics[key] for key in ("val_rows", "test_rows")}
    if count := len(predictions["test"]):
        scored = (predictions["test"], truth.test[:count], truth.test_groups[:count])
        metrics |= {f"test_{k}": v for k, v in intervals(truth.task, *scored).items()}
    if chosen[0].scored_rows != truth.rows:
        log.warning(
            "Time ran out: only %d validation and %d test images were scored. Raise --time-limit.",
            *chosen[0].scored_rows,
        )
    if any(not member.metrics["steps"] and not member.trial.job.parent for member in chosen):
        log.warning("The result holds a network that had no time to train. Raise --time-limit.")
    if note := lone_group_note(members.deciding(truth, settings)[2]):
        log.warning(note)
    bundle = Bundle(truth.task, tuple(member.genome for member in chosen), votes)
    weights = (read_weights(client, member.model_id) for member in chosen)
    model_id = log_model(run, "ensemble", bundle, weights, {"members": len(chosen)})
    run.log(metrics | {"members": len(chosen), "candidates": len(candidates)}, model_id=model_id)
    tags = {
        "format": 1,
        "members": [f"models:/{registry_name(name)}/{member.version}" for member in chosen],
        "votes": votes.weights[:, 0].tolist(),
        "val_data": truth.val_digest,
    }
    version = registry.register(run, name, model_id, tags | metrics)
    holder = registry.champion(client, name)
    promoted, reason = _verdict(
        version.tags, holder.tags if holder else None, settings.promote, truth.task.goal
    )
    if promoted:
        registry.crown(client, version)
    shares = dict(zip((m.version for m in chosen), votes.weights.mean(1).tolist(), strict=True))
    total = sum(shares.values())
    rows = [
        Row(c.version, c.trial.job.key, c.role, c.metrics, shares.get(c.version, 0) / total)
        for c in candidates
    ]
    uri = f"models:/{name}/{version.version}"
    best = members.ranked(truth, settings)[0]
    alone: dict[Split, Array] = {"val": members.val[best], "test": members.test[best]}
    comparison = compare(truth, predictions, alone if len(chosen) > 1 else None, metrics, settings)
    return Result(run.run_id, name, uri, metrics, rows, promoted, reason, comparison)


def _verdict(
    new: Mapping[str, str], holder: Mapping[str, str] | None, promote: bool | None, metric: str
) -> tuple[bool, str]:
    """Whether the new version takes the alias, and why."""
    if promote is not None:
        return promote, "as asked"
    if holder is None:
        return True, "there was none before"
    if holder.get("val_data") != new["val_data"]:
        return False, "the champion was scored on other validation data; --promote overrides this"

    def rank(tags: Mapping[str, str]) -> tuple[float, ...]:
        """A result that had time to score only some rows ranks below one that scored more."""
        error = shortfall(metric, float(tags.get(f"val_{metric}", 0)))
        return -float(tags["val_rows"]), error, float(tags["val_loss"])

    if rank(new) < rank(holder):
        return True, "it beats the old one on the validation data"
    return False, "the champion is as good on the validation data; --promote overrides this"
