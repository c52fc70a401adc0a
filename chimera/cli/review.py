"""The commands that help to decide: what to fix, where to cut, what to trust and what to ship."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from chimera.cli import options
from chimera.errors import InputError

_STORED = "MODEL is a name, which means its champion, or a URI such as models:/NAME/2."
_RATE = click.FloatRange(0, 1, min_open=True, max_open=True)


def _show(outcome: Any, as_json: bool, print_it: Callable[[Any], None]) -> None:
    click.echo(json.dumps(outcome, default=vars)) if as_json else print_it(outcome)


@click.command(cls=options.Command, epilog=_STORED)
@click.argument("model")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="audit.csv",
    show_default=True,
)
@options.moved_data
@options.as_json
def audit(model: str, output: Path, as_json: bool, **values: Any) -> None:
    """List every image, with the doubt about its label."""
    from chimera.commands.audit import audit
    from chimera.reports.decisions import print_audit

    _show(audit(model, output, options.given(values)), as_json, print_audit)


@click.command(cls=options.Command, epilog=_STORED)
@click.argument("model")
@click.option("--class", "label", required=True, metavar="NAME", help="The class or label to find.")
@click.option("--sensitivity", type=_RATE, help="The share of its images to find.")
@click.option("--specificity", type=_RATE, help="The share of the other images to pass over.")
@click.option("--precision", type=_RATE, help="The share of the findings that are right.")
@click.option(
    "--confidence",
    type=_RATE,
    default=0.8,
    show_default=True,
    help="The chance that new images reach the rate.",
)
@click.option("--promote/--no-promote", default=False, help="Make the new version the champion.")
@options.as_json
def threshold(
    model: str, label: str, confidence: float, promote: bool, as_json: bool, **rates: float | None
) -> None:
    """Register a version that reaches a rate for one class."""
    if len(asked := options.given(rates)) != 1 or not 0 < sum(asked.values()) < 1:
        raise InputError("Give one of --sensitivity, --specificity and --precision, such as 0.95.")
    if not 0 < confidence < 1:  # click's range lets NaN through
        raise InputError("Give --confidence between 0 and 1, such as 0.8.")
    from chimera.commands.threshold import threshold
    from chimera.reports.decisions import print_operating_point

    point = threshold(model, label, *asked.popitem(), confidence, promote)
    _show(point, as_json, print_operating_point)


@click.command(cls=options.Command, epilog=options.MODEL)
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), default="maps", show_default=True
)
@options.combine(options.reading, options.device, options.as_json)
def explain(
    model: str, inputs: tuple[Path, ...], output: Path, as_json: bool, **values: Any
) -> None:
    """Map where the evidence for each prediction lies."""
    from chimera.commands.explain import explain
    from chimera.config import load_settings

    maps = explain(model, inputs, output, load_settings(options.given(values)))
    if as_json:
        click.echo(json.dumps({"maps": list(maps)}))
    for written in maps:
        where = f" (slice {written['slice']}, from 0)" if "slice" in written else ""
        click.echo(f"{written['overlay']}: {written['prediction']}{where}, for {written['input']}")


@click.command("list", cls=options.Command)
@options.as_json
def names(as_json: bool) -> None:
    """Show each name's champion and unfinished jobs."""
    from chimera.commands.names import list_names
    from chimera.reports.decisions import print_names

    _show({"models": list_names()}, as_json, print_names)


@click.command(cls=options.Command, epilog=_STORED.replace("MODEL", "Each"))
@click.argument("a")
@click.argument("b")
@options.as_json
def compare(a: str, b: str, as_json: bool) -> None:
    """Compare two models on the rows that neither trained on."""
    from chimera.commands.compare import compare
    from chimera.reports.decisions import print_comparison

    _show(compare(a, b), as_json, print_comparison)


def _count(default: int, text: str) -> options.Decorator:
    return click.option(
        "--count", type=click.IntRange(1, 1000), default=default, show_default=True, help=text
    )


@click.command(cls=options.Command, epilog=_STORED)
@click.argument("model")
@click.option(
    "--unlabelled",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Images to choose from for labelling; repeats.",
)
@_count(50, "The most images of each kind, labelled and unlabelled.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="review.html",
    show_default=True,
)
@options.combine(options.moved_data, options.reading, options.device)
def review(
    model: str,
    unlabelled: tuple[Path, ...],
    count: int,
    output: Path,
    data: str | None,
    **values: Any,
) -> None:
    """Write a page on which to fix labels, and to add more."""
    from chimera.commands.review import write_review
    from chimera.config import load_settings

    settings, moved = load_settings(options.given(values)), options.given({"data": data})
    write_review(model, unlabelled, count, output, settings, moved)
    click.echo(output)


@click.command(
    cls=options.Command,
    epilog=f"{_STORED} With one PATH and no MODEL, it picks a varied first batch.",
)
@click.argument("arguments", metavar="[MODEL] PATH...", nargs=-1, required=True)
@_count(25, "How many images to choose.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="The CSV file.")
@options.combine(options.moved_data, options.reading, options.device)
@click.pass_context
def suggest(
    ctx: click.Context,
    arguments: tuple[str, ...],
    count: int,
    output: Path | None,
    data: str | None,
    **values: Any,
) -> None:
    """List the unlabelled images that are most worth labelling, as CSV."""
    model, names = (arguments[0], arguments[1:]) if arguments[1:] else (None, arguments)
    paths: list[Any] = [click.Path(exists=True, path_type=Path)(name, ctx=ctx) for name in names]
    from chimera.commands.suggest import suggest
    from chimera.config import load_settings
    from chimera.reports.spreadsheet import save_csv, write_csv

    settings, moved = load_settings(options.given(values)), options.given({"data": data})
    table = suggest(model, paths, count, settings, moved)
    save_csv([table], output) if output else write_csv([table], sys.stdout)


COMMANDS = (review, suggest, audit, threshold, explain, names, compare)
