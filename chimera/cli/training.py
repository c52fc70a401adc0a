"""Run a training command, and show its result."""

import gc
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chimera.cli.options import given

if TYPE_CHECKING:
    from chimera.reports.summary import Result


def started() -> float:
    return click.get_current_context().obj


def show(result: "Result", as_json: bool) -> None:
    from chimera.reports.scorecard import print_scorecard
    from chimera.reports.tables import print_result, verdict

    if as_json:
        click.echo(json.dumps(result.to_json(time.monotonic() - started())))
    else:
        print_result(result)
        print_scorecard(result)
    click.echo(verdict(result), err=as_json)


def train(command: str, config: Path | None, as_json: bool, **values: Any) -> None:
    from chimera.config import load_settings

    settings = load_settings(given(values), config)
    from chimera.data.load import read

    source = read(settings.data, settings)  # bad data is refused before the slow imports
    gc.disable()  # the imports make millions of objects that stay, and scanning them takes seconds
    from chimera.workflows.boost import BASELINE, BOOST
    from chimera.workflows.gaggle import GAGGLE, SEARCH
    from chimera.workflows.repeats import run_repeats

    gc.freeze()
    gc.enable()
    workflows = {workflow.command: workflow for workflow in (BASELINE, BOOST, SEARCH, GAGGLE)}
    show(run_repeats(workflows[command], source, settings, started()), as_json)
