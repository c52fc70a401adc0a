"""`report`, and the figures that a job logs to its run."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from chimera.algorithms import scores
from chimera.algorithms.voting import VOTES
from chimera.config import load_settings
from chimera.data.dataset import Dataset
from chimera.errors import InputError
from chimera.reports.story import Stage, Story
from chimera.runtime.votes import Array, Votes
from chimera.tracking import registry
from chimera.tracking.jobs import training_jobs
from chimera.tracking.store import open_store
from chimera.tracking.truth import Truth
from chimera.workflows.comparison import shortfall
from chimera.workflows.doubts import log_doubts, read_doubts
from chimera.workflows.pool import Pool, eligible
from chimera.workflows.result import Published

_CURVES = ("epoch_train_loss", "epoch_val_loss", "range_test_rate", "range_test_loss")
_MOST_CURVES, _MOST_STAGES = 10, 64


def write_report(name: str, run_id: str | None, output: Path) -> None:
    from chimera.reports.page import render  # matplotlib is slow to import

    name = str(load_settings({"name": name}).name)
    jobs = training_jobs(open_store(create=False), name)
    named = (job for job in jobs if run_id in (None, job.run.run_id))
    if not (job := next((job for job in named if registry.results_of(job.run, name)), None)):
        raise InputError(
            f"No job named {name}{f' with the run id {run_id}' * bool(run_id)} has a result. "
            "Train one, or finish an interrupted one with `chimera resume`."
        )
    published = Published.of(job)
    curves = {
        member.key: {key: replace(job.run, run_id=member.run_id).curve(key) for key in _CURVES}
        for member in published.members.candidates[:_MOST_CURVES]
    }
    page = render(replace(_story(published), curves=curves, doubts=read_doubts(job.run)))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error}.") from error


def log_figures(published: Published, data: Dataset) -> None:
    from chimera.reports.figures import draw

    log_doubts(published, data)
    for name, content in draw(_story(published), "png").items():
        published.run.save(f"figures/{name}.png", content)


def _story(published: Published) -> Story:
    result, truth = published.as_it_stands(), published.truth
    on_test = result.comparison.split == "test"
    predictions = published.members.combined(published.votes)["test" if on_test else "val"]
    targets = (truth.test if on_test else truth.val)[: len(predictions)]
    return Story(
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
    settings, truth = published.settings, published.truth
    kept = sorted(eligible(published.candidates, "paper"), key=lambda c: c.version)
    pool = Pool.read(published.run.client, kept[-_MOST_STAGES:])
    ranked, count = pool.ranked(truth, settings), len(pool.candidates)
    steps = [list(range(size + 1)) for size in range(count)]
    for members in map(pool.take, steps + [ranked[:size] for size in range(count - 1, 0, -1)]):
        yield members, VOTES[settings.vote](truth.task, *members.deciding(truth, settings)[:2])


def _stage(members: Pool, votes: Votes, truth: Truth, metric: str) -> Stage:
    def score(predictions: Array, targets: Array) -> float:
        task = replace(truth.task, metric=metric)
        return shortfall(metric, scores.error(task, predictions, targets[: len(predictions)]))

    val, test = members.combined(votes).values()
    on_test = score(test, truth.test) if len(test) else None
    return Stage(len(members.candidates), score(val, truth.val), on_test)
