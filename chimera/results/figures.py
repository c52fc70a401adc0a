"""Gather what a report shows, and log its figures to the job's run."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chimera.metrics import scores
from chimera.paper.voting import VOTES
from chimera.reports.contents import Contents, Stage
from chimera.results.pool import Pool, eligible, room_for
from chimera.results.published import Published
from chimera.runtime.votes import Array
from chimera.search.rules import SelectionRules

_MOST_STAGES = 64


def log_figures(published: Published) -> None:
    from chimera.reports.figures import draw

    for name, content in draw(report_contents(published), "png").items():
        published.run.save(f"figures/{name}.png", content)


def report_contents(published: Published) -> Contents:
    result, truth = published.as_it_stands(), published.truth
    combined = published.members.combined(published.votes)
    predictions, targets = combined["val"], truth.val[: len(combined["val"])]
    if result.comparison.split == "test":
        predictions, targets, _ = truth.on_test(combined["test"])
    return Contents(
        result=result,
        task=truth.task,
        settings=published.settings.stored(),
        candidates={candidate.key: candidate for candidate in published.candidates},
        members=published.members.candidates,
        predictions=predictions,
        targets=targets,
        stages=list(_stages(published, result.comparison.metric)),
    )


def adding_and_pruning(published: Published) -> tuple[Pool, list[list[int]]]:
    """The kept networks, and the members at each stage.

    They are added in the order that they trained, and then dropped from the worst.
    """
    kept = sorted(eligible(published.candidates, "paper"), key=lambda c: c.version)
    pool = Pool.read(published.run.client, kept[-min(_MOST_STAGES, room_for(kept)) :])
    ranked = pool.ranked(published.truth, published.settings.part(SelectionRules))
    added = [list(range(size + 1)) for size in range(len(ranked))]
    return pool, added + [ranked[:size] for size in range(len(ranked) - 1, 0, -1)]


def _stages(published: Published, metric: str) -> Iterator[Stage]:
    """A member's say does not depend on the others, so each stage changes one term of a sum."""
    rules, truth = published.settings.part(SelectionRules), published.truth
    pool, steps = adding_and_pruning(published)
    task = replace(truth.task, metric=metric)
    votes = VOTES[rules.vote](truth.task, *pool.deciding(truth, rules)[:2])

    def curve(predictions: Array, targets: Array) -> Iterator[float]:
        opinions, total = votes.opinions(predictions), np.zeros(predictions.shape[1:])
        for before, members in itertools.pairwise([[], *steps]):
            [changed] = set(before) ^ set(members)
            total += opinions[changed] * (votes.weights[changed] * (len(members) - len(before)))
            combined = total / votes.weights[members].sum(0)
            error = scores.error(task, combined, targets[: len(total)])
            yield scores.shortfall(metric, error)

    on_test_rows, targets, _ = truth.on_test(pool.test)
    on_test = curve(on_test_rows, targets) if len(targets) else itertools.repeat(None)
    return map(Stage, map(len, steps), curve(pool.val, truth.val), on_test)
