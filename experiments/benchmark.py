"""Give each method the same wall time on each task, and write a table and a plot."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import click

from experiments.contest import COMMANDS, FIXED_MEMBERS
from experiments.tasks import GENERATED, generate

# Task: its data, and the augmentation as `contest` understands it.
TASKS = {
    "cifar10": ("cifar10", "none"),
    "cifar10-augmented": ("cifar10", "photo"),
    "fashion-mnist": ("fashion-mnist", "photo"),
} | {name: (name, "unknown") for name in GENERATED}
METHODS = ("fixed", "gaggle", "random", "fixed-ensemble", "paper")


def plan(scale: str) -> list[tuple[str, str, float]]:
    """The task, method and seconds of each contest."""
    if scale == "gpu":  # 540 seconds in all, so that it ends within ten minutes
        return [("cifar10-augmented", "gaggle", 300), ("cifar10-augmented", "fixed", 240)]
    return [(t, m, 600 if t.startswith("cifar10") else 180) for t in TASKS for m in METHODS]


@click.command(help=__doc__)
@click.option("--scale", type=click.Choice(["cpu", "gpu"]), default="cpu")
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(TASKS)))
@click.option("--method", "methods", multiple=True, type=click.Choice([*FIXED_MEMBERS, *COMMANDS]))
@click.option("--seed", "seeds", multiple=True, type=int, help="Default: 0, 1, 2; on a GPU, 0.")
@click.option("--seconds", type=float, help="One time limit for every task.")
@click.option("--cifar10", default="cifar10", help="A local copy, instead of the download.")
@click.option("--fashion-mnist", default="fashion-mnist", help="Likewise.")
@click.option("--output", type=click.Path(path_type=Path), default="results/benchmark")
def main(
    scale: str,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seeds: tuple[int, ...],
    seconds: float | None,
    cifar10: str,
    fashion_mnist: str,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    output = output.resolve()
    record = output / "results.jsonl"
    record.touch()
    finished = [json.loads(line)["contest"] for line in record.read_text().splitlines()]
    limits = {task: limit for task, _, limit in plan(scale)}
    contests = itertools.product(
        seeds or ((0,) if scale == "gpu" else (0, 1, 2)),
        tasks or limits,
        methods or dict.fromkeys(method for _, method, _ in plan(scale)),
    )
    for seed, task, method in contests:
        limit = float(seconds or limits.get(task, 60))
        contest = {"task": task, "method": method, "seconds": limit, "seed": seed}
        if contest in finished:
            continue
        click.echo(contest, err=True)
        data, augment = TASKS[task]
        if data in GENERATED:
            path = output / f"{data}.npz"
            if not path.exists():
                generate(data, path)
        else:
            path = {"cifar10": cifar10, "fashion-mnist": fashion_mnist}[data]
        arguments = [str(value) for value in (path, method, limit, augment, seed)]
        printed = subprocess.run(
            [sys.executable, "-m", "experiments.contest", *arguments],
            env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{output / 'mlflow.db'}"},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        with record.open("a") as file:
            print(json.dumps({"contest": contest, "result": json.loads(printed)}), file=file)


if __name__ == "__main__":
    main()
