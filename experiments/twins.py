"""Measure how many twins each data set has, and how long they take to find. Prints CSV rows."""

import csv
import sys
import time
from pathlib import Path

import click
import numpy as np

from chimera.data.load import read
from experiments.rows import commit

_COLUMNS = ("Data", "Images", "Grouped (%)", "Largest group", "Seconds", "Machine", "Commit")


def measure(data: str) -> tuple[str, ...]:
    source, start = read(data), time.monotonic()
    groups = np.arange(len(source.images)) if source.twins is None else source.twins
    seconds, sizes = time.monotonic() - start, np.bincount(groups)
    share = 100 * np.mean(sizes[groups] > 1)
    return Path(data).stem, f"{len(groups):,}", f"{share:.1f}", str(sizes.max()), f"{seconds:.1f}"


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True)
@click.option("--machine", default="A", help="Its name in the benchmarks' page.")
def main(paths: tuple[str, ...], machine: str) -> None:
    writer, version = csv.writer(sys.stdout, lineterminator="\n"), commit()
    writer.writerow(_COLUMNS)
    for path in paths:
        writer.writerow((*measure(path), machine, version))


if __name__ == "__main__":
    main()
