"""Score a finished job in the ways that the paper's tables do, and log that to its run."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.load import read
from chimera.data.options import Reading, Splitting
from chimera.data.prepare import prepare
from chimera.metrics import scores
from chimera.paper.subsets import MOST_MEMBERS, members_of, subset_errors
from chimera.paper.voting import VOTES, equal_votes
from chimera.results.figures import adding_and_pruning
from chimera.results.pool import Pool, choose, eligible, reader
from chimera.results.published import Published
from chimera.runtime.votes import Array, Votes
from chimera.search.rules import SelectionRules
from chimera.store.candidates import Candidate
from chimera.store.jobs import StoredJob
from chimera.store.models import read_weights
from chimera.training.options import Training
from chimera.workers.worker import Worker

COLUMNS = (*SPLITS, "members")
_SELECTIONS: dict[str, dict[str, Any]] = {
    "pruned": {"selection": "paper", "select_on": "searched"},
    "held-back": {"selection": "paper", "select_on": "held-back"},
    "uncertainty": {"selection": "uncertainty", "select_on": "all"},
}


class Views:
    """A job does not score its training rows, so this reads the data again to do that."""

    def __init__(self, job: StoredJob) -> None:
        self._job = Published.of(job)
        settings, self._client = self._job.settings, job.run.client
        source = read(settings.data, settings.part(Reading))
        self._data = prepare(source, settings.part(Splitting))
        assert self._data.digest(*SPLITS) == job.record.digest, "the data has changed"
        self._worker = Worker(self._data, settings.part(Training))
        self._on_train = dict[int, Array]()
        self._kept = Pool.read(self._client, eligible(self._job.candidates, "paper"))

    def log(self, view: str) -> None:
        """`curve` has a step for each stage, and `mean` averages the networks that were kept."""
        rows = np.array([self._row(*ensemble) for ensemble in self._ensembles(view)])
        if view == "mean":
            rows = np.array([[*rows.mean(0)[:-1], len(rows)]])
        found = zip(COLUMNS, rows.T.tolist(), strict=True)
        self._job.run.log({f"table/{view}/{column}": values for column, values in found})

    def _ensembles(self, view: str) -> Iterator[tuple[Pool, Votes]]:
        job, kept, task = self._job, self._kept, self._data.task
        rules = job.settings.part(SelectionRules)

        def voted(members: Pool) -> tuple[Pool, Votes]:
            deciding = members.deciding(job.truth, rules)[:2]
            return members, VOTES[job.settings.vote](task, *deciding)

        if view == "result":
            yield job.members, job.votes
        elif view == "complete":
            yield voted(kept)
        elif view == "mean":
            for at in range(len(kept.candidates)):
                yield kept.take([at]), equal_votes(1, len(task.names))
        elif view == "curve":
            pool, steps = adding_and_pruning(job)
            yield from (voted(pool.take(members)) for members in steps)
        elif view == "oracle":
            best, votes = voted(kept.take(kept.ranked(job.truth, rules)[:MOST_MEMBERS]))
            errors = subset_errors(task, votes, best.test, job.truth.test)
            sizes = np.bitwise_count(np.arange(len(errors)))
            allowed = sizes >= min(job.settings.min_members, len(best.candidates))
            yield voted(best.take(members_of(int(np.where(allowed, errors, np.inf).argmin()))))
        else:
            chosen = replace(rules, **_SELECTIONS[view])
            yield choose(kept.candidates, reader(self._client), job.truth, chosen)

    def _row(self, members: Pool, votes: Votes) -> list[float]:
        data, task = self._data, self._data.task
        found = members.combined(votes)
        found["train"] = votes.combine(np.stack([self._train(c) for c in members.candidates]))
        errors = (scores.error(task, found[s], data.targets[data.leads(s)]) for s in SPLITS)
        return [*(scores.shortfall(task.goal, error) for error in errors), len(members.candidates)]

    def _train(self, candidate: Candidate) -> Array:
        if candidate.version not in self._on_train:
            weights = read_weights(self._client, candidate.model_id)
            rows = self._worker.predict(candidate.genome, weights, "train", math.inf)
            self._on_train[candidate.version] = self._data.task.target.pool(
                rows, self._data.owners("train")
            )
        return self._on_train[candidate.version]
