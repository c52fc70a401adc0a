"""One method on one task, in a process of its own. It prints its figures as JSON."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from experiments.variants import VARIANTS

RECIPES = {"gaggle": "fast", "paper": "paper"}
SEARCHES = (*RECIPES, *VARIANTS)
FIXED_MEMBERS = {"fixed": 1, "fixed-ensemble": 3}


def _fixed(data: str, members: int, seconds: float, augment: str, seed: int) -> dict[str, Any]:
    from chimera.data.load import prepare, read
    from chimera.training.device import choose_device
    from experiments.fixed_network import best_widths, train_and_predict

    dataset, device, share = prepare(read(data)), choose_device(), seconds / members
    widths = best_widths(share, device)
    predictions = np.mean(
        [
            train_and_predict(dataset, share, augment == "photo", 100 * seed + n, device, widths)
            for n in range(members)
        ],
        axis=0,
    )
    truth = dataset.targets_of("test")
    if dataset.task.classifies:
        return {"metrics": {"test_accuracy": float(np.mean(predictions.argmax(1) == truth))}}
    return {"metrics": {"test_mae": float(np.abs(predictions - truth).mean())}}


def _search(data: str, method: str, seconds: float, augment: str, seed: int) -> dict[str, Any]:
    options = {"data": data, "from": "scratch", "time_limit": f"{seconds}s", "seed": seed}
    options |= {"json": "true"} | ({"augment": "none"} if augment == "none" else {})
    if method in RECIPES:  # as users run it
        command = ["mlflow", "run", ".", "-e", "gaggle", "-P", f"recipe={RECIPES[method]}"]
        command += [part for key, value in options.items() for part in ("-P", f"{key}={value}")]
    else:
        command = ["experiments.variants", method, "gaggle"]
        command += [part for key, value in options.items() for part in (f"--{key}", str(value))]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    start = time.monotonic()
    printed = subprocess.check_output(
        [sys.executable, "-m", *command], env=os.environ | {"PATH": path}
    )
    return json.loads(printed) | {
        "wall_seconds": time.monotonic() - start,
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
    }


@click.command()
@click.argument("data")
@click.argument("method", type=click.Choice([*FIXED_MEMBERS, *SEARCHES]))
@click.argument("seconds", type=float)
@click.argument("augment", type=click.Choice(["none", "photo", "unknown"]))
@click.argument("seed", type=int)
def main(data: str, method: str, seconds: float, augment: str, seed: int) -> None:
    """Searches choose their augmentation unless AUGMENT is none; the rival flips only photos."""
    if method in FIXED_MEMBERS:
        print(json.dumps(_fixed(data, FIXED_MEMBERS[method], seconds, augment, seed)))
    else:
        print(json.dumps(_search(data, method, seconds, augment, seed)))


if __name__ == "__main__":
    main()
