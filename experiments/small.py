"""Chimera and its rivals on few real images. Each run has an empty store and feature cache."""

import itertools
import math
import platform
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from chimera.data.dataset import Dataset
from chimera.data.load import read
from chimera.data.prepare import prepare
from chimera.runtime.images import Array
from experiments import small_tables
from experiments.jobs import fresh_job, store_in
from experiments.rows import add_row, commit
from experiments.tasks import data_for

# Each task with its metric.
SUITE = {
    "magnetic_tile": "auc",
    "radio_galaxies": "accuracy",
    "coffee_symptoms": "accuracy",
    "coffee_severity": "mae",
    "spoken_digits": "accuracy",
    "breastmnist": "auc",
    "cifar10-few": "accuracy",
}
TASKS = SUITE | {"pcb_multilabel": "average_precision"}
METHODS = ("vote-equal-time", "chimera", "fine-tuning")
_RUN = ["task", "images", "method", "seconds", "seed", "machine"]
_FIGURES = ["error", "behind_low", "behind_high", "side", "used_seconds", "candidates", "members"]
_COLUMNS = [*_RUN, "commit", *_FIGURES, "peak_gb", "store_mb", "answer_seconds", "covered"]


def suite_file(task: str, folder: Path, output: Path) -> str:
    """`folder` holds `small/TASK`, `medmnist/breastmnist.npz` and `cifar10`."""
    if task == "cifar10-few":
        return data_for(task, {"cifar10": str(folder / "cifar10")}, output)
    return str(folder / ("medmnist/breastmnist.npz" if task == "breastmnist" else f"small/{task}"))


def loaded(path: str) -> Dataset:
    return prepare(read(path))


def labelled(data: Dataset) -> Array:
    return np.sort(np.concatenate([data.rows["train"], data.rows["val"]]))


def with_fewer(path: str, count: int, file: Path) -> str:
    data = loaded(path)
    rows, test = labelled(data), np.sort(data.rows["test"])
    strata = data.targets[rows] if data.task.target.exact else None
    train = train_test_split(rows, train_size=count, stratify=strata, random_state=0)[0]
    x, y = data.images, data.targets
    np.savez(file, x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])
    return str(file)


@dataclass(frozen=True)
class Contest:
    """Its methods give predictions for the test rows, in the order of the data."""

    path: str
    data: Dataset
    metric: str
    output: Path
    options: tuple[str, ...] = ()  # of Chimera's jobs

    @property
    def test(self) -> Array:
        return np.sort(self.data.rows["test"])

    def error(self, predictions: Array, counts: Array) -> float:
        """1 less the metric, or the MAE over the targets' spread. Rows count so many times."""
        truth, target = self.data.targets[self.test], self.data.task.target
        value = float(target.headline[self.metric](predictions, truth, counts))
        return value / truth.std() if self.metric == "mae" else 1 - value

    def figures(self, predictions: Array, vote: Array) -> dict[str, float]:
        """The error, and a 95% interval for its excess over the vote's, by resampling groups."""
        homes = np.unique(self.data.groups_of(self.test), return_inverse=True)[1]
        count = homes.max() + 1
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 500)[
            :, homes
        ]
        excess = [self.error(predictions, counts) - self.error(vote, counts) for counts in draws]
        ends = np.nanquantile(excess, (0.025, 0.975))
        return dict(
            zip(_FIGURES, (self.error(predictions, np.ones(len(homes))), *ends), strict=False)
        )

    def vote(self, seconds: float) -> tuple[Array, int]:
        """The equal-time vote's predictions, and its side. It runs once for each output folder."""
        if (kept := self.output / f"vote-{self.data.digest('train')}-{seconds}.npz").exists():
            with np.load(kept) as stored:
                return stored["predictions"], int(stored["side"])
        from experiments import frozen_vote

        data, train = self.data, labelled(self.data)
        side = frozen_vote.highest_side(data.images[train], len(data.images), seconds)
        known = data.targets[train]
        targets = np.eye(len(data.task.names))[known] if data.task.target.exact else known
        fitted, tested = (frozen_vote.features(data.images[r], side) for r in (train, self.test))
        predictions = frozen_vote.vote(fitted, tested, targets)
        if data.task.kind == "regression":
            predictions = predictions.clip(known.min(0), known.max(0))
        np.savez(kept, predictions=predictions, side=side)
        return predictions, side

    def fine_tuning(self, seconds: float, seed: int) -> Array:
        import torch

        from experiments.fine_tuning import fine_tune_and_predict

        torch.manual_seed(seed)
        data, cpu = self.data, torch.device("cpu")
        found = fine_tune_and_predict(data, labelled(data), seconds, 112, 32, cpu)
        return found[data.rows["test"].argsort()]

    def chimera(self, seconds: float, seed: int, folder: Path) -> tuple[Array, dict[str, Any]]:
        options = ["--data", self.path, "--time-limit", seconds, "--seed", seed, *self.options]
        result = fresh_job(folder, options)
        predictions, figures = self.stored(store_in(folder), result)
        return predictions, result | figures

    def stored(self, uri: str, result: dict[str, Any]) -> tuple[Array, dict[str, float]]:
        """The result's test predictions, its seconds for one image, and its intervals' coverage."""
        import mlflow

        from chimera.results.published import Published
        from chimera.store.jobs import read_job

        mlflow.set_tracking_uri(uri)
        published = Published.of(read_job(mlflow.MlflowClient(), result["run_id"]))
        model = mlflow.pyfunc.load_model(result["model_uri"])
        image = self.data.images[:1]
        least = math.inf
        for _ in range(3):
            start = time.monotonic()
            model.predict(np.array(image))
            least = min(least, time.monotonic() - start)
        predictions = published.members.combined(published.votes)["test"]
        predictions, task = predictions[self.data.rows["test"].argsort()], published.truth.task
        figures = {"answer_seconds": least}
        if task.margins:
            (low, high), truth = task.target.interval(predictions).values(), self.data.targets
            figures["covered"] = np.mean(
                (low <= truth[self.test, 0]) & (truth[self.test, 0] <= high)
            )
        return predictions, figures

    def run(self, method: str, seconds: float, seed: int, keep: bool) -> dict[str, Any]:
        (vote, side), about = self.vote(seconds), dict[str, Any]()
        if method == "chimera":
            folder = Path(
                tempfile.mkdtemp(prefix=f"{Path(self.path).stem}-{seconds}-", dir=self.output)
            )
            predictions, about = self.chimera(seconds, seed, folder)
            if not keep:
                shutil.rmtree(folder)
        elif method == "fine-tuning":
            predictions = self.fine_tuning(seconds, seed)
        else:
            predictions, about = vote, {"side": side}
        return about | self.figures(predictions, vote)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(TASKS)), default=list(SUITE))
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS[:2])
@click.option("--seconds", default=180, show_default=True)
@click.option("--images", default=0, help="Train on so many images.  [default: all]")
@click.option("--seed", "seeds", multiple=True, default=[0])
@click.option("--machine", default=platform.machine(), help="Its name in the rows.")
@click.option("--rows", type=click.Path(path_type=Path), help="Default: OUTPUT/small.csv.")
@click.option("--keep", is_flag=True, help="Keep each job's store and cache in OUTPUT.")
@click.option("--output", type=click.Path(path_type=Path), default="results/small")
def main(
    folder: Path,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    seconds: int,
    images: int,
    seeds: tuple[int, ...],
    machine: str,
    rows: Path | None,
    keep: bool,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    record, output = rows or output / "small.csv", output.resolve()
    for task, method, seed in itertools.product(tasks, methods, seeds):
        run = [task, images, method, seconds, seed, machine]
        if record.exists() and run in pd.read_csv(record)[_RUN].to_numpy().tolist():
            continue
        path = suite_file(task, folder.resolve(), output)
        path = with_fewer(path, images, output / f"{task}-{images}.npz") if images else path
        row = dict(zip(_RUN, run, strict=True)) | {"commit": commit()}
        row = (
            Contest(path, loaded(path), TASKS[task], output).run(method, seconds, seed, keep) | row
        )
        add_row(record, row, _COLUMNS)
    click.echo(small_tables.by_task(pd.read_csv(record)))


if __name__ == "__main__":
    main()
