"""`report`: one HTML page about a job."""

from dataclasses import replace
from pathlib import Path

from chimera.config import load_settings
from chimera.errors import InputError
from chimera.jobs.figures import report_contents
from chimera.jobs.result import Published
from chimera.jobs.uncertain import read_uncertain
from chimera.outputs import whole
from chimera.tracking import registry
from chimera.tracking.jobs import training_jobs
from chimera.tracking.store import open_store

_CURVES = ("epoch_train_loss", "epoch_val_loss", "range_test_rate", "range_test_loss")
_MOST_CURVES = 10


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
    page = render(
        replace(report_contents(published), curves=curves, uncertain=read_uncertain(job.run))
    )
    with whole(output) as draft:
        draft.write_text(page, encoding="utf-8")
