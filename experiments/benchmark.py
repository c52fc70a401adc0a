"""Give each method the same wall time on each task, and write a table and a plot."""

import itertools
import json
import os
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
from experiments.contest import FIXED_MEMBERS, SEARCHES
from experiments.tasks import GENERATED, generate

# Each task's data, and its augmentation as `contest` understands it.
TASKS = {
    "cifar10": ("cifar10", "none"),
    "cifar10-augmented": ("cifar10", "photo"),
    "fashion-mnist": ("fashion-mnist", "photo"),
} | {name: (name, "unknown") for name in GENERATED}


@dataclass(frozen=True)
class Scale:
    seconds: dict[str, float]  # for each task
    methods: tuple[str, ...]
    seeds: tuple[int, ...]


SCALES = {
    "cpu": Scale(
        {task: 600 if task.startswith("cifar10") else 180 for task in TASKS},
        ("fixed", "gaggle", "random", "fixed-ensemble", "paper"),
        (0, 1, 2),
    ),
    # Two contests of 270 seconds, which with their loading end within ten minutes.
    "gpu": Scale({"cifar10-augmented": 270}, ("gaggle", "fixed"), (0,)),
}


def run_contest(contest: dict, data: str, output: Path) -> dict:
    """One line of the record."""
    line: dict = {"contest": contest}
    if data in GENERATED:
        path = output / f"{data}.npz"
        if not path.exists():
            generate(data, path)
        line["target_spread"], data = float(np.load(path)["y_test"].std()), str(path)
    augment = TASKS[contest["task"]][1]
    arguments = (data, contest["method"], contest["seconds"], augment, contest["seed"])
    with gpu_samples() as samples:
        printed = subprocess.check_output(
            [sys.executable, "-m", "experiments.contest", *map(str, arguments)],
            env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{output / 'mlflow.db'}"},
        )
    if samples:
        line["gpu_busy"] = statistics.mean(samples) / 100
    return line | {"result": json.loads(printed)}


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
@click.option("--method", "methods", multiple=True, type=click.Choice([*FIXED_MEMBERS, *SEARCHES]))
@click.option("--seed", "seeds", multiple=True, type=int, help="Default: 0, 1, 2; on a GPU, 0.")
@click.option("--seconds", type=float, help="One time limit for every task.")
@click.option("--cifar10", default="cifar10", help="A local copy, instead of the download.")
@click.option("--fashion-mnist", default="fashion-mnist", help="Likewise.")
@click.option("--resume", is_flag=True, help="Add to the output folder's results.")
@click.option("--output", type=click.Path(path_type=Path), default="results/benchmark")
def main(
    scale: str,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seeds: tuple[int, ...],
    seconds: float | None,
    cifar10: str,
    fashion_mnist: str,
    resume: bool,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    record, chosen = output / "results.jsonl", SCALES[scale]
    record.touch()
    finished = [json.loads(line)["contest"] for line in record.read_text().splitlines()]
    if finished and not resume:  # figures from other code or another machine do not compare
        raise click.UsageError(f"{output} holds results. Give --resume, or another --output.")
    copies = {"cifar10": cifar10, "fashion-mnist": fashion_mnist}
    for seed, task, method in itertools.product(
        seeds or chosen.seeds, tasks or chosen.seconds, methods or chosen.methods
    ):
        limit = float(seconds or chosen.seconds.get(task, 60))
        contest = {"task": task, "method": method, "seconds": limit, "seed": seed}
        if contest not in finished:
            click.echo(contest, err=True)
            data = TASKS[task][0]
            line = run_contest(contest, copies.get(data, data), output.resolve())
            with record.open("a") as file:
                print(json.dumps(line), file=file)
    rows = standings.read_results(record)
    text = standings.table(rows, list(GENERATED))
    (output / "table.md").write_text(text)
    standings.plot(rows, output / "plot.png")
    click.echo(text)


if __name__ == "__main__":
    main()
