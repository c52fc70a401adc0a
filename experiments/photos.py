"""Measure a short default job on photographs of 4000 x 3000 pixels. Prints CSV rows.

Each is an image of the labelled DATA, enlarged, given a sensor's noise and saved as JPEG.
"""

import csv
import os
import sys
import tempfile
import time
from pathlib import Path

import click
import cv2
import numpy as np
from mlflow import MlflowClient

from chimera.data.load import read
from experiments.jobs import fresh_job, store_in
from experiments.rows import commit

_WIDTH, _HEIGHT, _CLASSES, _NOISE = 4000, 3000, 3, 4
_COLUMNS = (
    *("Photographs", "Reading (s)", "Limit (s)", "Job (s)", "Peak (GB)", "Backbones in the result"),
    *("Test accuracy", "Machine", "Commit"),
)


def write_photos(data: str, folder: Path, count: int) -> None:
    """A folder for each of the data's first classes, with equally many photographs."""
    source, rng = read(data), np.random.default_rng(0)
    noise = rng.normal(0, _NOISE, (_HEIGHT + count, _WIDTH, 3)).round().astype(np.int8)
    labels = np.asarray(source.listing.labels)
    for label in np.unique(labels)[:_CLASSES]:
        (own := folder / f"class {label}").mkdir(parents=True)
        for row in rng.permutation(np.flatnonzero(labels == label))[: count // _CLASSES]:
            photo = cv2.resize(source.images[row, ..., ::-1].copy(), (_WIDTH, _HEIGHT))
            grain = noise[rng.integers(count) :][:_HEIGHT]
            cv2.imwrite(str(own / f"{row}.jpg"), cv2.add(photo, grain, dtype=cv2.CV_8U))


def reading_seconds(photos: Path) -> float:
    """To decode them into an empty cache, and to find their twins."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CHIMERA_CACHE"], start = cache, time.monotonic()
        _ = read(str(photos)).twins
        return time.monotonic() - start


@click.command(help=__doc__)
@click.argument("data")
@click.option("--photos", default=60, show_default=True)
@click.option("--seconds", default=75, show_default=True, help="The job's time limit.")
@click.option("--output", type=click.Path(path_type=Path), default="results/photos")
@click.option("--machine", default="A", help="Its name in the benchmarks' page.")
def main(data: str, photos: int, seconds: int, output: Path, machine: str) -> None:
    if not (folder := output.resolve() / str(photos)).exists():
        write_photos(data, folder, photos)
    reading = reading_seconds(folder)
    with tempfile.TemporaryDirectory() as scratch:
        job = fresh_job(Path(scratch), ["--data", folder, "--time-limit", f"{seconds}s"])
        name, version = job["model_uri"].split("/")[1:]
        tags = MlflowClient(store_in(Path(scratch))).get_model_version(name, version).tags
    figures = reading, seconds, job["seconds"], job["peak_gb"]
    backbones, accuracy = tags.get("backbones", "").count("timm/"), job["metrics"]["test_accuracy"]
    row = photos, *(round(figure, 1) for figure in figures), backbones, f"{accuracy:.2f}"
    csv.writer(sys.stdout, lineterminator="\n").writerows([_COLUMNS, (*row, machine, commit())])


if __name__ == "__main__":
    main()
