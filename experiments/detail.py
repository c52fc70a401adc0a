"""Chimera and the fixed head on tasks whose labels rest on small things in large images."""

import io
import itertools
import platform
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import distance_transform_edt

from chimera.data.load import read
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.runtime.images import Array
from chimera.training.device import keep_freed_memory
from experiments.rows import add_row, commit
from experiments.small import Contest, labelled
from experiments.standings import CUSHION, markdown

SUITE = {
    "circuit_boards": "average_precision",
    "tiles": "auc",
    "commutators": "auc",
    "platelets": "mae",
}
RIVAL, RIVAL_SECONDS = "fixed-head", 180
_NEAR, _MOST_MAPS = 16, 100  # pixels, and defective test images
_RUN = ["task", "method", "seconds", "seed", "machine"]
_COLUMNS = [
    *(*_RUN, "commit", "error", "behind_low", "behind_high", "side", "used_seconds"),
    *("candidates", "members", "peak_gb", "answer_seconds", "maps", "maps_near", "covered"),
]


def contest_on(task: str, folder: Path, output: Path) -> Contest:
    path, counts = str(folder / "detail" / task), SUITE[task] == "mae"
    data = prepare(read(path), Splitting("regression" if counts else None))
    return Contest(path, data, SUITE[task], output, ("--task", "regression") * counts)


def rival(contest: Contest) -> tuple[Array, dict[str, Any]]:
    """The fixed head's test predictions, and what it took. It runs once for each output folder."""
    data = contest.data
    if not (kept := contest.output / f"head-{Path(contest.path).name}.npz").exists():
        import torch

        from experiments.fixed_head import fit_and_predict

        torch.manual_seed(0)
        start = time.monotonic()
        predictions, side = fit_and_predict(data, labelled(data), contest.test, RIVAL_SECONDS)
        np.savez(kept, predictions=predictions, side=side, used_seconds=time.monotonic() - start)
    with np.load(kept) as stored:
        return stored["predictions"], {key: stored[key].item() for key in ("side", "used_seconds")}


def peaks(contest: Contest, uri: str, predictions: Array) -> dict[str, int]:
    """Of defective test images that the model gets right, how many maps peak near the mask."""
    from chimera.commands.explain import explain
    from chimera.config import load_settings
    from chimera.store.folders import load_model

    path = Path(contest.path)
    if not (where := path.parent / "where" / f"{path.name}.parquet").exists():
        return {}
    masks = pd.read_parquet(where).set_index("path")["mask"]
    files = pd.read_parquet(next(path.glob("test-*")))["image"]
    decided = load_model(uri).bundle.task.target.decide(predictions)
    right = (decided == contest.data.targets[contest.test]).reshape(len(files), -1).all(1)
    near = []
    with tempfile.TemporaryDirectory() as scratch:
        inputs, marks = Path(scratch, "inputs"), dict[str, Array]()
        inputs.mkdir()
        for file in files[right]:
            if len(marks) < _MOST_MAPS and file["path"] in masks:
                mask = np.array(Image.open(io.BytesIO(masks[file["path"]]))) > 0
                if mask.any():
                    (inputs / file["path"]).write_bytes(file["bytes"])
                    marks[file["path"]] = mask
        for line in explain(uri, [inputs], Path(scratch, "maps"), load_settings({})):
            distances = distance_transform_edt(~marks[Path(str(line["input"])).name])
            near.append(distances.flat[np.load(str(line["map"])).argmax()] <= _NEAR)
    return {"maps": len(near), "maps_near": sum(near)}


def run(contest: Contest, method: str, seconds: int, seed: int, keep: bool) -> dict[str, Any]:
    theirs, about = rival(contest)
    if method == RIVAL:
        return about | contest.figures(theirs, theirs)
    folder = Path(tempfile.mkdtemp(prefix=f"{Path(contest.path).name}-", dir=contest.output))
    predictions, about = contest.chimera(seconds, seed, folder)
    about |= peaks(contest, about["model_uri"], predictions)
    if not keep:
        shutil.rmtree(folder)
    return about | contest.figures(predictions, theirs)


def table(rows: pd.DataFrame) -> str:
    """A line for each setting: its test errors, and their ratio to the rival's on that machine."""
    errors = rows.pivot_table("error", ["machine", "method", "seconds"], "task", sort=False)
    lines = []
    for (machine, method, seconds), own in errors.iterrows():
        ratios = (own + CUSHION) / (errors.loc[machine, RIVAL, RIVAL_SECONDS] + CUSHION)
        mean = np.exp(np.log(ratios).mean(skipna=False))
        cells = ("" if np.isnan(error) else f"{error:.3f}" for error in own)
        ratio = "" if method == RIVAL or np.isnan(mean) else f"{mean:.2f}"
        lines.append([machine, f"`{method}`", seconds, *cells, ratio])
    return markdown(
        ["Machine", "Method", "Seconds", *(f"`{task}`" for task in errors), "Ratio"], lines
    )


def costs(rows: pd.DataFrame) -> str:
    """A line for each of Chimera's runs."""
    lines = [
        [
            f"`{row.task}`",
            row.seconds,
            f"{row.peak_gb:.1f}",
            f"{row.answer_seconds:.2f}",
            "" if np.isnan(row.maps) else f"{row.maps_near:.0f} of {row.maps:.0f}",
            "" if np.isnan(row.covered) else f"{row.covered:.0%}",
            f"{row.machine}, {row.commit}",
        ]
        for row in rows[rows.method != RIVAL].itertuples()
    ]
    header = ["Task", "Limit (s)", "Peak memory (GB)", "Seconds for one image"]
    return markdown([*header, "Peaks on the defect", "In the interval", "Machine, commit"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(SUITE)), default=list(SUITE))
@click.option("--method", "methods", multiple=True, type=click.Choice([RIVAL, "chimera"]))
@click.option("--seconds", default=180, show_default=True, help="Chimera's. The rival has 180.")
@click.option("--seed", default=0, show_default=True, help="Chimera's.")
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--keep", is_flag=True, help="Keep each job's store and cache in OUTPUT.")
@click.option("--output", type=click.Path(path_type=Path), default="results/detail")
def main(
    folder: Path,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seconds: int,
    seed: int,
    machine: str,
    keep: bool,
    output: Path,
) -> None:
    keep_freed_memory()  # as Chimera's own process does
    output.mkdir(parents=True, exist_ok=True)
    record, output = output / "detail.csv", output.resolve()
    for task, method in itertools.product(tasks, methods or (RIVAL, "chimera")):
        setting = [task, method, *((RIVAL_SECONDS, 0) if method == RIVAL else (seconds, seed))]
        setting.append(machine)
        if not record.exists() or setting not in pd.read_csv(record)[_RUN].to_numpy().tolist():
            row = run(contest_on(task, folder.resolve(), output), method, seconds, seed, keep)
            row |= dict(zip(_RUN, setting, strict=True)) | {"commit": commit()}
            add_row(record, row, _COLUMNS)
    click.echo(table(pd.read_csv(record)))


if __name__ == "__main__":
    main()
