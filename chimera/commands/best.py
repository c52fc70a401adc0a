"""`best`: score every combination of a job's networks. It registers nothing."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from chimera.metrics.scores import shortfall
from chimera.paper.subsets import MOST_MEMBERS, members_of, subset_errors
from chimera.paper.voting import VOTES
from chimera.reports.summary import Analysis, Combination
from chimera.results.pool import Pool, eligible
from chimera.results.published import check_applies
from chimera.results.stored import read_jobs
from chimera.runtime.votes import Array
from chimera.search.rules import SelectionRules
from chimera.store.jobs import job_run

log = logging.getLogger(__name__)


def best(name: str, runs: Sequence[str], options: dict[str, Any]) -> Analysis:
    stored = read_jobs(name, runs, options)
    settings, truth, task = stored.settings, stored.truth, stored.truth.task
    check_applies("best", task)
    rules = settings.part(SelectionRules)
    everyone = Pool.read(stored.client, eligible(stored.candidates, "paper"))
    pool = everyone.take(everyone.ranked(truth, rules)[:MOST_MEMBERS])
    if len(everyone.candidates) > MOST_MEMBERS:
        log.warning(
            "Of %d networks, only the %d best on validation data are tried.",
            len(everyone.candidates),
            MOST_MEMBERS,
        )
    deciding = pool.deciding(truth, rules)[:2]
    votes = VOTES[settings.vote](task, *deciding)
    errors = {
        split: subset_errors(task, votes, predictions, targets[: predictions.shape[1]])
        for split, predictions, targets in (
            ("val", *deciding),
            ("test", *truth.on_test(pool.test)[:2]),
        )
        if predictions.shape[1]
    }
    sizes = np.bitwise_count(np.arange(2 ** len(pool.candidates)))
    metric = task.target.error_metric

    def combination(subset: int) -> Combination:
        metrics = {
            f"{split}_{metric}": shortfall(metric, float(subset_error[subset]))
            for split, subset_error in errors.items()
        }
        return Combination(sorted(pool.candidates[m].version for m in members_of(subset)), metrics)

    def pick(subset_error: Array, allowed: Array) -> Combination:
        """Pick the smallest of the subsets with the least error."""
        ties = np.flatnonzero(allowed & (subset_error == subset_error[allowed].min()))
        return combination(int(ties[sizes[ties].argmin()]))

    allowed = sizes >= min(settings.min_members, len(pool.candidates))
    picks = {"validation": pick(errors["val"], allowed)}
    if "test" in errors:
        picks["oracle"] = pick(errors["test"], allowed)
    picks["all"] = combination(len(sizes) - 1)
    by_size = [pick(errors["val"], sizes == size) for size in range(1, len(pool.candidates) + 1)]
    with job_run(stored.client, "best", str(settings.name), settings.experiment) as run:
        analysis = Analysis(
            run.run_id, name, metric, len(everyone.candidates), len(pool.candidates), picks, by_size
        )
        run.log(
            {f"{label}_{k}": v for label, best in picks.items() for k, v in best.metrics.items()},
            tags={f"{label}_versions": best.versions for label, best in picks.items()},
        )
        run.log_settings(settings.model_dump(include={"vote", "min_members"}))
        return analysis
