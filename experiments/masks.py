"""Chimera and a fine-tuned U-Net on tasks whose labels are masks."""

import itertools
import platform
import shutil
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from PIL import Image

from chimera.data.load import read
from chimera.data.prepare import prepare
from chimera.metrics.tallies import Tallies
from chimera.training.device import keep_freed_memory
from experiments.jobs import fresh_job
from experiments.rows import add_row, commit
from experiments.small import labelled
from experiments.standings import markdown

SUITE = ("vessels", "white_cells", "road_cracks")
RIVAL = "fine-tuned-unet"
METHODS = (RIVAL, "chimera", "five-images", "strokes", "no-bees")
_RUN = ["task", "method", "seconds", "seed", "machine"]
_COLUMNS = [
    *_RUN,
    "commit",
    "dice",
    "dice_low",
    "dice_high",
    "used_seconds",
    "candidates",
    "peak_gb",
]
_PAINTED, _UNPAINTED, _STROKE = 0.02, 77, (3, 24)  # a share, a value that no mask has, and pixels


def rival(path: Path, seconds: int) -> dict[str, float]:
    import torch

    from experiments.fixed_unet import fit_and_predict

    torch.manual_seed(0)
    data = prepare(read(str(path)))
    assert data.masks
    test, masks = data.rows["test"], data.masks
    pairs = zip(fit_and_predict(data, labelled(data), test, seconds), test, strict=True)
    parts = [Tallies.of(said, masks.classes[row], masks.objects[row]) for said, row in pairs]
    return Tallies.joined(parts).metrics(data.task, data.groups_of(test))


def with_strokes(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep the labels under short strokes. Half of those are centred on a region."""
    painted, marked = np.zeros(mask.shape, bool), np.argwhere(mask > 0)
    while painted.mean() < _PAINTED:
        y, x = (
            rng.choice(marked) if len(marked) and rng.random() < 0.5 else rng.integers(mask.shape)
        )
        height, width = rng.permutation(_STROKE)
        top, left = max(y - height // 2, 0), max(x - width // 2, 0)
        painted[top : top + height, left : left + width] = True
    return np.where(painted, mask, _UNPAINTED).astype(np.uint8)


def chimera(path: Path, method: str, seconds: int, seed: int) -> dict[str, Any]:
    """`five-images` and `strokes` train on a copy that has fewer labels."""
    with tempfile.TemporaryDirectory() as scratch:
        data, rng = (
            shutil.copytree(path, Path(scratch, path.name), copy_function=shutil.copyfile),
            np.random.default_rng(0),
        )
        options: list[object] = ["--data", data, "--time-limit", seconds, "--seed", seed]
        for folder in data.rglob("*/"):
            folder.chmod(0o700)
        masks = sorted(data.glob("train/masks/*"))
        if method == "five-images":
            for at in rng.permutation(len(masks))[5:]:
                for file in data.glob(f"train/*/{masks[at].stem}.*"):
                    file.unlink()
        elif method == "strokes":
            options += ["--ignore-value", _UNPAINTED]
            for file in masks:
                Image.fromarray(with_strokes(np.array(Image.open(file)), rng)).save(file)
        elif method == "no-bees":
            options += ["--iterations", 0]
        job = fresh_job(Path(scratch), options)
    return job | {key.removeprefix("test_"): value for key, value in job["metrics"].items()}


def table(rows: pd.DataFrame) -> str:
    """A line for each method: its test Dice, and the ratio of its 1 - Dice to the rival's."""
    dice = rows.pivot_table("dice", "method", "task", sort=False)
    ratios = np.exp(np.log((1 - dice) / (1 - dice.loc[RIVAL])).mean(axis=1, skipna=False))
    lines = [
        [
            f"`{method}`",
            *("" if np.isnan(value) else f"{value:.3f}" for value in own),
            f"{ratios[method]:.2f}" if method in ("chimera", "no-bees") else "",
        ]
        for method, own in dice.iterrows()
    ]
    return markdown(["Method", *(f"`{task}`" for task in dice), "Ratio"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(SUITE), default=SUITE)
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS[:2])
@click.option("--seconds", default=180, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Chimera's.")
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--rows", type=click.Path(path_type=Path), default="results/masks.csv")
def main(
    folder: Path,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seconds: int,
    seed: int,
    machine: str,
    rows: Path,
) -> None:
    keep_freed_memory()  # as Chimera's own process does
    rows.parent.mkdir(parents=True, exist_ok=True)
    for task, method in itertools.product(tasks, methods):
        setting, path = [task, method, seconds, seed, machine], folder.resolve() / "masks" / task
        if not rows.exists() or setting not in pd.read_csv(rows)[_RUN].to_numpy().tolist():
            row = rival(path, seconds) if method == RIVAL else chimera(path, method, seconds, seed)
            add_row(rows, row | dict(zip(_RUN, setting, strict=True), commit=commit()), _COLUMNS)
    click.echo(pd.read_csv(rows).to_string())


if __name__ == "__main__":
    main()
