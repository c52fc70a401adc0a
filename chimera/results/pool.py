"""Logged candidates with their stored predictions, and the choice of an ensemble among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chimera.core.predictions import Predictions, shared
from chimera.core.tasks import Fold
from chimera.metrics import scores
from chimera.paper.pruning import PRUNINGS
from chimera.paper.voting import equal_votes
from chimera.runtime.votes import Array, Votes
from chimera.search.rules import SelectionRules
from chimera.search.scorer import Scorer
from chimera.search.selection import Entry, ranking, select
from chimera.store.candidates import Candidate
from chimera.store.ground_truth import GroundTruth
from chimera.store.models import read_predictions
from chimera.store.store import Client

Reader = Callable[[Candidate], Mapping[str, Array]]  # gives the stored predictions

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
        """Read the candidates that were scored on the most rows."""
        return cls.of(covering(candidates, max(c.scored_rows for c in candidates)), reader(client))

    @classmethod
    def of(cls, kept: list[Candidate], read: Reader) -> "Pool":
        """Read all of these, on the validation and test rows that they share."""
        stored = list(map(read, kept))
        left_out = [arrays.get("cv") for arrays in stored]
        for lead, folds in _folds(kept).items():
            on_train = np.fmax.reduce([stored[at]["fold"] for at in folds])
            for at in (lead, *folds) if np.isfinite(on_train).all() else ():
                left_out[at] = np.concatenate([on_train, stored[lead]["val"]])
        val, test = (_stacked([arrays[split] for arrays in stored]) for split in ("val", "test"))
        return cls(kept, val, test, left_out)

    @property
    def scored_rows(self) -> tuple[int, int]:
        return min(candidate.scored_rows for candidate in self.candidates)

    def take(self, positions: Sequence[int]) -> "Pool":
        picks = list(positions)
        candidates = [self.candidates[n] for n in picks]
        left_out = [self.left_out[n] for n in picks]
        return Pool(candidates, self.val[picks], self.test[picks], left_out)

    def combined(self, votes: Votes) -> dict[str, Array]:
        """The ensemble's `val` and `test` predictions, and `cv` if every member has those."""
        by_split = {"val": votes.combine(self.val), "test": votes.combine(self.test)}
        if len(complete := [v for v in self.left_out if v is not None]) == len(self.candidates):
            by_split["cv"] = votes.combine(
                np.stack([v[: min(map(len, complete))] for v in complete])
            )
        return by_split

    def deciding(self, truth: GroundTruth, rules: SelectionRules) -> tuple[Array, Array, Array]:
        """The predictions, the targets and the groups of the validation rows that select."""
        rows = truth.deciding(rules.select_on, self.val.shape[1])
        return self.val[:, rows], truth.val[rows], truth.val_groups[rows]

    def out_of_sample(self, truth: GroundTruth, rules: SelectionRules) -> list[Predictions]:
        """Each candidate's predictions for the rows that may select."""
        rows, train = truth.deciding(rules.select_on, self.val.shape[1]), len(truth.trained)
        train *= truth.train is not None
        pairs = zip(self.left_out, self.val, strict=True)
        return [Predictions.join(on_train, on_val, train, rows) for on_train, on_val in pairs]

    def ranked(self, truth: GroundTruth, rules: SelectionRules) -> list[int]:
        return ranking(truth.task, *self.deciding(truth, rules)[:2], rules.huber_delta)


def reader(client: Client) -> Reader:
    return lambda candidate: read_predictions(client, candidate.model_id)


def scorer_of(truth: GroundTruth, delta: float) -> Scorer:
    """A job of format 1 stored no training targets, so its rows are those of validation."""
    labelled = (truth.val, truth.val_groups) if truth.train is None else truth.labelled
    return Scorer(truth.task, *labelled, truth.guess, delta)


def _stacked(arrays: Sequence[Array]) -> Array:
    rows = min(map(len, arrays))
    return np.stack([values[:rows] for values in arrays])


def covering(candidates: Sequence[Candidate], rows: tuple[int, int]) -> list[Candidate]:
    """The candidates that were scored on at least so many validation and test rows."""
    return [c for c in candidates if c.scored_rows[0] >= rows[0] and c.scored_rows[1] >= rows[1]]


def _folds(candidates: Sequence[Candidate]) -> dict[int, list[int]]:
    """The positions of each finalist's folds, by its own."""
    places = {(c.job_run, c.key): at for at, c in enumerate(candidates)}
    by_lead: dict[int, list[int]] = {}
    for at, candidate in enumerate(candidates):
        if (
            isinstance(task := candidate.trial.task, Fold)
            and (candidate.job_run, task.lead) in places
        ):
            by_lead.setdefault(places[candidate.job_run, task.lead], []).append(at)
    return by_lead


def split_metrics(
    truth: GroundTruth, predictions: Mapping[str, Array], delta: float
) -> dict[str, float]:
    """Compute `val_accuracy`, `test_mae` and so on, over the rows that were scored."""
    metrics: dict[str, float] = {}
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
            metrics |= {f"{split}_{name}": value for name, value in figures.items()}
    return metrics


def room_for(candidates: Sequence[Candidate]) -> int:
    """How many such candidates' predictions are cheap to hold. With many classes, that is few."""
    values = max(sum(c.scored_rows) * c.genome.outputs for c in candidates)
    return max(_MOST_VALUES // values, 4)


def eligible(candidates: Sequence[Candidate], method: str) -> list[Candidate]:
    """The candidates that may be selected.

    They need weights, and only greedy selection may use rejected ones.

    One that repeats another, as a refit does, stands in for it if it was scored on all rows.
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


def choose(
    candidates: Sequence[Candidate],
    read: Reader,
    truth: GroundTruth,
    rules: SelectionRules,
    most: int | None = None,
) -> tuple[Pool, Votes]:
    """Select an ensemble of at most `most` members among a job's candidates.

    Those that were scored on all rows compete. One that had time for fewer joins them only if it
    clearly beats their ensemble, and the result then has scores on fewer rows too.
    """
    candidates = eligible(candidates, rules.selection)
    complete = max(candidate.scored_rows for candidate in candidates)
    members, votes = _select(Pool.of(covering(candidates, complete), read), truth, rules, most)
    scorer = scorer_of(truth, rules.huber_delta)
    for rows in sorted({c.scored_rows for c in candidates} - {complete}, reverse=True):
        best = min((c for c in candidates if c.scored_rows == rows), key=lambda c: c.trial.val_loss)
        labelled, values = shared(members.out_of_sample(truth, rules))
        [challenger] = Pool.of([best], read).out_of_sample(truth, rules)
        if scorer.clearly_behind(Predictions(labelled, votes.combine(values)), challenger):
            members, votes = _select(Pool.of(covering(candidates, rows), read), truth, rules, most)
    return members, votes


def _select(
    pool: Pool, truth: GroundTruth, rules: SelectionRules, most: int | None
) -> tuple[Pool, Votes]:
    """A finalist stands for its folds. They share its weight, unless they would be too many."""
    folds = _folds(pool.candidates)
    others = {at for positions in folds.values() for at in positions}
    rivals = [at for at in range(len(pool.candidates)) if at not in others]
    kept, votes = _weigh(pool.take(rivals), truth, rules, most)
    with_folds = not rules.max_mflops and most != 1
    bags = [[rivals[n], *folds.get(rivals[n], []) * with_folds] for n in kept]
    sizes = np.array(list(map(len, bags)))
    confusions = None if votes.confusions is None else votes.confusions.repeat(sizes, 0)
    weights = (votes.weights / sizes[:, None]).repeat(sizes, 0)
    members = pool.take([at for bag in bags for at in bag])
    return members, Votes(weights, confusions, votes.temperature)


def _weigh(
    pool: Pool, truth: GroundTruth, rules: SelectionRules, most: int | None
) -> tuple[list[int], Votes]:
    if rules.selection == "greedy":
        pairs = zip(pool.candidates, pool.out_of_sample(truth, rules), strict=True)
        entries = [Entry(c.genome, predictions, c.trusted) for c, predictions in pairs]
        selection = select(entries, scorer_of(truth, rules.huber_delta), rules, most)
        alone = equal_votes(1, len(truth.task.names))  # its own temperature is fitted already
        return selection.members, alone if most == 1 else selection.votes
    if most == 1:
        return pool.ranked(truth, rules)[:1], equal_votes(1, len(truth.task.names))
    predictions, targets, groups = pool.deciding(truth, rules)
    costs = [candidate.metrics["mflops"] for candidate in pool.candidates]
    return PRUNINGS[rules.selection](truth.task, predictions, targets, costs, rules, groups)
