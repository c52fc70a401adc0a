"""Run default jobs of this checkout and of an earlier commit, one after the other.

FOLDER holds `cifar10`, `medmnist`, `small` and `mouse-ct`. Each job has an empty cache.
"""

import compileall
import io
import itertools
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from experiments.generated import GENERATED
from experiments.held_out import HELD_OUT
from experiments.jobs import ROOT, fresh_job
from experiments.rows import add_row, commit
from experiments.small import SUITE, loaded
from experiments.standings import CUSHION, markdown
from experiments.tasks import data_for, stated_task
from experiments.volumes import tilted

_STUDENTS = ("radio_galaxies", "coffee_symptoms", "magnetic_tile", "coffee_severity")
# Each suite's tasks, with their usual time limits.
SUITES: dict[str, dict[str, int]] = {
    "CIFAR-10": {"cifar10": 600},
    "Generated": dict.fromkeys(GENERATED, 180),
    "Held out": dict.fromkeys(HELD_OUT, 60),
    "Volumes": {"vesselmnist3d": 300, "tilted": 60},
    "CT": {"ct": 480},
    "Students": {f"{task}-student": 300 for task in _STUDENTS},
    "Busy machine": {"busy": 45},
}
LIMITS = {task: limit for suite in SUITES.values() for task, limit in suite.items()}
_METRICS = {"vesselmnist3d": "auc"} | {f"{task}-student": SUITE[task] for task in _STUDENTS}
_COLUMNS = ("task", "seconds", "seed", "side", "commit", "machine", "error", "used_seconds")
_BUSY_LOOPS, _TEACHER_SHARE = 4, 0.6


def checkout(revision: str, output: Path) -> Path:
    """Unpack a commit's package, compiled as an installation would be."""
    if not (folder := output / revision).exists():
        packed = subprocess.check_output(["git", "archive", revision, "chimera"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)
    return folder


def data_of(task: str, folder: Path, output: Path) -> str:
    """What `--data` is for a task. What must be generated is written to `output`, once."""
    made = output / (task if task == "ct" else f"{task}.npz")
    if task == "ct" and not made.exists():
        scans = sorted((folder / "mouse-ct").glob("*.nii.gz"))[:8]
        simulate = [sys.executable, "-m", "chimera", "ct", "simulate", *map(str, scans)]
        subprocess.check_call([*simulate, "--output", str(made)])
    elif task == "tilted":
        (x, y), (new, truth) = tilted(600, 0), tilted(400, 1)
        np.savez(made, x_train=x, y_train=y, x_test=new, y_test=truth)
    elif task == "busy":  # most rows are for the test, or one image would be a point of error
        x, y = (digits := load_digits()).images, digits.target
        np.savez(made, x_train=x[:400], y_train=y[:400], x_test=x[400:], y_test=y[400:])
    elif task == "vesselmnist3d":
        return str(folder / "medmnist" / made.name)
    elif task.endswith("-student") and not made.exists():  # as arrays, so that both read it alike
        data = loaded(str(folder / "small" / task.removesuffix("-student")))
        rows = {"train": np.append(data.rows["train"], data.rows["val"]), "test": data.rows["test"]}
        arrays: dict[str, Any] = {f"x_{split}": data.images[own] for split, own in rows.items()}
        np.savez(made, **arrays, **{f"y_{split}": data.targets[own] for split, own in rows.items()})
    return str(made) if made.exists() else data_for(task, {"cifar10": str(folder / task)}, output)


@contextmanager
def busy_cores(loops: int) -> Iterator[None]:
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(loops)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def run(task: str, data: str, seconds: float, seed: int, code: Path, earlier: Path) -> dict:
    """One job's test error: 1 less its metric, or its MAE over that of guessing the median.

    Students of both sides learn from one teacher, which the `earlier` checkout trains.
    """
    timed: list[object] = ["--seed", seed, "--time-limit", seconds]
    options = ["--data", data, *(("--task", kind) if (kind := stated_task(data)) else ())]
    if task == "ct":  # commit 023ec75 crashes as it draws this job's figures
        options.append("--no-figures")
    if task.endswith("-student"):
        if not (folder := earlier.with_name(f"{task}-{seconds:g}-{seed}")).exists():
            teacher = [*options, "--name", "teacher", *timed[:-1], _TEACHER_SHARE * seconds]
            fresh_job(folder, teacher, code=earlier)
        shutil.rmtree(folder / "cache", ignore_errors=True)
        job = fresh_job(folder, ["teacher", *timed, "--name", f"by-{code.name}"], "distil", code)
    else:
        with tempfile.TemporaryDirectory() as scratch, busy_cores(_BUSY_LOOPS * (task == "busy")):
            job = fresh_job(Path(scratch), [*options, *timed], code=code)
    metrics = job["metrics"]
    metric = "mae" if kind or task == "ct" else _METRICS.get(task, "accuracy")
    value = metrics.get(f"test_with_twins_{metric}", metrics[f"test_{metric}"])
    guess = job["comparison"]["entries"]["guess"]["metrics"][metric]
    return job | {"error": value / guess if metric == "mae" else 1 - value}


def table(rows: pd.DataFrame) -> str:
    """A line for each suite: both sides' mean errors in per cent, and their ratio."""
    errors, lines = rows.pivot_table("error", ["task", "seconds"], "side").dropna(), []
    runs = rows[rows.side == "current"].value_counts(["task", "seconds"])
    for suite, tasks in SUITES.items():
        own = errors[errors.index.get_level_values("task").isin(list(tasks))]
        if len(own):
            ratio = np.exp(np.log((own.current + CUSHION) / (own.earlier + CUSHION)).mean())
            cells = (
                f"`{task.removesuffix('-student')}` ({runs[task, seconds]} of {seconds:g} s): "
                f"{100 * both.current:.2f} / {100 * both.earlier:.2f}"
                for (task, seconds), both in own.iterrows()
            )
            lines.append([suite, "; ".join(cells), f"{ratio:.2f}"])
    return markdown(["Suite", "Task (runs): mean test error in %, now / earlier", "Ratio"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("earlier")
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(LIMITS)), default=[*LIMITS])
@click.option("--side", "sides", multiple=True, default=["earlier", "current"], show_default=True)
@click.option("--time-scale", default=1.0, show_default=True, help="Of each task's usual limit.")
@click.option("--seed", default=0, show_default=True)
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--output", type=click.Path(path_type=Path), default="results/releases")
def main(
    folder: Path,
    earlier: str,
    tasks: tuple[str, ...],
    sides: tuple[str, ...],
    time_scale: float,
    seed: int,
    machine: str,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    output, record = output.resolve(), output / "releases.csv"
    codes = {"earlier": (checkout(earlier, output), earlier), "current": (ROOT, commit())}
    for task, side in itertools.product(tasks, sides):
        (code, revision), seconds = codes[side], time_scale * LIMITS[task]
        job = run(task, data_of(task, folder, output), seconds, seed, code, codes["earlier"][0])
        row = dict(zip(_COLUMNS, (task, seconds, seed, side, revision, machine), strict=False))
        add_row(record, job | row, _COLUMNS)
    click.echo(table(pd.read_csv(record)))


if __name__ == "__main__":
    main()
