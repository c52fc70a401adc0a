"""Chimera and the nearest-patch rivals, which learn from good images alone."""

import itertools
import platform
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from chimera.data.load import read
from chimera.data.options import Reading
from chimera.runtime.images import Array
from chimera.training.device import keep_freed_memory
from experiments.jobs import fresh_job
from experiments.rows import add_row, commit
from experiments.standings import CUSHION, markdown

SUITE = {"bottles": "good", "commutators": "good", "tiles": "free", "circuit_boards": None}
RIVALS = ("dinov2", "resnet18")
METHODS = (*RIVALS, "chimera", "four-images", "some-bad")
_RUN = ["task", "method", "seconds", "seed", "machine"]
_COLUMNS = [
    *(*_RUN, "commit", "error", "side", "used_seconds", "good", "false_alarms", "bad", "found"),
    *("answer_seconds", "model_mb", "peak_gb"),
]
_BAD_SHARE = 0.03


def split_of(folder: Path, task: str, split: str) -> tuple[pd.DataFrame, Array]:
    """A split's files, and which are anomalous."""
    table = pd.read_parquet(next((folder / "detail" / task).glob(f"{split}-*")))
    bad = table["label"] != SUITE[task] if SUITE[task] else table["labels"].map(len) > 0
    return table[["image"]], bad.to_numpy()


def write_task(folder: Path, task: str, method: str, place: Path) -> tuple[Array, bytes]:
    """Write the task with every training image labelled good. Gives the test's flags and a file."""
    (train, bad), (test, flags) = (split_of(folder, task, split) for split in ("train", "test"))
    rng, rows = np.random.default_rng(0), np.flatnonzero(~bad)
    if method == "four-images":
        rows = rng.choice(rows, 4, replace=False)
    elif method == "some-bad":
        count = round(len(rows) * _BAD_SHARE / (1 - _BAD_SHARE))
        rows = np.sort(np.r_[rows, rng.choice(np.flatnonzero(bad), count, replace=False)])
    place.mkdir()
    train.iloc[rows].assign(label="good").to_parquet(place / "train.parquet", index=False)
    test.assign(label=np.where(flags, "bad", "good")).to_parquet(place / "test.parquet")
    return flags, test.image[0]["bytes"]


def rival(data: Path, backbone: str, seconds: int) -> dict[str, Any]:
    from experiments.nearest_patch import scores

    source, start = read(str(data), Reading("anomaly")), time.monotonic()
    tested = np.asarray(source.listing.splits) > 0
    good = np.random.default_rng(0).permutation(source.images[~tested])
    said, side = scores(backbone, good, source.images[tested], seconds)
    error = 1 - roc_auc_score(np.asarray(source.listing.labels)[tested, 0], said)
    return {"error": error, "side": side, "used_seconds": time.monotonic() - start}


def chimera(data: Path, seconds: int, seed: int, flags: Array, file: bytes) -> dict[str, Any]:
    """Its figures are of all test images, as the rivals' are, and so of twins too."""
    from chimera.store.folders import load_model

    job = fresh_job(data.parent, ["--data", data, "--time-limit", seconds, "--seed", seed])
    every = job["metrics"] | {
        key.replace("_with_twins", ""): value
        for key, value in job["metrics"].items()
        if "_with_twins" in key
    }
    assert len(flags) == every["test_rows"] or "test_with_twins_auc" in every
    stored = data.parent.glob("store/**/data/bundle/backbone-*.safetensors")
    predictor, times = load_model(str(model := next(stored).parents[2])), []
    for _ in range(6):
        start, _ = time.monotonic(), predictor.predict([file])
        times.append(time.monotonic() - start)
    gene = predictor.bundle.genomes[0].patches
    assert gene
    return job | {
        "error": 1 - every["test_auc"],
        "side": np.sqrt(np.prod(gene.source.size)),
        "good": (~flags).sum(),
        "false_alarms": round(every["test_false_alarm_rate"] * (~flags).sum()),
        "bad": flags.sum(),
        "found": round(every["test_sensitivity"] * flags.sum()),
        "answer_seconds": statistics.median(times[1:]),
        "model_mb": sum(f.stat().st_size for f in model.rglob("*") if f.is_file()) / 1e6,
    }


def table(rows: pd.DataFrame) -> str:
    """A line for each method: 1 - AUC, and for Chimera the ratio to each task's better rival."""
    errors = rows.pivot_table("error", "method", "task", sort=False)
    ratios = (errors.loc["chimera"] + CUSHION) / (errors.reindex(RIVALS).min() + CUSHION)
    lines = [
        [
            f"`{method}`",
            *("" if np.isnan(error) else f"{error:.3f}" for error in own),
            f"{np.exp(np.log(ratios).mean(skipna=False)):.2f}" if method == "chimera" else "",
        ]
        for method, own in errors.reindex(METHODS).dropna(how="all").iterrows()
    ]
    return markdown(["1 \u2212 AUC", *(f"`{task}`" for task in errors), "Ratio"], lines)


def decisions(rows: pd.DataFrame) -> str:
    """A line for each task: what Chimera's threshold flags, and what its model costs."""
    own = rows[rows.method == "chimera"]

    def counts(row: Any) -> list[str]:
        pairs = (row.false_alarms, row.good), (row.found, row.bad)
        return [f"{part:.0f} of {whole:.0f} ({part / whole:.1%})" for part, whole in pairs]

    lines = [
        [f"`{row.task}`", *counts(row), f"{row.answer_seconds:.2f}", f"{row.model_mb:.0f}"]
        for row in own.itertuples()
    ]
    lines.append(["All", *counts(own.sum(numeric_only=True)), "", ""])
    return markdown(["Task", "False alarms", "Found", "Seconds for one image", "MB"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(SUITE)), default=list(SUITE))
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS[:3])
@click.option("--seconds", default=180, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Chimera's.")
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--rows", type=click.Path(path_type=Path), default="results/anomalies.csv")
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
        setting = [task, method, seconds, seed, machine]
        if rows.exists() and setting in pd.read_csv(rows)[_RUN].to_numpy().tolist():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            tested = write_task(folder, task, method, data := Path(scratch, task))
            if method in RIVALS:
                row = rival(data, method, seconds)
            else:
                row = chimera(data, seconds, seed, *tested)
        add_row(rows, row | dict(zip(_RUN, setting, strict=True), commit=commit()), _COLUMNS)
    click.echo(pd.read_csv(rows).to_string())


if __name__ == "__main__":
    main()
