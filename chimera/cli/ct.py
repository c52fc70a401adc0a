"""The `chimera ct` commands."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import click

from chimera.cli import options
from chimera.cli.training import train

_PHANTOM_SIZES = {"poses": 4, "slices": 12, "window": 48}  # for a search of a few minutes
_existing = click.Path(exists=True, path_type=Path)
_voxel = click.option(
    "--voxel",
    type=click.FloatRange(1e-6, 1e3),
    metavar="MM",
    help="The volumes' voxel size.  [default: from their headers]",
)
_setup = options.combine(
    click.option("--geometry", type=_existing, help="A TOML file that describes the scanner."),
    click.option("--preset", type=click.Choice(["default", "paper"]), default="default"),
    _voxel,
)


@click.group()
def ct() -> None:
    """Measure a CT detector's misalignment from a reconstructed volume."""


ct.command_class = options.Command


@ct.command()
@click.argument("volumes", nargs=-1, type=_existing)
@click.option("--output", required=True, type=click.Path(path_type=Path), help="A new folder.")
@options.combine(_setup, options.simulating, options.device, options.as_json)
def simulate(
    volumes: tuple[Path, ...],
    output: Path,
    geometry: Path | None,
    preset: str,
    voxel: float | None,
    device: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Make a data set from NIfTI, TIFF or DICOM volumes, one for each animal, or from phantoms."""
    from chimera.ct.geometry import load_setup

    setup = load_setup(geometry, preset, options.given(values))
    from chimera.commands.ct import simulate

    table = simulate(volumes, output, *setup, voxel, device or "auto")
    animals = table.groupby("split")["group"].unique().map(list).to_dict()
    summary = {"output": str(output), "volumes": len(table), "animals": animals}
    click.echo(json.dumps(summary) if as_json else output)


@ct.command(epilog=options.MODEL)
@click.argument("model")
@click.argument("volumes", nargs=-1, required=True, type=_existing)
@click.option(
    "--axes",
    metavar="RAS",
    help="Where the columns, rows and slices advance.  [default: from the header]",
)
@options.combine(_voxel, options.as_json)
def estimate(model: str, volumes: tuple[Path, ...], as_json: bool, **values: Any) -> None:
    """Print each reconstructed volume's misalignment in mm, as CSV."""
    from chimera.commands.ct import estimate
    from chimera.ct.geometry import CONVENTION
    from chimera.reports.spreadsheet import write_csv

    table = estimate(model, volumes, **values)
    if as_json:
        click.echo(json.dumps({"volumes": table.to_dict("records"), "convention": CONVENTION}))
    else:
        write_csv([table], sys.stdout)


@ct.command()
@click.option("--volumes", type=_existing, help="A folder of scans.  [default: phantoms]")
@options.combine(_setup, options.training, options.searching, options.boosting)
@click.pass_context
def run(
    ctx: click.Context,
    volumes: Path | None,
    geometry: Path | None,
    preset: str,
    voxel: float | None,
    **values: Any,
) -> None:
    """The whole scenario: simulate into --data, unless that is done, and run `gaggle` on it."""
    from chimera.commands.ct import simulate
    from chimera.config import load_settings
    from chimera.ct.geometry import load_setup
    from chimera.data.readers.files import walk
    from chimera.data.readers.simulated import is_simulated
    from chimera.errors import InputError

    values |= {"data": values["data"] or "results/ct"}
    chosen = {key: value for key, value in values.items() if key not in ("config", "as_json")}
    settings = load_settings(options.given(chosen), values["config"])
    if is_simulated(folder := Path(settings.data)):
        if volumes or geometry:
            raise InputError(f"{folder} is simulated already. Give another --data, or remove it.")
    else:
        scans = [volumes / file for file in walk(volumes, True)] if volumes else []
        if volumes and not scans:
            raise InputError(f"There are no volumes in {volumes}.")
        setup = load_setup(geometry, preset, {} if volumes or geometry else _PHANTOM_SIZES)
        simulate(scans, folder, *setup, voxel, settings.device)
    ctx.obj = time.monotonic()  # the time limit is that of the search
    train("gaggle", **values)
