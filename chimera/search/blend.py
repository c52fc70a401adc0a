"""Select among probes by all the rows of their fits, and then mix their vote with networks."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chimera.core.tuning import TUNING
from chimera.metrics import scores
from chimera.metrics.paired import paired_difference
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import is_whole, taps_of
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import ensemble_mflops, mflops
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes
from chimera.search.rules import SelectionRules
from chimera.search.selection import LEAST_WEIGHT, affordable, greedy, tempered_votes

_SIZES = PORTFOLIO.probes


@dataclass(frozen=True)
class Rivals:
    """`left_out` has predictions for the first of the `labelled` targets.

    Probes have those, and so has a finalist that trained on every fold.
    """

    task: Task
    genomes: Sequence[Genome]
    finalists: Sequence[int]
    val: Array
    val_targets: Array
    val_groups: Array
    left_out: Mapping[int, Array]
    labelled: Array


def read_out_vote(
    task: Task, genomes: Sequence[Genome], left_out: Array, targets: Array, rules: SelectionRules
) -> tuple[list[int], Votes]:
    """Greedy selection by the loss, shrunk towards an even vote. A shared pass counts once."""
    task = replace(task, metric=None)  # among so many, a metric of ranks would favour the lucky
    costs, limit = list(map(mflops, genomes)), rules.max_mflops or np.inf
    within = np.flatnonzero(np.array(costs) <= limit)
    affordable(within.tolist() or [0], costs, rules)  # refuses a limit that none keeps
    chosen, votes = greedy(task, left_out[within], targets, [0.0] * len(within), rules, (), None)
    weights, losses = (
        np.zeros(len(genomes)),
        scores.row_losses(task, left_out, targets, rules.huber_delta),
    )
    weights[within[chosen]] = len(targets) * np.array(votes.shares)
    even = _safe(task, genomes, losses, within)
    np.add.at(weights, even, _SIZES.even_rows / len(even))
    kept: list[int] = []
    for at in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)].tolist():
        heavy = weights[at] >= LEAST_WEIGHT / 2 * weights.sum() or len(kept) < rules.min_members
        if heavy and ensemble_mflops([genomes[member] for member in (*kept, at)]) <= limit:
            kept.append(at)
    return kept, tempered_votes(task, left_out[kept], targets, weights[kept])


def _safe(task: Task, genomes: Sequence[Genome], losses: Array, within: Array) -> list[int]:
    """The best few, and the best few that no bee has edited, unless they are clearly behind."""
    ranked, rows = within[losses[within].mean(1).argsort()].tolist(), np.arange(losses.shape[1])
    unedited = (at for at in ranked if genomes[at].probe and is_whole(taps_of(genomes[at]), task))
    return [
        at
        for at in (*ranked[: _SIZES.even_seats], *itertools.islice(unedited, _SIZES.even_seats))
        if not paired_difference(losses[at], losses[ranked[0]], rows).beyond(TUNING.behind)
    ]


def blend(rivals: Rivals, rules: SelectionRules) -> tuple[list[int], Votes]:
    """The vote meets the networks on the validation rows, as one finalist."""
    genomes, limit = rivals.genomes, rules.max_mflops or np.inf
    within = [at for at, genome in enumerate(genomes) if mflops(genome) <= limit]
    networks = [at for at in within if at not in rivals.left_out]
    if networks and networks == within:
        return _mixed(rivals, [{at: 1.0} for at in networks], rivals.val[networks], rules)
    kept, vote = _vote(rivals, rules)
    said = vote.combine(rivals.val[kept])
    if not (networks := [at for at in networks if not _trails(rivals, at, said, rules)]):
        return kept, vote
    sides = [*({at: 1.0} for at in networks), dict(zip(kept, vote.shares, strict=True))]
    return _mixed(rivals, sides, np.concatenate([rivals.val[networks], said[None]]), rules)


def _vote(rivals: Rivals, rules: SelectionRules) -> tuple[list[int], Votes]:
    readers, rows = list(rivals.left_out), min(map(len, rivals.left_out.values()))
    left_out = np.stack([rivals.left_out[at][:rows] for at in readers])
    genomes = [rivals.genomes[at] for at in readers]
    chosen, vote = read_out_vote(rivals.task, genomes, left_out, rivals.labelled[:rows], rules)
    return [readers[at] for at in chosen], vote


def _trails(rivals: Rivals, network: int, vote: Array, rules: SelectionRules) -> bool:
    """The validation rows are few, so a network that is clearly behind the vote has no say."""
    own, theirs = (
        scores.row_losses(rivals.task, said, rivals.val_targets, rules.huber_delta)
        for said in (rivals.val[network], vote)
    )
    return bool(paired_difference(own, theirs, rivals.val_groups).beyond(TUNING.behind))


def _mixed(
    rivals: Rivals, sides: list[dict[int, float]], said: Array, rules: SelectionRules
) -> tuple[list[int], Votes]:
    """Greedy selection among sides. Each has its members' parts, and its predictions in `said`."""
    task, finalists = rivals.task, {*rivals.finalists, *rivals.left_out}
    costs = [ensemble_mflops([rivals.genomes[at] for at in side]) for side in sides]
    first = [n for n, side in enumerate(sides) if finalists.issuperset(side)]
    chosen, votes = greedy(task, said, rivals.val_targets, costs, rules, first, None)
    shares = {
        member: share * part
        for n, share in zip(chosen, votes.shares, strict=True)
        for member, part in sides[n].items()
    }
    members = sorted(shares, key=lambda member: -shares[member])
    weights = np.array([shares[member] for member in members])
    return members, tempered_votes(task, rivals.val[members], rivals.val_targets, weights)
