"""Gather the evidence on which a report's verdict rests."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chimera.metrics import scores
from chimera.metrics.intervals import difference, intervals
from chimera.metrics.paired import paired_difference
from chimera.reports.contents import Findings, Rival, Score
from chimera.reports.summary import Result
from chimera.results.pool import reader
from chimera.results.published import Published
from chimera.results.review import Review, has_learnt, out_of_fold
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.search.rules import SelectionRules

_CLEAR = 2  # standard errors


def headline(result: Result, rows: int) -> Score:
    """A result's score on the split that its comparison names, which has so many images."""
    split, metric = result.comparison.split, result.comparison.metric
    ends = (result.metrics.get(f"{split}_{metric}_{end}") for end in ("low", "high"))
    return Score(result.comparison.entries["result"].metrics.get(metric, np.nan), rows, *ends)


def findings(published: Published, result: Result, rows: int) -> Findings:
    learnt = has_learnt(published)
    return Findings(
        score=headline(result, rows),
        out_of_fold=_out_of_fold(published, result.comparison.metric),
        all_out_of_fold=all(values is not None for values in published.members.left_out),
        rivals=list(_rivals(published, result)) if "guess" in result.comparison.entries else [],
        learnt=learnt,
        contradicted=Review.of(published).many_contradicted if published.manifest else None,
        by_size=_by_size(published) if learnt else [],
    )


def _out_of_fold(published: Published, metric: str) -> Score | None:
    truth, combined = published.truth, published.members.combined(published.votes)
    predicted = combined["cv"] if "cv" in combined else out_of_fold(published)
    if predicted is None or metric == "false_alarm_rate":  # that was set on these very images
        return None
    targets = truth.labelled[0][: len(predicted)]
    figures = scores.metrics(truth.task, predicted, targets, published.settings.huber_delta)
    ends = intervals(truth.task, predicted, targets, truth.labelled[1][: len(targets)])
    low, high = (ends.get(f"{metric}_{end}") for end in ("low", "high"))
    return Score(figures[metric], len(targets), low, high) if metric in figures else None


def _rivals(published: Published, result: Result) -> Iterator[Rival]:
    """A blind guess, the first model that was tried, and the best member, all on one split."""
    truth, members, task = published.truth, published.members, published.truth.task
    split, metric, delta = (
        result.comparison.split,
        result.comparison.metric,
        published.settings.huber_delta,
    )
    ours = members.combined(published.votes)[split]
    rows = truth.tested(len(ours)) if split == "test" else np.arange(len(ours))
    targets, groups = (
        (truth.test, truth.test_groups) if split == "test" else (truth.val, truth.val_groups)
    )

    def rival(name: str, theirs: Array, their_task: Task = task) -> Rival:
        sides, known = (ours[rows], theirs[rows]), targets[rows]
        value = scores.metrics(their_task, sides[1], known, delta)[metric]
        if metric == "loss":
            first, second = (scores.row_losses(task, side, known, delta) for side in sides)
            gap = paired_difference(second, first, groups[rows])
            low, high = gap.mean - _CLEAR * gap.error, gap.mean + _CLEAR * gap.error
        else:
            _, low, high = difference(metric, (task, their_task), sides, known, groups[rows])
        better = scores.shortfall(metric, low) < scores.shortfall(metric, 0)
        return Rival(name, value, 0 if not (low > 0 or high < 0) else 1 if better else -1)

    blind, plain = np.tile(truth.guess, (len(ours), 1)), replace(task, thresholds=(), priors=())
    yield rival(f"{task.target.guess_name.capitalize()}, which ignores the image,", blind, plain)
    best = members.ranked(truth, published.settings.part(SelectionRules))[0]
    complete = (c for c in published.candidates if c.scored_rows == members.scored_rows)
    first = next((candidate for candidate in complete if candidate.genome.layers), None)
    if first and first.version != members.candidates[best].version:
        stored = reader(published.run.client)(first)
        yield rival(f"The first model that was scored (v{first.version})", stored[split])
    if (count := len(members.candidates)) > 1:
        name = (
            f"Of its {count} members, the best on validation (v{members.candidates[best].version})"
        )
        yield rival(name, (members.test if split == "test" else members.val)[best])


def _by_size(published: Published) -> list[tuple[float, float]]:
    """The learning curve of the heaviest member that has one, or else of the best probe."""
    others = [c for c in published.candidates if c.genome.probe and not c.trial.task.parent]
    others.sort(key=lambda candidate: candidate.metrics["cv_loss"])
    members = [c for c in published.members.candidates if c.genome.probe]
    for candidate in (*members, *others) if members else ():
        run = replace(published.job, run_id=candidate.run_id)
        if rows := run.curve("by_size_rows"):
            return list(zip(rows, run.curve("by_size_error"), strict=True))
    return []
