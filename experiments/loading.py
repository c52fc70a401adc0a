"""Measure how loading and `predict` scale with the number of files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import cv2
import numpy as np
import psutil

_PER_FOLDER = 1000


def write_images(root: Path, count: int) -> None:
    """PNG files of 32 x 32 x 3 in ten classes. Most are hard links, read like any file."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = root / f"{number // _PER_FOLDER % 10}/{number // _PER_FOLDER}/{number}.png"
        if number % _PER_FOLDER == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
        if number < _PER_FOLDER:
            cv2.imwrite(str(path), rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        else:
            path.hardlink_to(root / f"0/0/{number % _PER_FOLDER}.png")


def measure(folder: str, *arguments: object) -> str:
    """A command's wall time, and the peak of its memory that no file backs."""
    environment = os.environ | {
        "CHIMERA_CACHE": f"{folder}/cache",
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
    }
    command = [sys.executable, "-m", "chimera", *map(str, arguments)]
    start = time.monotonic()
    peak = 0
    with psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.05)
    if process.returncode:
        raise click.ClickException(f"{command} failed")
    return f"{time.monotonic() - start:.1f} s, {peak / 2**20:.0f} MB"


@click.command(help=__doc__)
@click.argument("counts", nargs=-1, type=int)
def main(counts: tuple[int, ...]) -> None:
    for count in counts or (60_000, 600_000):
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder, "images"), count)
            for load in ("first load", "second load"):
                print(
                    f"{count} {load}: {measure(folder, 'inspect', '--data', 'images')}", flush=True
                )
            measure(folder, "baseline", "--max-epochs", 1)
            print(f"{count} predict: {measure(folder, 'predict', 'digits', 'images')}", flush=True)


if __name__ == "__main__":
    main()
