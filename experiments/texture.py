"""Run the default job on large images whose classes differ only in fine texture."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import cv2
import numpy as np

from chimera.runtime.images import Array

SIDE, GROUPS = 1024, 12
COUNTS = {"even": 39, "rising": 7, "falling": 4}  # in each group
_NEIGHBOUR = {"even": (0, 0), "rising": (1, -1), "falling": (1, 1)}


def texture(label: str, group: int, rng: np.random.Generator) -> Array:
    """Blotches and noise. In the rare classes, the finest noise leans along one diagonal.

    Groups differ in colour, contrast and the strength of their noise.
    """
    own = np.random.default_rng(group)
    blotches = cv2.resize(rng.standard_normal((16, 16, 3), np.float32), (SIDE, SIDE))
    noise = rng.standard_normal((SIDE, SIDE), np.float32)
    if label != "even":
        noise = (noise + 0.2 * np.roll(noise, _NEIGHBOUR[label], (0, 1))) / np.hypot(1, 0.2)
    noise -= cv2.GaussianBlur(noise, (0, 0), 1.5)  # nothing of it survives shrinking
    image = own.uniform(90, 160, 3) + own.uniform(15, 30) * blotches
    return (image + own.uniform(10, 20) * noise[..., None]).clip(0, 255).astype(np.uint8)


def write_images(root: Path) -> None:
    rng = np.random.default_rng(0)
    for label, count in COUNTS.items():
        (root / label).mkdir(parents=True)
        for group, number in np.ndindex(GROUPS, count):
            cv2.imwrite(
                str(root / label / f"slide{group}_{number}.png"), texture(label, group, rng)
            )


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("options", nargs=-1)
def main(options: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "texture"))
        job = ["gaggle", "--data", "texture", "--group-by", r"slide\d+", "--json", *options]
        environment = os.environ | {
            "CHIMERA_CACHE": folder,
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }
        printed = subprocess.check_output(
            [sys.executable, "-m", "chimera", *job], cwd=folder, env=environment
        )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(json.dumps(json.loads(printed) | {"peak_gb": peak}))


if __name__ == "__main__":
    main()
