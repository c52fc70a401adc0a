"""What the training commands share: check the input, and open the workers and a run."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from chimera.config import Settings
from chimera.data.load import Source
from chimera.errors import InputError, Interrupted
from chimera.job.defaults import announce, fitted_to, with_defaults
from chimera.job.parameters import refuse_idle
from chimera.job.recipes.by_task import suited_to
from chimera.job.recipes.workflow import Workflow
from chimera.job.signals import Signals
from chimera.job.starts import resolve_starts, with_larger
from chimera.job.steps import Job
from chimera.job.teaching import Teaching
from chimera.job.uploads import check_uploads
from chimera.paper.voting import check_vote
from chimera.reports.summary import Result
from chimera.results.earlier import jobs_behind, jobs_to_follow
from chimera.results.published import Published
from chimera.store.cleanup import clear_up
from chimera.store.failures import store_errors
from chimera.store.ground_truth import GroundTruth
from chimera.store.jobs import JobRecord, StoredJob, job_run, read_job, reopened, resume_command
from chimera.store.store import open_store
from chimera.training.options import Training
from chimera.workers.engines import Resources, open_executor


def run_job(
    workflow: Workflow,
    source: Source,
    settings: Settings,
    started: float,
    earlier: StoredJob | None = None,
    series: str | None = None,
    typed: Collection[str] = (),
) -> Result:
    """Start a job, or go on with an `earlier` one. `started` is on the monotonic clock.

    `typed` are the settings that the command line gave.
    """
    if (settings.teacher or settings.unlabelled) and not workflow.taught:
        raise InputError("Only `chimera distil` takes a teacher or unlabelled images.")
    workflow = suited_to(source, workflow, settings)
    teacher = Published.named(settings.teacher) if settings.teacher else None
    before = earlier or (teacher and read_job(teacher.job.client, teacher.job.run_id))
    follows = jobs_behind(before) if before else jobs_to_follow(settings)
    if not earlier:
        check_uploads(settings, workflow.searches)
    starts = resolve_starts(source, settings, workflow.searches, follows, is_new=not before)
    started += starts.download_seconds
    data, truth, signals = starts.data, GroundTruth.of(starts.data), Signals()
    if earlier and earlier.record.digest != truth.digest:
        raise InputError(
            f"The images or labels in {settings.data} have changed since the job began, so it "
            "cannot go on. Restore them, give their new place with --data, or start a new job."
        )
    # The stored soft targets of a job of format 2 may hold unlabelled images of held-out subjects.
    subjects = None if earlier and earlier.record.format < 3 else starts.source
    teaching = Teaching.of(teacher, data, settings, subjects) if teacher else None
    chooses_starts = settings.start is None and starts.probes and not data.task.finds_anomalies
    settings = workflow.resolve(data.task, fitted_to(starts.settings, data), starts.checkpoints)
    refuse_idle(typed, settings.stored(), workflow.command, source.listing)
    check_vote(data.task, settings.vote)
    truth.deciding(settings.select_on)  # refuses a choice that the split does not allow
    with (
        open_executor(settings.part(Resources)) as executor,
        signals.caught(),
        ExitStack() as stack,
    ):
        executor.load(data, settings.part(Training), starts.backbones)
        measure = cache(lambda: replace(executor.measure_speed(), workers=executor.size))
        limit = settings.limit_seconds if settings.recipe == "fast" and not earlier else None
        if limit and workflow.counts:
            settings = with_defaults(settings, workflow.counts(limit, measure()))
        if limit and chooses_starts:
            starts = with_larger(starts, measure(), limit)
            started += starts.download_seconds
            settings = settings.model_copy(update={"start": ("scratch", *starts.origins)})
            executor.add_backbones(starts.backbones)
        announce(data, settings, bool(starts.follows) and not teacher)
        about = truth.digest, starts.origins, series, starts.follows
        record = JobRecord(settings.stored(), str(Path.cwd()), *about)
        client, name = open_store(), str(settings.name)
        go_on = f"Then run: {resume_command(record)}"
        stack.enter_context(store_errors(go_on if series else "Then run the command again."))
        run = stack.enter_context(
            reopened(earlier)
            if earlier
            else job_run(client, workflow.command, name, settings.experiment, record)
        )
        stack.enter_context(store_errors(go_on))  # now there is a run to resume
        if earlier:
            clear_up(run, name)
        job = Job(workflow, run, starts, settings, truth, executor, measure, signals, teaching)
        result = job.finish(started)
    if signals.received:  # too late to stop this job, but a script or further repeats must stop
        hint = f" For the other repeats, run: {resume_command(record)}" * bool(series)
        raise Interrupted(f"Interrupted, but the job had finished.{hint}", signals.received, result)
    return result
