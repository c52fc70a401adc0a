"""Select among read-outs by all the rows of their fits, and then mix their vote with networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chimera.ensemble.rules import SelectionRules
from chimera.ensemble.selection import affordable, greedy, tempered_votes
from chimera.metrics import scores
from chimera.metrics.paired import paired_difference
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import ensemble_mflops, mflops
from chimera.runtime.task import Task
from chimera.runtime.votes import Array, Votes

_BEHIND = 2  # paired standard errors


@dataclass(frozen=True)
class Rivals:
    """`left_out` has the read-outs' predictions for the first of the `labelled` targets."""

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
    """Greedy selection by the loss, in which a pass that members share counts once."""
    task = replace(task, metric=None)  # among so many, a metric of ranks would favour the lucky
    costs = list(map(mflops, genomes))
    within = [at for at, cost in enumerate(costs) if cost <= (rules.max_mflops or np.inf)]
    affordable(within or [0], costs, rules)  # refuses a limit that none keeps
    chosen, votes = greedy(
        task, left_out[within], targets, np.zeros(len(within)).tolist(), rules, (), None
    )
    shares: dict[int, float] = {}
    for at, share in zip((within[at] for at in chosen), votes.shares, strict=True):
        if ensemble_mflops([genomes[m] for m in (*shares, at)]) <= (rules.max_mflops or np.inf):
            shares[at] = share
    kept = list(shares)
    return kept, tempered_votes(task, left_out[kept], targets, np.array([*shares.values()]))


def blend(rivals: Rivals, rules: SelectionRules) -> tuple[list[int], Votes]:
    """The vote meets the networks on the validation rows, as one finalist.

    Those rows are few, so a network that is clearly behind the vote has no say.
    """
    task, genomes, readers = rivals.task, rivals.genomes, list(rivals.left_out)
    limit, rows = rules.max_mflops or np.inf, min(map(len, rivals.left_out.values()))
    networks = [at for at, g in enumerate(genomes) if at not in readers and mflops(g) <= limit]
    kept, vote, said = list[int](), None, rivals.val[networks]
    if not networks or any(mflops(genomes[at]) <= limit for at in readers):
        left_out = np.stack([rivals.left_out[at][:rows] for at in readers])
        among = [genomes[at] for at in readers]
        chosen, vote = read_out_vote(task, among, left_out, rivals.labelled[:rows], rules)
        kept = [readers[at] for at in chosen]
        said = np.concatenate([said, vote.combine(rivals.val[kept])[None]])
        own = scores.row_losses(task, said, rivals.val_targets, rules.huber_delta)
        close = [
            not paired_difference(losses, own[-1], rivals.val_groups).beyond(_BEHIND)
            for losses in own[:-1]
        ]
        networks, said = np.compress(close, networks).tolist(), said[[*close, True]]
        if not networks:
            return kept, vote
    sides = [*([at] for at in networks), *[kept] * bool(kept)]
    costs = [ensemble_mflops([genomes[at] for at in side]) for side in sides]
    finalists = [n for n, side in enumerate(sides) if side is kept or side[0] in rivals.finalists]
    chosen, votes = greedy(task, said, rivals.val_targets, costs, rules, finalists, None)
    shares = {
        member: share * part
        for n, share in zip(chosen, votes.shares, strict=True)
        for member, part in zip(
            sides[n], vote.shares if vote and sides[n] is kept else [1.0], strict=True
        )
    }
    members = sorted(shares, key=lambda member: -shares[member])
    weights = np.array([shares[member] for member in members])
    return members, tempered_votes(task, rivals.val[members], rivals.val_targets, weights)
