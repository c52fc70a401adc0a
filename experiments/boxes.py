"""Count platelets from boxes and from counts alone, and outline one very large image.

It prints CSV rows.
"""

import csv
import io
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from PIL import Image

from experiments.jobs import fresh_job, with_peak_memory
from experiments.rows import commit

_SIDE = 8192


def on_a_large_image(folder: Path, model: str, photo: Path) -> tuple[float, float]:
    """The seconds and the peak GB to predict copies of a photograph, side by side."""
    pixels, start = np.array(Image.open(photo)), time.monotonic()
    copies = np.tile(pixels, (*(_SIDE // side + 1 for side in pixels.shape[:2]), 1))
    Image.fromarray(copies[:_SIDE, :_SIDE]).save(large := folder / "large.jpg")
    printed, peak = with_peak_memory(folder, ["predict", model, large, "--masks", folder / "masks"])
    assert Image.open(pd.read_csv(io.BytesIO(printed))["mask"][0]).size == (_SIDE, _SIDE)
    return time.monotonic() - start, peak


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--seconds", default=180, show_default=True, help="Each job's time limit.")
@click.option("--machine", default="A", help="Its name in the benchmarks' page.")
@click.option(
    "--output", type=click.Path(resolve_path=True, path_type=Path), help="Keep the store here."
)
def main(folder: Path, seconds: int, machine: str, output: Path | None) -> None:
    data, options = folder / "masks" / "blood_boxes", ["--time-limit", seconds]
    with tempfile.TemporaryDirectory() as scratch:
        boxes = fresh_job(kept := output or Path(scratch, "boxes"), ["--data", data, *options])
        large = on_a_large_image(kept, boxes["model_uri"], min(data.glob("test/JPEGImages/*")))
        options += ["--data", folder / "detail" / "platelets", "--task", "regression"]
        alone = fresh_job(Path(scratch, "counts"), options)["metrics"]["test_mae"]
    error = boxes["comparison"]["entries"]["result"]["labels"]["Platelets"]["count_error"]
    rows = [
        (
            "The error in platelets from boxes, over that from counts",
            f"{error:.2f} over {alone:.2f}: {error / alone:.2f}",
            0.8,
        ),
        ("The peak memory of that job", f"{boxes['peak_gb']:.1f} GB", "4 GB"),
        (
            "To predict one image of 8,192 x 8,192",
            "{1:.1f} GB and {0:.0f} s".format(*large),
            "4 GB",
        ),
    ]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("Figure", "Measured", "Target", "Machine", "Commit"))
    writer.writerows((*row, machine, commit()) for row in rows)


if __name__ == "__main__":
    main()
