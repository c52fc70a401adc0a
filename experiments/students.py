"""A distilled network beside its teacher and its rivals, on few real images.

With `--images`, only so many have labels, and the method `unlabelled` gets the others without.
The methods that distil use the `teacher` that OUTPUT holds.
"""

import itertools
import os
import platform
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime
import pandas as pd

from chimera.commands.export import export
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.images import Array
from experiments.jobs import fresh_job, store_in, variables_of
from experiments.rows import add_row, commit
from experiments.small import TASKS, Contest, labelled, loaded, suite_file, with_fewer
from experiments.standings import CUSHION, markdown

_BUDGET = "--max-mflops", 50
METHODS = ("teacher", "student", "direct", "fixed", "unlabelled")
_SUITE = ("magnetic_tile", "radio_galaxies", "coffee_symptoms", "coffee_severity")
_RUN = ["task", "images", "method", "seconds", "machine"]
_COLUMNS = [*_RUN, "commit", "error", "used_seconds", "mflops", "file_mb", "onnx_ms"]


def table(rows: pd.DataFrame) -> str:
    """Each method's errors, and their geometric mean over the student's on the same tasks."""
    setting = ["images", "method", "seconds"]
    errors, lines = rows.pivot_table("error", setting, "task", sort=False), []
    for (images, method, seconds), own in errors.sort_index(
        level=0, sort_remaining=False
    ).iterrows():
        ratios = (errors.loc[images, "student"].iloc[0] + CUSHION) / (own + CUSHION)
        runs = rows[(rows[setting] == [images, method, seconds]).all(axis=1)]
        costs = (runs[name].max() for name in ("mflops", "file_mb", "onnx_ms"))
        lines.append(
            [
                images or "all",
                f"`{method}`",
                seconds,
                *("" if np.isnan(error) else f"{error:.3f}" for error in own),
                f"{np.exp(np.log(ratios).mean()):.2f}",
                *("" if np.isnan(cost) else f"{cost:,.1f}" for cost in costs),
            ]
        )
    names = ["Images", "Method", "Seconds", *(f"`{task}`" for task in errors), "Student's ratio"]
    return markdown([*names, "MFLOPs", "File (MB)", "ms"], lines)


def _in_onnx(uri: str, file: Path, image: Array) -> dict[str, float]:
    """The median time for one image, on one thread."""
    export(uri, file, "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, times = onnxruntime.InferenceSession(file, options), []
    given = {"images": np.ascontiguousarray(np.moveaxis(image, -1, 0)[None], np.float32)}
    for _ in range(100):
        start = time.perf_counter()
        session.run(None, given)
        times.append(1000 * (time.perf_counter() - start))
    return {"file_mb": file.stat().st_size / 1e6, "onnx_ms": statistics.median(times)}


def _unlabelled(whole: str, file: Path) -> Path:
    """All training images. `distil` leaves out those that kept their labels."""
    data = loaded(whole)
    np.save(file, data.images[labelled(data)])
    return file


def run(contest: Contest, whole: str, method: str, seconds: int, folder: Path) -> dict[str, Any]:
    options: list[object] = ["--time-limit", seconds]
    if method in ("teacher", "direct"):
        folder = folder.with_name(f"{folder.name}-direct") if method == "direct" else folder
        shutil.rmtree(folder, ignore_errors=True)
        options += ["--data", contest.path, "--name", method, *_BUDGET * (method == "direct")]
        result = fresh_job(folder, options)
    else:
        if method == "fixed":
            options += ["--from", PORTFOLIO.students.starts[0], "--iterations", 0]
        elif method == "unlabelled":
            options += ["--unlabelled", _unlabelled(whole, folder / "unlabelled.npy")]
        result = fresh_job(folder, ["teacher", *options, *_BUDGET, "--name", method], "distil")
    predictions = contest.stored(store_in(folder), result)[0]
    result |= {"error": contest.error(predictions, np.ones(len(predictions)))}
    if method != "teacher":
        os.environ.update(variables_of(folder))
        (file := folder / f"{method}.onnx").unlink(missing_ok=True)
        result |= _in_onnx(result["model_uri"], file, contest.data.images[0])
    return result | {"mflops": result["metrics"]["mflops"]}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(TASKS)), default=_SUITE)
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS[:4])
@click.option("--seconds", type=(int, int), default=(180, 300), help="To teach, and to distil.")
@click.option("--images", default=0, help="So many have labels.  [default: all]")
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--rows", type=click.Path(path_type=Path), help="Default: OUTPUT/students.csv.")
@click.option("--output", type=click.Path(path_type=Path), default="results/students")
def main(
    folder: Path,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seconds: tuple[int, int],
    images: int,
    machine: str,
    rows: Path | None,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    record, output = rows or output / "students.csv", output.resolve()
    for task, method in itertools.product(tasks, methods):
        limit = {"teacher": seconds[0], "direct": sum(seconds)}.get(method, seconds[1])
        path = whole = suite_file(task, folder, output)
        path = with_fewer(path, images, output / f"{task}-{images}.npz") if images else path
        contest, place = Contest(path, loaded(path), TASKS[task], output), f"{task}-{images}"
        row = dict(zip(_RUN, (task, images, method, limit, machine), strict=True))
        row = run(contest, whole, method, limit, output / place) | row | {"commit": commit()}
        add_row(record, row, _COLUMNS)
    if "student" in methods:
        click.echo(table(pd.read_csv(record)))


if __name__ == "__main__":
    main()
