"""Logged candidates with their predictions, and the choice of an ensemble among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chimera.data.dataset import Split
from chimera.ensemble.rules import SelectionRules
from chimera.ensemble.selection import SELECTIONS, ranking
from chimera.ensemble.voting import equal_votes
from chimera.metrics import scores
from chimera.runtime.votes import Array, Votes
from chimera.tracking.candidates import Candidate
from chimera.tracking.ground_truth import GroundTruth
from chimera.tracking.models import read_predictions
from chimera.tracking.store import Client

_MOST_REJECTED = 200
_MOST_VALUES = 2**27  # in the predictions that a pool could do without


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

    def combined(self, votes: Votes) -> dict[Split, Array]:
        return {"val": votes.combine(self.val), "test": votes.combine(self.test)}

    def deciding(self, truth: GroundTruth, rules: SelectionRules) -> tuple[Array, Array, Array]:
        """The predictions, the targets and the groups of the validation rows that select."""
        rows = truth.deciding(rules.select_on, self.val.shape[1])
        return self.val[:, rows], truth.val[rows], truth.val_groups[rows]

    def ranked(self, truth: GroundTruth, rules: SelectionRules) -> list[int]:
        return ranking(truth.task, *self.deciding(truth, rules)[:2], rules.huber_delta)


def split_metrics(
    truth: GroundTruth, predictions: Mapping[Split, Array], delta: float
) -> dict[str, float]:
    """`val_accuracy`, `test_mae` and so on, over the rows that were scored."""
    found: dict[str, float] = {}
    parts = {"val": (predictions["val"], truth.val), "test": (predictions["test"], truth.test)}
    if (at := truth.searched) < len(predictions["val"]):
        parts["val_searched"] = predictions["val"][:at], truth.val
        parts["val_held_back"] = predictions["val"][at:], truth.val[at:]
    for split, (predicted, targets) in parts.items():
        if rows := len(predicted):
            figures = scores.metrics(truth.task, predicted, targets[:rows], delta)
            found |= {f"{split}_{name}": value for name, value in figures.items()}
    return found


def room_for(candidates: Sequence[Candidate]) -> int:
    """How many such candidates' predictions are cheap to hold. With many classes, that is few."""
    values = max(sum(c.scored_rows) * c.genome.outputs for c in candidates)
    return max(_MOST_VALUES // values, 4)


def eligible(candidates: Sequence[Candidate], method: str) -> list[Candidate]:
    """Those with weights. Greedy selection may use the best rejected ones; pruning may not.

    A refit that was scored in full stands in for the candidate that it repeats.
    """
    candidates = [c for c in candidates if c.weight_bytes]
    most = max(c.scored_rows for c in candidates)
    repeated = {
        (c.job_run, c.trial.task.parent) for c in candidates if c.refitted and c.scored_rows == most
    }
    candidates = [c for c in candidates if (c.job_run, c.trial.task.key) not in repeated]
    rejected = [c for c in candidates if c.role == "rejected" and method == "greedy"]
    rejected.sort(key=lambda c: (c.scored_rows != most, c.trial.val_loss))
    spare = {c.version for c in rejected[: min(_MOST_REJECTED, room_for(candidates))]}
    kept = [c for c in candidates if c.role != "rejected" or c.version in spare]
    return kept or list(candidates)  # a job that was killed may have given no roles


def select(pool: Pool, truth: GroundTruth, rules: SelectionRules) -> tuple[Pool, Votes]:
    costs = [candidate.metrics["mflops"] for candidate in pool.candidates]
    predictions, targets, groups = pool.deciding(truth, rules)
    finalists = [at for at, c in enumerate(pool.candidates) if c.role == "population"]
    method = SELECTIONS[rules.selection]
    kept, votes = method(truth.task, predictions, targets, costs, rules, finalists, groups)
    return pool.take(kept), votes


def select_one(pool: Pool, truth: GroundTruth, rules: SelectionRules) -> tuple[Pool, Votes]:
    return pool.take(pool.ranked(truth, rules)[:1]), equal_votes(1, len(truth.task.names))
