"""Logged candidates with their predictions, and the choice of an ensemble among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chimera.core.tasks import Fold
from chimera.metrics import scores
from chimera.paper.voting import equal_votes
from chimera.runtime.votes import Array, Votes
from chimera.search.blend import Rivals, blend
from chimera.search.rules import SelectionRules
from chimera.search.selection import SELECTIONS, ranking
from chimera.store.candidates import Candidate
from chimera.store.ground_truth import GroundTruth
from chimera.store.models import read_predictions
from chimera.store.store import Client

_MOST_REJECTED = 200
_MOST_VALUES = 2**27  # in the predictions that a pool could do without


@dataclass(frozen=True)
class Pool:
    """Candidates that were scored on the same rows, with their predictions."""

    candidates: list[Candidate]
    val: Array
    test: Array
    left_out: list[Array | None]  # for the labelled rows: a probe's, or a finalist's folds'

    @classmethod
    def read(cls, client: Client, candidates: Sequence[Candidate]) -> "Pool":
        """Those scored on the `common_rows`."""
        val, test = common_rows(candidates)
        kept = [c for c in candidates if c.scored_rows[0] == val and c.scored_rows[1] >= test]
        return cls.of(client, kept)

    @classmethod
    def of(cls, client: Client, kept: list[Candidate]) -> "Pool":
        """All of these, on the test rows that they share."""
        stored = [read_predictions(client, candidate.model_id) for candidate in kept]
        tested = min(len(found["test"]) for found in stored)
        left_out = [found.get("cv") for found in stored]
        for lead, folds in _folds(kept).items():
            on_train = np.fmax.reduce([stored[at]["fold"] for at in folds])
            for at in (lead, *folds) if np.isfinite(on_train).all() else ():
                left_out[at] = np.concatenate([on_train, stored[lead]["val"]])
        val, test = ([found[split] for found in stored] for split in ("val", "test"))
        return cls(kept, np.stack(val), np.stack([own[:tested] for own in test]), left_out)

    @property
    def scored_rows(self) -> tuple[int, int]:
        return min(candidate.scored_rows for candidate in self.candidates)

    def take(self, positions: Sequence[int]) -> "Pool":
        picks = list(positions)
        candidates, left_out = (
            [self.candidates[n] for n in picks],
            [self.left_out[n] for n in picks],
        )
        return Pool(candidates, self.val[picks], self.test[picks], left_out)

    def combined(self, votes: Votes) -> dict[str, Array]:
        """It also has `cv`, if every member has left-out predictions."""
        found = {"val": votes.combine(self.val), "test": votes.combine(self.test)}
        if len(own := [v for v in self.left_out if v is not None]) == len(self.candidates):
            found["cv"] = votes.combine(np.stack([v[: min(map(len, own))] for v in own]))
        return found

    def deciding(self, truth: GroundTruth, rules: SelectionRules) -> tuple[Array, Array, Array]:
        """The predictions, the targets and the groups of the validation rows that select."""
        rows = truth.deciding(rules.select_on, self.val.shape[1])
        return self.val[:, rows], truth.val[rows], truth.val_groups[rows]

    def ranked(self, truth: GroundTruth, rules: SelectionRules) -> list[int]:
        return ranking(truth.task, *self.deciding(truth, rules)[:2], rules.huber_delta)


def _folds(candidates: Sequence[Candidate]) -> dict[int, list[int]]:
    """The positions of each finalist's folds, by its own."""
    places = {(c.job_run, c.key): at for at, c in enumerate(candidates)}
    found: dict[int, list[int]] = {}
    for at, one in enumerate(candidates):
        if isinstance(task := one.trial.task, Fold) and (one.job_run, task.lead) in places:
            found.setdefault(places[one.job_run, task.lead], []).append(at)
    return found


def split_metrics(
    truth: GroundTruth, predictions: Mapping[str, Array], delta: float
) -> dict[str, float]:
    """`val_accuracy`, `test_mae` and so on, over the rows that were scored."""
    found: dict[str, float] = {}
    parts = {"val": (predictions["val"], truth.val), "test": truth.on_test(predictions["test"])[:2]}
    if (at := truth.searched) < len(predictions["val"]):
        parts["val_searched"] = predictions["val"][:at], truth.val
        parts["val_held_back"] = predictions["val"][at:], truth.val[at:]
    if "cv" in predictions:
        parts["cv"] = predictions["cv"], truth.labelled[0]
    if truth.twinned is not None and truth.twinned.any():
        parts["test_without_twins"] = parts["test"]
        parts["test_with_twins"] = predictions["test"], truth.test
    for split, (predicted, targets) in parts.items():
        if rows := len(predicted):
            figures = scores.metrics(truth.task, predicted, targets[:rows], delta)
            found |= {f"{split}_{name}": value for name, value in figures.items()}
    return found


def common_rows(candidates: Sequence[Candidate]) -> tuple[int, int]:
    """All rows, unless a deadline allowed none.

    Probes see the test rows last. If they were stopped before that, a result with no test
    score is worth more than one without them.
    """
    most = max(candidate.scored_rows for candidate in candidates)
    readers = [c for c in candidates if c.genome.probe and c.scored_rows[0] == most[0]]
    if any(candidate.role == "population" for candidate in readers):
        return max(candidate.scored_rows for candidate in readers)
    return most


def room_for(candidates: Sequence[Candidate]) -> int:
    """How many such candidates' predictions are cheap to hold. With many classes, that is few."""
    values = max(sum(c.scored_rows) * c.genome.outputs for c in candidates)
    return max(_MOST_VALUES // values, 4)


def eligible(candidates: Sequence[Candidate], method: str) -> list[Candidate]:
    """Those with weights. Greedy selection may use the best rejected ones; pruning may not.

    A refit or a probe that was scored in full stands in for the candidate that it repeats.
    """
    candidates = [c for c in candidates if c.weight_bytes]
    most = max(c.scored_rows for c in candidates)
    repeated = {
        (c.job_run, c.trial.task.parent) for c in candidates if c.repeats and c.scored_rows == most
    }
    candidates = [c for c in candidates if (c.job_run, c.trial.task.key) not in repeated]
    rejected = [c for c in candidates if c.role == "rejected" and method == "greedy"]
    rejected.sort(key=lambda c: (c.scored_rows != most, c.trial.val_loss))
    spare = {c.version for c in rejected[: min(_MOST_REJECTED, room_for(candidates))]}
    kept = [c for c in candidates if c.role != "rejected" or c.version in spare]
    return kept or list(candidates)  # a job that was killed may have given no roles


def select(pool: Pool, truth: GroundTruth, rules: SelectionRules) -> tuple[Pool, Votes]:
    """A finalist stands for its folds. They share its say, unless operations are limited."""
    folds = _folds(pool.candidates)
    others = {at for own in folds.values() for at in own}
    rivals = [at for at in range(len(pool.candidates)) if at not in others]
    kept, votes = _select(pool.take(rivals), truth, rules)
    bags = [[rivals[n], *folds.get(rivals[n], []) * (not rules.max_mflops)] for n in kept]
    sizes = np.array(list(map(len, bags)))
    confusions = None if votes.confusions is None else votes.confusions.repeat(sizes, 0)
    weights = (votes.weights / sizes[:, None]).repeat(sizes, 0)
    return pool.take([at for bag in bags for at in bag]), Votes(
        weights, confusions, votes.temperature
    )


def _select(pool: Pool, truth: GroundTruth, rules: SelectionRules) -> tuple[list[int], Votes]:
    costs = [candidate.metrics["mflops"] for candidate in pool.candidates]
    predictions, targets, groups = pool.deciding(truth, rules)
    finalists = [at for at, c in enumerate(pool.candidates) if c.role == "population"]
    if rules.selection == "greedy" and (left_out := _left_out(pool, truth, rules)):
        genomes, on_val = [c.genome for c in pool.candidates], (predictions, targets, groups)
        rivals = Rivals(truth.task, genomes, finalists, *on_val, left_out, truth.labelled[0])
        return blend(rivals, rules)
    method = SELECTIONS[rules.selection]
    return method(truth.task, predictions, targets, costs, rules, finalists, groups)


def select_one(pool: Pool, truth: GroundTruth, rules: SelectionRules) -> tuple[Pool, Votes]:
    """Of the probes, only the best over all their rows meets the networks."""
    losses = {at: pool.candidates[at].metrics["cv_loss"] for at in _left_out(pool, truth, rules)}
    ranked = [
        at
        for at in pool.ranked(truth, rules)
        if losses.get(at) in (None, min(losses.values(), default=0))
    ]
    return pool.take(ranked[:1]), equal_votes(1, len(truth.task.names))


def _left_out(pool: Pool, truth: GroundTruth, rules: SelectionRules) -> dict[int, Array]:
    """By the candidates' positions. Where held-back rows select, they do so alone."""
    if truth.deciding(rules.select_on, pool.val.shape[1]).start:
        return {}
    return {at: found for at, found in enumerate(pool.left_out) if found is not None}
