"""`report`: one HTML page about a result, which by default is the champion."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from chimera.commands.regions import report_page
from chimera.config import load_settings
from chimera.errors import InputError
from chimera.job.parameters import applicable
from chimera.outputs import whole
from chimera.reports.page import render
from chimera.results.figures import report_contents
from chimera.results.findings import findings
from chimera.results.operating import usual_cuts
from chimera.results.pictures import read_galleries
from chimera.results.published import Published, warnings_on
from chimera.results.repeats import read_repeats
from chimera.store import registry
from chimera.store.jobs import read_job
from chimera.store.store import open_store

log = logging.getLogger(__name__)
_CURVES = ("epoch_train_loss", "epoch_val_loss", "range_test_rate", "range_test_loss")
_MOST_CURVES = 10


def write_report(name: str, run_id: str | None, output: Path, options: dict[str, Any]) -> None:
    """Write a result's HTML page. `options["data"]` says where the data is now."""
    name = str(load_settings({"name": name}).name)
    client = open_store(create=False)
    results = [v for v in registry.versions(client, name) if run_id in (None, v.run_id)]
    if not results:
        raise InputError(
            f"No job named {name}{f' with the run id {run_id}' * bool(run_id)} has a result. "
            "Train one, or finish an interrupted one with `chimera resume`."
        )
    champion = None if run_id else registry.champion(client, name)
    published = Published.of_version(client, champion or results[-1])
    page = (report_page if published.truth.task.segments else _page)(published, options)
    with whole(output) as draft:
        draft.write_text(page, encoding="utf-8")


def _page(published: Published, options: dict[str, Any]) -> str:
    contents = report_contents(published)
    curves = {
        member.key: {
            key: replace(published.job, run_id=member.run_id).curve(key) for key in _CURVES
        }
        for member in published.members.candidates[:_MOST_CURVES]
    }
    job = read_job(published.run.client, published.job.run_id)
    galleries, on_the_data = read_galleries(published, options)
    for note in on_the_data:
        log.warning(note)
    warnings = warnings_on(published.members, published.truth, published.settings)
    evidence = findings(published, contents.result, len(contents.targets))
    if contents.result.short_of_time or not evidence.learnt:  # its doubts would be mere errors
        galleries.pop("labels", None)
    contents = replace(
        contents,
        result=replace(contents.result, repeats=read_repeats(published.run)),
        settings=applicable(contents.settings, job.tags["command"]),
        curves=curves,
        galleries=galleries,
        warnings=[*warnings, *on_the_data],
        cuts=usual_cuts(published) if evidence.learnt else [],
        findings=evidence,
    )
    return render(contents)
