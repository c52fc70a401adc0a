"""Run a training command, and show its result."""

import gc
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chimera.cli.options import given
from chimera.errors import Interrupted

if TYPE_CHECKING:
    from chimera.reports.summary import Result


def started() -> float:
    return click.get_current_context().obj


def show(result: "Result", as_json: bool) -> None:
    from chimera.reports.descriptions import short_of_time_note
    from chimera.reports.scorecard import print_scorecard
    from chimera.reports.students import print_students
    from chimera.reports.tables import print_result, verdict

    if result.short_of_time:
        click.echo(f"{short_of_time_note(result.short_of_time)}\n", err=as_json)
    if as_json:
        click.echo(json.dumps(result.to_json(time.monotonic() - started())))
    else:
        print_students(result) if result.teacher else print_result(result)
        print_scorecard(result)
    click.echo(verdict(result), err=as_json)


def show_job(run: Callable[[], "Result"], as_json: bool) -> None:
    """An interrupted job shows its best ensemble so far."""
    from chimera.training.device import keep_freed_memory

    keep_freed_memory()
    try:
        show(run(), as_json)
    except Interrupted as error:
        if error.result:
            show(error.result, as_json)
        click.echo(error, err=True)
        click.get_current_context().exit(error.exit_code)


@contextmanager
def slow_imports() -> Iterator[None]:
    """They make millions of objects that stay, and scanning those takes seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def train(command: str, config: Path | None, as_json: bool, **values: Any) -> None:
    from chimera.config import load_settings

    settings = load_settings(given(values), config)
    from chimera.data.load import read
    from chimera.data.options import Reading

    # Bad data is refused before the slow imports.
    source = read(settings.data, settings.part(Reading))
    with slow_imports():
        from chimera.commands.train import run_command

    typed = given(values)
    show_job(lambda: run_command(command, source, settings, started(), typed=typed), as_json)
