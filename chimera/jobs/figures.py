"""Gather what a report shows, and log its figures to the job's run."""

from collections.abc import Iterator
from dataclasses import replace

from chimera.data.dataset import Dataset
from chimera.engine.pool import Pool, eligible
from chimera.ensemble.rules import SelectionRules
from chimera.ensemble.voting import VOTES
from chimera.jobs.result import Published
from chimera.jobs.uncertain import log_uncertain
from chimera.metrics import scores
from chimera.reports.contents import Contents, Stage
from chimera.runtime.votes import Array, Votes
from chimera.tracking.ground_truth import GroundTruth

_MOST_STAGES = 64


def log_figures(published: Published, data: Dataset) -> None:
    from chimera.reports.figures import draw

    log_uncertain(published, data)
    for name, content in draw(report_contents(published), "png").items():
        published.run.save(f"figures/{name}.png", content)


def report_contents(published: Published) -> Contents:
    result, truth = published.as_it_stands(), published.truth
    on_test = result.comparison.split == "test"
    predictions = published.members.combined(published.votes)["test" if on_test else "val"]
    targets = (truth.test if on_test else truth.val)[: len(predictions)]
    return Contents(
        result=result,
        task=truth.task,
        settings=published.settings.stored(),
        candidates={candidate.key: candidate for candidate in published.candidates},
        members=published.members.candidates,
        predictions=predictions,
        targets=targets,
        stages=[
            _stage(*step, truth, result.comparison.metric) for step in adding_and_pruning(published)
        ],
    )


def adding_and_pruning(published: Published) -> Iterator[tuple[Pool, Votes]]:
    """Add the kept networks in the order that they trained, then drop them from the worst."""
    rules, truth = published.settings.part(SelectionRules), published.truth
    kept = sorted(eligible(published.candidates, "paper"), key=lambda c: c.version)
    pool = Pool.read(published.run.client, kept[-_MOST_STAGES:])
    ranked, count = pool.ranked(truth, rules), len(pool.candidates)
    steps = [list(range(size + 1)) for size in range(count)]
    for members in map(pool.take, steps + [ranked[:size] for size in range(count - 1, 0, -1)]):
        yield members, VOTES[rules.vote](truth.task, *members.deciding(truth, rules)[:2])


def _stage(members: Pool, votes: Votes, truth: GroundTruth, metric: str) -> Stage:
    def score(predictions: Array, targets: Array) -> float:
        task = replace(truth.task, metric=metric)
        return scores.shortfall(
            metric, scores.error(task, predictions, targets[: len(predictions)])
        )

    val, test = members.combined(votes).values()
    on_test = score(test, truth.test) if len(test) else None
    return Stage(len(members.candidates), score(val, truth.val), on_test)
