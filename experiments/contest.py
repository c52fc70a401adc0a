"""One method on one task, in a process of its own. It prints its figures as JSON."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

from experiments.tasks import TASKS, BenchmarkTask, stated_task

# The product as users run it: an entry point, and its parameters.
PRODUCT: dict[str, tuple[str, dict[str, str]]] = {
    "gaggle": ("gaggle", {"from": "scratch"}),
    "paper": ("gaggle", {"recipe": "paper"}),
    "default": ("gaggle", {}),
    "from-resnet18": ("gaggle", {"from": "resnet18"}),
    "baseline-resnet18": ("baseline", {"model": "resnet18", "pretrained": "true"}),
}
# `gaggle` with one switch of `chimera/core/tuning.py` off.
ABLATIONS = {
    "no-bees": "bees",
    "no-incumbent": "incumbent",
    "no-growth": "growth",
    "no-probe": "probe",
}
RIVALS = ("fixed", "fixed-ensemble", "fine-tuning")
METHODS = (*RIVALS, *PRODUCT, *ABLATIONS)


def _rival(
    data: str, method: str, task: BenchmarkTask, seconds: float, seed: int
) -> dict[str, Any]:
    import torch

    from chimera.data.dataset import SPLITS
    from chimera.data.load import read
    from chimera.data.options import Splitting
    from chimera.data.prepare import prepare
    from chimera.metrics.scores import metrics
    from chimera.training.device import choose_device
    from experiments.fixed_network import best_widths, train_and_predict

    source = read(data)
    dataset, device = prepare(source, Splitting(stated_task(data))), choose_device()
    if method == "fine-tuning":
        from experiments.fine_tuning import fine_tune_and_predict

        torch.manual_seed(seed)
        rows = dataset.rows["train"]
        if SPLITS.index("val") not in np.asarray(source.listing.splits):
            rows = np.concatenate([rows, dataset.rows["val"]])
        predictions = fine_tune_and_predict(dataset, rows, seconds, task.side, task.batch, device)
    else:
        members = 3 if method == "fixed-ensemble" else 1
        share, flips = seconds / members, task.augment == "photo"
        widths = best_widths(share, device)
        seeds = range(100 * seed, 100 * seed + members)
        predictions = np.mean(
            [train_and_predict(dataset, share, flips, own, device, widths) for own in seeds], axis=0
        )
    found = metrics(dataset.task, predictions, dataset.targets_of("test"), 0.1)
    return {"metrics": {f"test_{name}": value for name, value in found.items()}}


def _product(
    data: str, method: str, task: BenchmarkTask, seconds: float, seed: int
) -> dict[str, Any]:
    entry, options = PRODUCT.get(method, PRODUCT["gaggle"])
    options = options | {
        "data": data,
        "time_limit": f"{seconds}s",
        "seed": str(seed),
        "json": "true",
    }
    options |= {"augment": "none"} if task.augment == "none" else {}
    options |= {"task": kind} if (kind := stated_task(data)) else {}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder:
        if method in ABLATIONS:
            options["config"] = str(config := Path(folder, "ablation.toml"))
            config.write_text(f"tuning.{ABLATIONS[method]} = false")
        command = [sys.executable, "-m", "mlflow", "run", ".", "-e", entry]
        command += [part for key, value in options.items() for part in ("-P", f"{key}={value}")]
        printed = subprocess.check_output(command, env=os.environ | {"PATH": path})
    return json.loads(printed) | {
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
    }


@click.command(help=__doc__)
@click.argument("data")
@click.argument("method", type=click.Choice(METHODS))
@click.argument("task", type=click.Choice(list(TASKS)))
@click.argument("seconds", type=float)
@click.argument("seed", type=int)
def main(data: str, method: str, task: str, seconds: float, seed: int) -> None:
    run = _rival if method in RIVALS else _product
    print(json.dumps(run(data, method, TASKS[task], seconds, seed)))


if __name__ == "__main__":
    main()
