"""Choose an ensemble and its weights from candidates' out-of-sample predictions.

It is forward selection with replacement (Caruana et al., 2004), bagged over groups. Among hundreds
of candidates that would fit the noise of few images, so it is shrunk towards an even vote.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chimera.core.predictions import Predictions, shared
from chimera.errors import InputError
from chimera.metrics import scores
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import ensemble_mflops, mflops
from chimera.runtime.task import Task
from chimera.runtime.votes import TINY, Array, Votes
from chimera.search.rules import SelectionRules
from chimera.search.scorer import Scorer

_BAGS, _ROUNDS = 8, 12
_ANCHORS = 8
_EVEN_GROUPS = 600  # the even vote counts as much as a greedy selection on so many groups
_LEAST_WEIGHT = 0.02  # a lighter member costs as much as any other, and changes almost nothing
_AUC_VALUES = 4000  # in one member's bag; each must be sorted in every round


@dataclass(frozen=True)
class Entry:
    """A candidate for the ensemble."""

    genome: Genome
    predictions: Predictions
    # It was not picked from many by these rows: an unedited probe, or a fully trained model.
    trusted: bool = False


@dataclass(frozen=True)
class Selection:
    members: list[int]  # positions among the entries, the heaviest first
    votes: Votes
    predictions: Predictions  # the members' weighted mean, before the votes' temperature


def ranking(task: Task, predictions: Array, targets: Array, delta: float) -> list[int]:
    """Members from best to worst, by error and then by loss."""
    errors = [scores.error(task, member, targets) for member in predictions]
    return np.lexsort(
        (scores.row_losses(task, predictions, targets, delta).mean(1), errors)
    ).tolist()


def check_affordable(costs: Sequence[float], rules: SelectionRules) -> None:
    """Refuse a limit on operations that no candidate keeps."""
    if min(costs) > (rules.max_mflops or math.inf):
        raise InputError(f"The cheapest network takes {min(costs):.3g} MFLOPs. Raise --max-mflops.")


def select(
    entries: Sequence[Entry], scorer: Scorer, rules: SelectionRules, most: int | None = None
) -> Selection:
    """An ensemble of at most `most` members.

    Probes and heads have predictions for every labelled row, and networks for the validation rows
    alone. So each kind is weighed on its own rows, and then the kinds on those that they share.
    """
    costs = [mflops(entry.genome) for entry in entries] if rules.max_mflops else [0.0]
    check_affordable(costs, rules)
    kinds = defaultdict[tuple[str, int], list[int]](list)
    for at, entry in enumerate(entries):
        if not rules.max_mflops or costs[at] <= rules.max_mflops:
            kinds[entry.genome.kind, len(entry.predictions.rows)].append(at)
    most = most or len(entries)
    weights, sides = np.zeros((len(kinds), len(entries))), []
    for row, positions in zip(weights, kinds.values(), strict=True):
        kind = [entries[at] for at in positions]
        row[positions] = _weights_within(kind, scorer, alone=most == 1)
        sides.append(_mean([entry.predictions for entry in kind], row[positions]))
    total = _weights_between(sides, scorer) @ weights
    order = [at for positions in kinds.values() for at in _by_loss(entries, positions, scorer)]
    members = _heaviest(entries, sorted(order, key=lambda at: -total[at]), total, rules)[:most]
    shares = np.maximum(total[members], _LEAST_WEIGHT)
    mean = _mean([entries[at].predictions for at in members], shares)
    return Selection(members, _calibrated_votes(mean, shares, scorer), mean)


def _by_loss(entries: Sequence[Entry], positions: Sequence[int], scorer: Scorer) -> list[int]:
    losses = scorer.losses([entries[at].predictions for at in positions])
    return [positions[n] for n in losses.argsort(kind="stable")]


def _mean(models: Sequence[Predictions], weights: Array) -> Predictions:
    rows, values = shared(models)
    return Predictions(rows, np.tensordot(weights / weights.sum(), values, 1))


def _weights_within(entries: Sequence[Entry], scorer: Scorer, alone: bool) -> Array:
    """Weigh candidates that have the same rows. With `alone`, one gets all the weight."""
    rows, values = shared([entry.predictions for entry in entries])
    task, targets, groups = scorer.task, scorer.targets[rows], scorer.groups[rows]
    if entries[0].genome.reader:  # among so many, a metric of ranks would favour the lucky
        task = replace(task, metric="loss" if task.classifies else None)
    if not (observations := task.target.observations(targets, groups)):
        weights = np.array([entry.trusted for entry in entries]) + TINY
        return weights / weights.sum()
    anchors, weights = _anchors(entries, scorer), np.zeros(len(entries))
    if alone:
        among = anchors or list(range(len(entries)))
        weights[among[ranking(task, values[among], targets, scorer.delta)[0]]] = 1
        return weights
    weights[anchors] = _EVEN_GROUPS / max(len(anchors), 1)
    weights += observations * _greedy(task, values, targets, groups)
    return weights / weights.sum()


def _anchors(entries: Sequence[Entry], scorer: Scorer) -> list[int]:
    """Who has a place in the even vote: the best few that are trusted, unless clearly behind.

    There is no even vote if even the best of those is clearly behind another candidate.
    """

    def behind(at: int, rival: int) -> bool:
        return scorer.clearly_behind(entries[at].predictions, entries[rival].predictions)

    ranked = _by_loss(entries, range(len(entries)), scorer)
    best = [at for at in ranked if entries[at].trusted][:_ANCHORS]
    if not best or behind(best[0], ranked[0]):
        return []
    return [at for at in best if not behind(at, best[0])]


def _weights_between(sides: Sequence[Predictions], scorer: Scorer) -> Array:
    """Weights for each kind's ensemble. One that is clearly behind another gets none."""
    near = [
        at
        for at, side in enumerate(sides)
        if not any(scorer.clearly_behind(side, rival) for rival in sides)
    ] or [0]
    rows, values = shared([sides[at] for at in near])
    weights = np.zeros(len(sides))
    weights[near] = _greedy(scorer.task, values, scorer.targets[rows], scorer.groups[rows])
    return weights


def _greedy(task: Task, predictions: Array, targets: Array, groups: Array) -> Array:
    """The share of the rounds in which each member lowered the loss most."""
    rng, counts = np.random.default_rng(0), np.zeros(len(predictions))
    homes = np.unique(groups, return_inverse=True)[1]
    count = homes.max() + 1
    for _ in range(_BAGS):
        draws = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = rng.permutation(np.repeat(np.arange(len(targets)), draws[homes]))
        bag, objective = _objective(task, predictions, targets, rows)
        total = np.zeros_like(bag[0])
        for _ in range(_ROUNDS):
            best = objective(total + bag).argmin()
            total += bag[best]
            counts[best] += 1
    return counts / counts.sum()


def _objective(
    task: Task, predictions: Array, targets: Array, rows: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """What each member adds to a sum on these rows, and the losses of several such sums."""
    if task.goal != "auc" or not task.classifies:
        return task.target.additive_loss(predictions, targets, rows)
    rows = rows[: max(_AUC_VALUES // len(task.names), 200)]

    def losses(sums: Array) -> Array:
        ties = scores.row_losses(task, sums, targets[rows], 0).mean(1) * 1e-3
        return np.array([scores.error(task, total, targets[rows]) for total in sums]) + ties

    return predictions[:, rows], losses


def _heaviest(
    entries: Sequence[Entry], order: Sequence[int], weights: Array, rules: SelectionRules
) -> list[int]:
    """Those that are worth their cost, within the limit. A pass that is shared counts once."""
    kept: list[int] = []
    for at in order:
        if weights[at] < _LEAST_WEIGHT and len(kept) >= rules.min_members:
            break
        genomes = [entries[member].genome for member in (*kept, at)]
        if not rules.max_mflops or ensemble_mflops(genomes) <= rules.max_mflops:
            kept.append(at)
    return kept


def _calibrated_votes(mean: Predictions, weights: Array, scorer: Scorer) -> Votes:
    """A vote's temperature acts on the classes together, so no other target has one."""
    task = scorer.task
    votes = Votes(np.tile(weights[:, None] / weights.sum(), len(task.names)))
    if not task.classifies:
        return votes
    temperature = scores.fit_temperature(task, mean.values, scorer.targets[mean.rows])
    return replace(votes, temperature=temperature)
