"""Choose an ensemble's members from their validation predictions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from chimera.errors import InputError
from chimera.metrics import scores
from chimera.paper.voting import VOTES
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes
from chimera.search.rules import SelectionRules

# Takes members x rows x outputs predictions, the targets, each member's MFLOPs, the rules, the
# positions of the members that were trained in full, and each row's group.
Selection = Callable[
    [Task, Array, Array, Sequence[float], SelectionRules, Sequence[int], Array | None],
    tuple[list[int], Votes],
]

BAGS = 8
GREEDY_ROUNDS = 12
PRIOR_ROWS = 100  # an even vote of the finalists counts as much as so many validation rows
_AUC_VALUES = 4000  # in one member's bag; each must be sorted in every round
_GROUP_ROWS = 5  # the worst of smaller groups is mostly chance, so they count as one
LEAST_WEIGHT = 0.04  # a lighter member costs as much as any other, and changes almost nothing


def ranking(task: Task, predictions: Array, targets: Array, delta: float) -> list[int]:
    """Members from best to worst, by error and then by loss."""
    errors = [scores.error(task, member, targets) for member in predictions]
    return np.lexsort(
        (scores.row_losses(task, predictions, targets, delta).mean(1), errors)
    ).tolist()


def affordable(order: list[int], costs: Sequence[float], rules: SelectionRules) -> list[int]:
    kept: list[int] = []
    for member in order:
        if costs[member] + sum(costs[m] for m in kept) <= (rules.max_mflops or math.inf):
            kept.append(member)
    if not kept:
        raise InputError(f"The cheapest network takes {min(costs):.3g} MFLOPs. Raise --max-mflops.")
    return kept


def prune(
    task: Task,
    predictions: Array,
    targets: Array,
    costs: Sequence[float],
    rules: SelectionRules,
    finalists: Sequence[int] = (),
    groups: Array | None = None,
) -> tuple[list[int], Votes]:
    """The paper's pruning: drop the worst member until a drop would make the ensemble worse."""

    def votes(members: list[int]) -> Votes:
        return VOTES[rules.vote](task, predictions[members], targets)

    def error(members: list[int]) -> float:
        return scores.error(task, votes(members).combine(predictions[members]), targets)

    kept = affordable(ranking(task, predictions, targets, rules.huber_delta), costs, rules)
    least = error(kept)
    while len(kept) > rules.min_members and (fewer := error(kept[:-1])) <= least:
        kept, least = kept[:-1], fewer
    return kept, votes(kept)


def by_uncertainty(
    task: Task,
    predictions: Array,
    targets: Array,
    costs: Sequence[float],
    rules: SelectionRules,
    finalists: Sequence[int] = (),
    groups: Array | None = None,
) -> tuple[list[int], Votes]:
    """Drop the member that adds most to the ensemble's uncertainty, until the error would rise.

    A member's uncertainty is its distance from the ensemble, so a lucky match with a few
    subjects' labels does not protect it. Both it and the error are those of the worst group.
    """
    if groups is None or len(targets) < _GROUP_ROWS * len(np.unique(groups)):
        groups = np.zeros(len(targets))
    homes, weights = np.unique(groups, return_inverse=True)[1], scores.row_weights(task, targets)

    def worst(values: Array) -> float:
        return float((np.bincount(homes, values * weights) / np.bincount(homes, weights)).max())

    def ensemble(members: list[int]) -> tuple[Votes, Array, float]:
        votes = VOTES[rules.vote](task, predictions[members], targets)
        combined = votes.combine(predictions[members])
        return votes, combined, worst(task.target.row_errors(combined, targets))

    kept = affordable(ranking(task, predictions, targets, rules.huber_delta), costs, rules)
    votes, combined, error = ensemble(kept)
    while len(kept) > max(rules.min_members, 2):  # two members are equally far apart
        doubted = max(kept, key=lambda m: worst(np.abs(predictions[m] - combined).mean(1)))
        fewer = [member for member in kept if member != doubted]
        if (found := ensemble(fewer))[2] > error:
            break
        kept, (votes, combined, error) = fewer, found
    return kept, votes


def _prior(losses: Array, finalists: list[int], rows: int) -> Array:
    """Equal counts for the finalists that chance could have put behind the best of them."""
    counts = np.zeros(len(losses))
    if finalists:
        limit = losses[finalists].min() * scores.chance_factor(rows)
        close = [member for member in finalists if losses[member] <= limit]
        counts[close] = GREEDY_ROUNDS * PRIOR_ROWS / rows / len(close)
    return counts


def _objective(
    task: Task, predictions: Array, targets: Array, rows: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """What each member adds to a sum on these rows, and the losses of several such sums."""
    if task.goal != "auc" or not task.classifies:
        return task.target.additive_loss(predictions, targets, rows)
    rows = rows[: max(_AUC_VALUES // len(task.names), 200)]

    def losses(sums: Array) -> Array:
        ties = scores.row_losses(task, sums, targets[rows], 0).mean(1) * 1e-3
        return np.array([scores.error(task, one, targets[rows]) for one in sums]) + ties

    return predictions[:, rows], losses


def greedy(
    task: Task,
    predictions: Array,
    targets: Array,
    costs: Sequence[float],
    rules: SelectionRules,
    finalists: Sequence[int] = (),
    groups: Array | None = None,
) -> tuple[list[int], Votes]:
    """Forward selection with replacement (Caruana et al., 2004), then temperature scaling.

    It is bagged over the rows, not over the members: most of a search's networks are brief
    trials, and a bag that held only those would have to choose among them. On few rows one
    of those trials will be best by luck, so each bag starts with the finalists in it.
    """
    too_costly = np.array(costs) > (rules.max_mflops or math.inf)
    own = scores.row_losses(task, predictions, targets, rules.huber_delta).mean(1)
    prior = _prior(own, [member for member in finalists if not too_costly[member]], len(targets))
    rng, counts = np.random.default_rng(0), BAGS * prior
    for _ in range(BAGS):
        rows = rng.integers(len(targets), size=len(targets))
        bag, objective = _objective(task, predictions, targets, rows)
        total = np.tensordot(prior, bag, 1)
        for _ in range(GREEDY_ROUNDS):
            best = np.where(too_costly, np.inf, objective(total + bag)).argmin()
            total += bag[best]
            counts[best] += 1
    ranked = ranking(task, predictions, targets, rules.huber_delta)
    order = affordable(sorted(ranked, key=lambda member: -counts[member]), costs, rules)
    least = LEAST_WEIGHT * counts.sum()
    kept = order[: max(rules.min_members, sum(counts[order] >= least))]
    return kept, tempered_votes(task, predictions[kept], targets, np.maximum(counts[kept], least))


def tempered_votes(task: Task, predictions: Array, targets: Array, weights: Array) -> Votes:
    """A vote's temperature acts on the classes together, so no other target has one."""
    votes = Votes(np.tile(weights[:, None] / weights.sum(), len(task.names)))
    if not task.classifies:
        return votes
    temperature = scores.fit_temperature(task, votes.combine(predictions), targets)
    return replace(votes, temperature=temperature)


SELECTIONS: dict[str, Selection] = {"paper": prune, "greedy": greedy, "uncertainty": by_uncertainty}
