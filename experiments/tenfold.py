"""Measure a default job's memory and cached maps on ten times a task's images. Prints CSV rows.

DATA has Parquet files with the column `image`. Each copy of an image is rolled by a random offset.
"""

import csv
import sys
import tempfile
from pathlib import Path

import click
import cv2
import numpy as np
import pandas as pd

from experiments.jobs import fresh_job
from experiments.rows import commit

_COPIES = 10
_COLUMNS = ("Task", "Images", "Job (s)", "Peak (GB)", "Maps on disk (GB)", "Machine", "Commit")


def write_copies(data: Path, folder: Path) -> int:
    """Returns how many images there now are."""
    rng, count = np.random.default_rng(0), 0

    def rolled(file: dict[str, bytes]) -> dict[str, bytes]:
        image = cv2.imdecode(np.frombuffer(file["bytes"], np.uint8), cv2.IMREAD_UNCHANGED)
        assert image is not None
        moved = np.roll(image, rng.integers(image.shape[:2]), (0, 1))
        return {"bytes": cv2.imencode(".jpg", moved)[1].tobytes()}

    for file in data.glob("*.parquet"):
        table = pd.concat([pd.read_parquet(file)] * _COPIES, ignore_index=True)
        table.assign(image=table.image.map(rolled)).to_parquet(folder / file.name)
        count += len(table)
    return count


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=180, show_default=True, help="The job's time limit.")
@click.option("--machine", default="A", help="Its name in the benchmarks' page.")
def main(data: Path, seconds: int, machine: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (copies := Path(scratch, data.name)).mkdir()
        count = write_copies(data, copies)
        job = fresh_job(Path(scratch), ["--data", copies, "--time-limit", seconds])
        maps = sum(file.stat().st_size for file in Path(scratch).rglob("map*.safetensors"))
    figures = (round(x, 1) for x in (job["seconds"], job["peak_gb"], maps / 2**30))
    row = data.name, count, *figures, machine, commit()
    csv.writer(sys.stdout, lineterminator="\n").writerows([_COLUMNS, row])


if __name__ == "__main__":
    main()
