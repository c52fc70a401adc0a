"""Run a training command: once, or for `--repeats` on further seeds and splits."""

import time
import uuid
from collections.abc import Collection
from dataclasses import replace

from chimera.config import Settings
from chimera.data.load import Source
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.job.naming import named
from chimera.job.recipes.boost import BASELINE, BOOST
from chimera.job.recipes.by_task import suited_to
from chimera.job.recipes.distil import DISTIL
from chimera.job.recipes.gaggle import GAGGLE, SEARCH
from chimera.job.run import run_job
from chimera.reports.summary import Result
from chimera.results.published import Published
from chimera.results.repeats import log_repeats, summarise
from chimera.store.jobs import StoredJob, mark_finished, training_jobs
from chimera.store.runs import Run
from chimera.store.store import open_store

WORKFLOWS = {workflow.command: workflow for workflow in (BASELINE, BOOST, SEARCH, GAGGLE, DISTIL)}


def run_command(
    command: str,
    source: Source,
    settings: Settings,
    started: float,
    earlier: StoredJob | None = None,
    typed: Collection[str] = (),
) -> Result:
    """The result is the first repeat, or the `final` job. The others get names of their own.

    `typed` are the settings that the command line gave.
    """
    settings = named(settings, source)
    workflow, name = WORKFLOWS[command], str(settings.name)
    suited_to(source, workflow, settings)  # before any repeat's split is drawn
    if earlier:
        series = earlier.record.series if settings.repeat == 1 else None
    else:
        several = (settings.repeats > 1 or settings.final) and not settings.repeat
        series = f"{name}/{uuid.uuid4().hex}" if several else None
    if not series:
        return run_job(workflow, source, settings, started, earlier, typed=typed)
    jobs = [_repeat(settings, name, number + 1) for number in range(settings.repeats)]
    for job in jobs:  # a split that cannot be drawn is refused before any training
        prepare(source, job.part(Splitting))
    stored = training_jobs(earlier.run.client) if earlier else []
    begun = {job.record.settings["repeat"]: job for job in stored if job.record.series == series}

    def finish(job: Settings) -> Result:
        nonlocal started
        if (earlier_job := begun.get(job.repeat)) and earlier_job.finished:
            return Published.of(earlier_job).as_it_stands()
        finished = run_job(workflow, source, job, started, earlier_job, series, typed)
        started = time.monotonic()
        return finished

    results, client = list(map(finish, jobs)), open_store()
    result, repeats = results[0], summarise(client, results)
    if settings.final:  # it has no score of its own, so the first repeat's decides the alias
        changes = {"repeat": None, "repeats": 1, "test_share": 0.0, "promote": result.promoted}
        result = finish(jobs[0].model_copy(update=changes))
        result = replace(result, reason=f"as for the first repeat, {results[0].reason}")
        log_repeats(Run.of(client, result.run_id), repeats)
    log_repeats(first := Run.of(client, results[0].run_id), repeats)
    mark_finished(first)
    return replace(result, metrics=result.metrics | repeats.figures, repeats=repeats)


def _repeat(settings: Settings, name: str, number: int) -> Settings:
    name = f"{name[:88]}-repeat{number}" if number > 1 else name
    changes = {"repeat": number, "seed": settings.seed + number - 1, "name": name}
    return settings.model_copy(update=changes)
