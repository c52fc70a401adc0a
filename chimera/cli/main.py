"""The `chimera` commands."""

import atexit
import gc
import io
import json
import logging
import sys
import time
from pathlib import Path
from typing import Any

import click

from chimera import __version__
from chimera.cli import options, review, store
from chimera.cli.ct import ct
from chimera.cli.failures import explained
from chimera.cli.interrupts import INTERRUPTED, exit_on_interrupt, was_interrupted
from chimera.cli.training import show, show_job, slow_imports, started, train
from chimera.errors import InputError


class _Group(click.Group):
    command_class = options.Command

    def main(self, args: Any = None, *more: Any, **named: Any) -> Any:
        if args is None:  # the process is Chimera's own, and ends a second sooner
            atexit.register(gc.freeze)
        with exit_on_interrupt(owns_process=args is None):
            return super().main(args, *more, **named)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if was_interrupted(error):
                ctx.exit(INTERRUPTED)
            if not (isinstance(error, Exception) and (known := explained(error))):
                raise
            click.echo(f"Error: {known}", err=True)
            ctx.exit(known.exit_code)


@click.group(
    cls=_Group,
    # `mlflow run -P time_limit=5m` arrives as `--time_limit 5m`.
    context_settings={"token_normalize_func": lambda token: token.replace("_", "-")},
)
@click.version_option(__version__)
@click.pass_context
def main(ctx: click.Context) -> None:
    """Evolve convolutional networks for your images, and boost them into an ensemble."""
    ctx.obj = time.monotonic()  # time limits count from here, imports included
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # users' names must print in any locale
    logger = logging.getLogger("chimera")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


for command in (ct, store.init, store.doctor, store.report, store.ui, *review.COMMANDS):
    main.add_command(command)


@main.command()
@options.combine(options.model, options.delta_grid, options.training)
def baseline(**values: Any) -> None:
    """Train one hand-designed network."""
    train("baseline", **values)


@main.command()
@options.combine(options.model, options.training, options.boosting)
def boost(**values: Any) -> None:
    """Boost copies of one network, and prune them."""
    train("boost", **values)


@main.command()
@options.combine(options.training, options.searching)
def search(**values: Any) -> None:
    """Run one search, and keep its best network."""
    train("search", **values)


@main.command()
@options.combine(options.training, options.searching, options.boosting)
def gaggle(**values: Any) -> None:
    """Search, boost and prune: the main job."""
    train("gaggle", **values)


@main.command(epilog=options.MODEL)
@click.argument("model")
@options.distilling
def distil(model: str, config: Path | None, as_json: bool, **values: Any) -> None:
    """Search for one small network that learns from a result."""
    from chimera.config import load_settings

    given = load_settings(options.given(values), config)
    with slow_imports():
        from chimera.commands.distil import distil

    show_job(lambda: distil(model, given, started(), options.given(values)), as_json)


@main.command()
@click.argument("name")
@options.moved_data
@click.option("--unlabelled", multiple=True, metavar="PATH", help="Likewise, for `distil`.")
@options.combine(options.resources, options.as_json)
def resume(name: str, as_json: bool, **values: Any) -> None:
    """Finish the latest interrupted job of this name."""
    from chimera.commands.resume import resume

    show_job(lambda: resume(name, options.given(values), started()), as_json)


@main.command()
@options.combine(options.from_registry, options.pruning)
def prune(name: str, runs: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Build an ensemble from the registry's candidates."""
    from chimera.commands.prune import prune

    show(prune(name, runs, options.given(values)), as_json)


@main.command()
@options.from_registry
def best(name: str, runs: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Score every combination of up to 20 networks.

    With more than 20, it takes the 20 that are best on validation data, and says so.
    """
    from chimera.commands.best import best
    from chimera.reports.tables import print_analysis

    analysis = best(name, runs, options.given(values))
    if as_json:
        click.echo(json.dumps(analysis.to_json(time.monotonic() - started())))
    else:
        print_analysis(analysis)


@main.command()
@options.combine(options.data, options.output)
def inspect(config: Path | None, as_json: bool, **values: Any) -> None:
    """Show what a job would load: the task, classes, shapes and splits."""
    from chimera.config import load_settings
    from chimera.data.load import read
    from chimera.data.options import Reading
    from chimera.reports.inspection import print_description

    settings = load_settings(options.given(values), config)
    source = read(settings.data, settings.part(Reading))
    from chimera.commands.inspect import inspect

    description = inspect(source, settings, options.given(values))
    click.echo(json.dumps(description)) if as_json else print_description(description)


@main.command(epilog=options.MODEL)
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="The CSV file.")
@click.option("--novelty", is_flag=True, help="Add how unlike the known images each one is.")
@click.option("--interval", is_flag=True, help="For numbers, add the ends of a 90% interval.")
@click.option(
    "--masks",
    type=click.Path(file_okay=False, path_type=Path),
    help="For segmentation, write each mask here.",
)
@options.combine(options.reading, options.device)
def predict(
    model: str,
    inputs: tuple[Path, ...],
    output: Path | None,
    novelty: bool,
    interval: bool,
    masks: Path | None,
    **values: Any,
) -> None:
    """Predict images, volumes, folders, tables or arrays, as CSV."""
    with slow_imports():
        from chimera.commands.predict import predict
        from chimera.config import load_settings
        from chimera.reports.spreadsheet import save_csv, write_csv

        settings = load_settings(options.given(values))
        tables = predict(model, inputs, settings, novelty, interval, masks)
    if output is None:
        write_csv(tables, sys.stdout)
    elif not output.parent.is_dir():
        raise InputError(f"There is no folder {output.parent}. Create it first.")
    else:
        save_csv(tables, output)


@main.command(epilog=options.MODEL)
@click.argument("model")
@click.option("--data", required=True, help="Labelled data, in any form that training reads.")
@click.option("--by", metavar="COLUMN", help="Also score each site or device on its own.")
@options.combine(options.reading, options.labels, options.device, options.output)
def evaluate(model: str, by: str | None, config: Path | None, as_json: bool, **values: Any) -> None:
    """Score a model on all the rows of labelled data."""
    from chimera.commands.evaluate import evaluate
    from chimera.config import load_settings
    from chimera.reports.scorecard import print_evaluation

    evaluation = evaluate(model, load_settings(options.given(values), config), by)
    click.echo(json.dumps(vars(evaluation))) if as_json else print_evaluation(evaluation)


@main.command(epilog=options.MODEL)
@click.argument("model")
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "kind",
    type=click.Choice(["mlflow", "onnx"]),
    help="[default: onnx if OUT ends in .onnx, else mlflow]",
)
@click.option("--novelty", is_flag=True, help="In ONNX, add how unlike the known images one is.")
@click.option("--map", is_flag=True, help="In ONNX, add the map of the evidence.")
@slow_imports()  # tracing makes as many objects
def export(model: str, out: Path, kind: str | None, **wanted: bool) -> None:
    """Write a model as an MLflow folder or an ONNX file, with its card."""
    from chimera.commands.export import export

    extras = tuple(name for name in ("novelty", "map") if wanted[name])
    export(model, out, kind or ("onnx" if out.suffix.lower() == ".onnx" else "mlflow"), extras)
    click.echo(out)
