"""One method on one task, in a process of its own. It prints its figures as JSON."""

import json
import resource
import subprocess
import sys
from typing import Any

import click
import numpy as np

COMMANDS = {
    "gaggle": ["chimera", "gaggle", "--from", "scratch"],
    "random": ["experiments.variants", "random", "gaggle"],
    "no-inheritance": ["experiments.variants", "no-inheritance", "gaggle"],
    "no-probe": ["experiments.variants", "no-probe", "gaggle"],
    "no-growth": ["experiments.variants", "no-growth", "gaggle"],
    "paper": ["chimera", "gaggle", "--recipe", "paper"],
}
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
    options = ["--data", data, "--time-limit", f"{seconds}s", "--seed", str(seed), "--json"]
    if augment == "none":
        options += ["--augment", "none"]
    command = [sys.executable, "-m", *COMMANDS[method], *options]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result | {"peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20}


@click.command()
@click.argument("data")
@click.argument("method", type=click.Choice([*FIXED_MEMBERS, *COMMANDS]))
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
