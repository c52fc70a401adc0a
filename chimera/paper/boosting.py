"""The boosting ensemble creator, and Gaggle, which boosts whole searches."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from chimera.core.predictions import Predictions
from chimera.core.seeds import seed_for
from chimera.core.tasks import Sample
from chimera.core.trials import Ensemble, Trial
from chimera.data.dataset import Split
from chimera.metrics.scores import blind_guess
from chimera.paper.pruning import PRUNINGS
from chimera.paper.sampling import STRATEGIES, failed_rows
from chimera.paper.voting import VOTES
from chimera.runtime.shapes import mflops
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.search.rules import BoostingRules
from chimera.search.scorer import Scorer
from chimera.search.selection import Entry, select

# Trains on a sample under a key, given how many rounds are left, this one included.
Round = Callable[[Sample, str, int], list[Trial]]
Predict = Callable[[Trial, Split], Array]


@dataclass(frozen=True)
class Evidence:
    """All that boosting may know about the data. The test rows are not part of it."""

    task: Task
    train_targets: Array
    val_targets: Array
    predict: Predict
    val_groups: Array | None = None
    deciding: slice = field(default_factory=lambda: slice(None))  # the validation rows that select

    def predictions(self, members: Sequence[Trial], split: Split) -> Array:
        return np.stack([self.predict(member, split) for member in members])


def boost(
    fit: Round,
    evidence: Evidence,
    rules: BoostingRules,
    keys: Sequence[str],
    prune_often: bool = False,
) -> Iterator[Ensemble]:
    """Yield the ensemble after each round. It is pruned after the last, or after every one."""
    ensemble: Ensemble | None = None
    for done, key in enumerate(keys):
        sample = _next_sample(ensemble, evidence, rules, key)
        new = [trial for trial in fit(sample, key, len(keys) - done) if not trial.failure]
        members = [*(ensemble.members if ensemble else ()), *new]
        if members:
            ensemble = _weigh(members, evidence, rules, prune_often or key == keys[-1])
            yield ensemble


def gaggle(run_search: Round, evidence: Evidence, rules: BoostingRules) -> Iterator[Ensemble]:
    """Run Gaggle: for each batch, search on the current sample, add the result, and prune."""
    keys = [f"batch{number + 1}" for number in range(rules.batches)]
    return boost(run_search, evidence, rules, keys, prune_often=True)


def last(ensembles: Iterator[Ensemble]) -> Ensemble | None:
    """Run all the rounds. There is no ensemble if every network failed."""
    return next(iter(deque(ensembles, maxlen=1)), None)


def _weigh(members: list[Trial], evidence: Evidence, rules: BoostingRules, prune: bool) -> Ensemble:
    """Give the members their votes, and with `prune` keep only some."""
    rows, task = evidence.deciding, evidence.task
    predictions, targets = evidence.predictions(members, "val")[:, rows], evidence.val_targets[rows]
    if not prune:
        return Ensemble(tuple(members), VOTES[rules.vote](task, predictions, targets))
    positions = np.arange(len(targets))
    groups = positions if evidence.val_groups is None else evidence.val_groups[rows]
    genomes = [member.task.genome for member in members]
    if rules.selection == "greedy":
        scorer = Scorer(task, targets, groups, blind_guess(task, targets), rules.huber_delta)
        own = (Predictions(positions, values) for values in predictions)
        entries = [Entry(*entry, trusted=True) for entry in zip(genomes, own, strict=True)]
        selection = select(entries, scorer, rules)
        kept, votes = selection.members, selection.votes
    else:
        costs = list(map(mflops, genomes))
        kept, votes = PRUNINGS[rules.selection](task, predictions, targets, costs, rules, groups)
    return Ensemble(tuple(members[index] for index in kept), votes)


def _next_sample(
    ensemble: Ensemble | None, evidence: Evidence, rules: BoostingRules, key: str
) -> Sample:
    """Drawn from the ensemble's results on the whole, unweighted training set."""
    if ensemble is None or rules.strategy == "none":
        return Sample.everything(len(evidence.train_targets))
    predictions = ensemble.votes.combine(evidence.predictions(ensemble.members, "train"))
    failed = failed_rows(evidence.task, predictions, evidence.train_targets, rules.tolerance)
    rng = np.random.default_rng(seed_for(rules.seed, f"{key}/sample"))
    return STRATEGIES[rules.strategy](failed, rules, rng)
