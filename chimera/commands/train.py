"""Run a training command: once, or for `--repeats` on further seeds and splits."""

import statistics
import time
import uuid
from dataclasses import replace

from chimera.config import Settings
from chimera.data.load import Source
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.jobs.defaults import model_name
from chimera.jobs.result import Published
from chimera.jobs.run import run_job
from chimera.recipes.boost import BASELINE, BOOST
from chimera.recipes.gaggle import GAGGLE, SEARCH
from chimera.reports.summary import Repeats, Result
from chimera.tracking.jobs import StoredJob, mark_finished, training_jobs
from chimera.tracking.runs import Run
from chimera.tracking.store import open_store

WORKFLOWS = {workflow.command: workflow for workflow in (BASELINE, BOOST, SEARCH, GAGGLE)}


def run_command(
    command: str,
    source: Source,
    settings: Settings,
    started: float,
    earlier: StoredJob | None = None,
) -> Result:
    """The first repeat is the result. The others get names of their own, so `prune` finds it."""
    workflow, name = WORKFLOWS[command], model_name(settings)
    if earlier:
        series = earlier.record.series if settings.repeat == 1 else None
    else:
        series = None if settings.repeat or settings.repeats == 1 else f"{name}/{uuid.uuid4().hex}"
    if not series:
        return run_job(workflow, source, settings, started, earlier)
    jobs = [_repeat(settings, name, number + 1) for number in range(settings.repeats)]
    for job in jobs:  # a split that cannot be drawn is refused before any training
        prepare(source, job.part(Splitting))
    stored = training_jobs(earlier.run.client) if earlier else []
    begun = {job.record.settings["repeat"]: job for job in stored if job.record.series == series}
    results = []
    for job in jobs:
        if (own := begun.get(job.repeat)) and own.finished:
            results.append(Published.of(own).as_it_stands())
        else:
            results.append(run_job(workflow, source, job, started, own, series))
        started = time.monotonic()
    return _summarised(results)


def _repeat(settings: Settings, name: str, number: int) -> Settings:
    name = f"{name[:88]}-repeat{number}" if number > 1 else name
    changes = {"repeat": number, "seed": settings.seed + number - 1, "name": name}
    return settings.model_copy(update=changes)


def _summarised(results: list[Result]) -> Result:
    first = results[0]
    values = {
        key: [result.metrics[key] for result in results]
        for key in first.metrics
        if all(key in result.metrics for result in results)
        and key.startswith(("val_", "test_"))
        and not key.endswith(("_low", "_high", "_rows"))
    }
    repeats = Repeats(
        [result.run_id for result in results],
        values,
        {key: statistics.mean(found) for key, found in values.items()},
        {key: statistics.stdev(found) for key, found in values.items()},
    )
    figures = {f"{key}_mean": value for key, value in repeats.mean.items()}
    figures |= {f"{key}_std": value for key, value in repeats.std.items()}
    run = Run.of(open_store(), first.run_id)
    run.log(figures, tags={"repeat_runs": repeats.run_ids})
    mark_finished(run)
    return replace(first, metrics=first.metrics | figures, repeats=repeats)
