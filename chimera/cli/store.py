"""The commands that look after the MLflow store, or show what is in it."""

from pathlib import Path
from typing import Any

import click

from chimera.cli import options


@click.command()
def init() -> None:
    """Create the store safely, before the first `mlflow run`."""
    from chimera.store.store import open_store, tracking_uri

    open_store()
    click.echo(tracking_uri())


@click.command(cls=options.Command)
@click.option("--fix", is_flag=True, help="Repair a moved folder, and close stale runs.")
@click.option("--free-space", is_flag=True, help="Drop finished jobs' rejected weights.")
@click.pass_context
def doctor(ctx: click.Context, fix: bool, free_space: bool) -> None:
    """Check the store. It exits with 1 if a problem remains."""
    from chimera.commands.doctor import doctor

    findings = doctor(fix, free_space)
    for finding in findings:
        click.echo(f"{finding.kind.capitalize()}: {finding.text}")
    if any(finding.kind == "problem" for finding in findings):
        ctx.exit(1)
    click.echo("The store is sound.")


@click.command(cls=options.Command)
@click.argument("name")
@click.option("--run", help="The run id of a job or a pruning.  [default: the champion's]")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    show_default=True,
)
@options.moved_data
def report(name: str, run: str | None, output: Path, **values: Any) -> None:
    """Write one HTML page about a result, which opens offline."""
    from chimera.commands.report import write_report

    write_report(name, run, output, options.given(values))
    click.echo(output)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def ui(port: int) -> None:
    """Start the MLflow UI on this machine."""
    from chimera.commands.ui import serve_ui

    serve_ui(port)
