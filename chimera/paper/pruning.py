"""Prune an ensemble, member by member, from its validation predictions."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from chimera.metrics import scores
from chimera.paper.voting import VOTES
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes
from chimera.search.rules import SelectionRules
from chimera.search.selection import check_affordable, ranking

# Takes members x rows x outputs predictions, the targets, each member's MFLOPs, the rules and each
# row's group. Gives the positions of the members that stay, and their votes.
Pruning = Callable[
    [Task, Array, Array, Sequence[float], SelectionRules, Array | None], tuple[list[int], Votes]
]

_GROUP_ROWS = 5  # the worst of smaller groups is mostly chance, so they count as one


def _affordable(order: list[int], costs: Sequence[float], rules: SelectionRules) -> list[int]:
    check_affordable(costs, rules)
    kept: list[int] = []
    for member in order:
        if costs[member] + sum(costs[m] for m in kept) <= (rules.max_mflops or math.inf):
            kept.append(member)
    return kept


def prune(
    task: Task,
    predictions: Array,
    targets: Array,
    costs: Sequence[float],
    rules: SelectionRules,
    groups: Array | None = None,
) -> tuple[list[int], Votes]:
    """The paper's pruning: drop the worst member until a drop would make the ensemble worse."""

    def votes(members: list[int]) -> Votes:
        return VOTES[rules.vote](task, predictions[members], targets)

    def error(members: list[int]) -> float:
        return scores.error(task, votes(members).combine(predictions[members]), targets)

    kept = _affordable(ranking(task, predictions, targets, rules.huber_delta), costs, rules)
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

    kept = _affordable(ranking(task, predictions, targets, rules.huber_delta), costs, rules)
    votes, combined, error = ensemble(kept)
    while len(kept) > max(rules.min_members, 2):  # two members are equally far apart
        doubted = max(kept, key=lambda m: worst(np.abs(predictions[m] - combined).mean(1)))
        fewer = [member for member in kept if member != doubted]
        if (smaller := ensemble(fewer))[2] > error:
            break
        kept, (votes, combined, error) = fewer, smaller
    return kept, votes


PRUNINGS: dict[str, Pruning] = {"paper": prune, "uncertainty": by_uncertainty}
