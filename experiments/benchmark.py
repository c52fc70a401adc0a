"""Give each method the same wall time on each task, and write a table and a plot."""

import itertools
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from experiments import standings
from experiments.contest import METHODS
from experiments.generated import GENERATED
from experiments.held_out import HELD_OUT
from experiments.rows import CONTEST, add_row, commit, read_contests
from experiments.tasks import TASKS, data_for


@dataclass(frozen=True)
class Scale:
    tasks: tuple[str, ...]
    methods: tuple[str, ...]
    seeds: tuple[int, ...] = (0, 1, 2)
    seconds: float | None = None  # in place of each task's own


SCALES = {
    "cpu": Scale(
        ("cifar10", "cifar10-augmented", "fashion-mnist", *GENERATED),
        ("fixed", "gaggle", "no-bees", "fixed-ensemble", "paper"),
    ),
    "held-out": Scale(tuple(HELD_OUT), ("fixed", "gaggle"), (0, 1, 2, 3, 4)),
    "pretrained": Scale(
        ("cifar10-few", "cifar10-augmented", "breastmnist"),
        ("fine-tuning", "from-resnet18", "baseline-resnet18", "default"),
    ),
    # Two contests, which with their loading end within ten minutes.
    "gpu": Scale(("cifar10-augmented",), ("gaggle", "fixed"), (0,), 270),
}


def run_contest(contest: dict, data: str, output: Path) -> dict:
    """Its row. The error is the error rate, or the MAE over the test targets' spread."""
    arguments = (data, *(contest[key] for key in ("method", "task", "seconds", "seed")))
    row = contest | {"commit": commit()}
    with gpu_samples() as samples:
        printed = subprocess.check_output(
            [sys.executable, "-m", "experiments.contest", *map(str, arguments)],
            env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{output / 'mlflow.db'}"},
        )
    if samples:
        click.echo(f"The GPU was busy for {statistics.mean(samples):.0f}% of that.", err=True)
    result = json.loads(printed)
    metrics = result["metrics"]
    if "test_accuracy" in metrics:
        row |= {"error": 1 - metrics["test_accuracy"], "auc": metrics["test_auc"]}
    else:
        row["error"] = metrics["test_mae"] / float(np.load(data)["y_test"].std())
    return result | row | {"used_seconds": result.get("seconds")}


@contextmanager
def gpu_samples() -> Iterator[list[float]]:
    """Gives a list that, on leaving, holds the first GPU's utilisation for each second."""
    samples: list[float] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "--loop=1"]
    watcher = subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True)
    try:
        yield samples
    finally:
        watcher.terminate()
        samples += [float(line) for line in watcher.communicate()[0].splitlines() if line.isdigit()]


@click.command(help=__doc__)
@click.option("--scale", type=click.Choice(list(SCALES)), default="cpu")
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(TASKS)))
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS))
@click.option("--seed", "seeds", multiple=True, type=int, help="Default: 0, 1, 2; on a GPU, 0.")
@click.option("--seconds", type=float, help="One time limit for every task.")
@click.option("--cifar10", default="cifar10", help="A local copy, instead of the download.")
@click.option("--fashion-mnist", default="fashion-mnist", help="Likewise.")
@click.option("--breastmnist", default="breastmnist.npz", help="MedMNIST's file.")
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--rows", type=click.Path(path_type=Path), help="Default: OUTPUT/contests.csv.")
@click.option("--resume", is_flag=True, help="Add to the rows, and skip contests that they have.")
@click.option("--output", type=click.Path(path_type=Path), default="results/benchmark")
def main(
    scale: str,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seeds: tuple[int, ...],
    seconds: float | None,
    cifar10: str,
    fashion_mnist: str,
    breastmnist: str,
    machine: str,
    rows: Path | None,
    resume: bool,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    record, chosen = rows or output / "contests.csv", SCALES[scale]
    finished = read_contests(record)[list(CONTEST)].to_dict("records")
    if finished and not resume:  # figures from other code do not compare
        raise click.UsageError(f"{record} holds results. Give --resume, or another --output.")
    copies = {"cifar10": cifar10, "fashion-mnist": fashion_mnist, "breastmnist": breastmnist}
    for seed, task, method in itertools.product(
        seeds or chosen.seeds, tasks or chosen.tasks, methods or chosen.methods
    ):
        limit = float(seconds or chosen.seconds or TASKS[task].seconds)
        contest = {
            "task": task,
            "method": method,
            "seconds": limit,
            "seed": seed,
            "machine": machine,
        }
        if contest not in finished:
            click.echo(contest, err=True)
            data = data_for(task, copies, output.resolve())
            add_row(record, run_contest(contest, data, output.resolve()))
    found = read_contests(record)
    text = f"{standings.table(found)}\n{standings.summary(found)}"
    (output / "table.md").write_text(text)
    standings.plot(found, output / "plot.png")
    click.echo(text)


if __name__ == "__main__":
    main()
