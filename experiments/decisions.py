"""Measure the aids to a decision on real tasks. Prints CSV rows.

DATA is as for `experiments.small`. `thresholds` takes a job that it left with `--keep`. The
other commands run a job of their own.
"""

import csv
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import cv2
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from chimera.commands.audit import audit
from chimera.commands.names import list_names
from chimera.commands.threshold import threshold
from chimera.results.evidence import evidence
from chimera.results.published import Published
from chimera.runtime.images import Array
from chimera.store.folders import load_model
from experiments.jobs import fresh_job, store_in
from experiments.rows import commit
from experiments.small import loaded, suite_file

_FLIPPED, _SENSITIVITY, _FLAGGED, _PROBED = 0.08, 0.9, 0.95, 100
_data = click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
_task = click.option("--task", required=True)
_seconds = click.option("--seconds", default=180, show_default=True)


def _say(task: str, seconds: int, measure: str, value: float, rows: int) -> None:
    line = task, seconds, measure, f"{value:.3f}", rows, commit()
    csv.writer(sys.stdout, lineterminator="\n").writerow(line)
    sys.stdout.flush()


def _labelled(data: Path, task: str) -> tuple[Array, Array, Array, Array]:
    """The labelled images and their classes, and then those of the test."""
    found = loaded(suite_file(task, data, Path(tempfile.gettempdir())))
    rows, test = np.concatenate([found.rows["train"], found.rows["val"]]), found.rows["test"]
    return found.images[rows], found.targets[rows], found.images[test], found.targets[test]


@contextmanager
def _trained(images: Array, labels: Array, seconds: int) -> Iterator[Path]:
    """A job named `few`, whose store is in use inside."""
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "few.npz"), x=images, y=labels)
        fresh_job(Path(scratch), ["--data", file, "--time-limit", seconds, "--test-share", 0])
        os.environ["MLFLOW_TRACKING_URI"] = store_in(Path(scratch))
        yield Path(scratch)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@_data
@_task
@_seconds
@click.option("--other", required=True, help="The task whose images are foreign.")
def labels(data: Path, task: str, seconds: int, other: str) -> None:
    """Change some labels and leave the last class out. Then audit, and show it odd images."""
    (images, classes, new, truth), rng = _labelled(data, task), np.random.default_rng(0)
    images, classes = images[classes < (last := classes.max())], classes[classes < last]
    changed, own = rng.random(len(classes)) < _FLIPPED, new[truth < last][:_PROBED]
    noisy = (classes + changed * rng.integers(1, last, len(classes))) % last
    blurred = np.array([cv2.GaussianBlur(x, (0, 0), len(x) / 64) for x in own]).reshape(own.shape)
    kinds = {
        "its test images": own,
        f"`{other}`": _labelled(data, other)[2][: _PROBED // 2],
        "a class left out": new[truth == last][: _PROBED // 2],
        "blur": blurred[: _PROBED // 2],
    }
    with _trained(images, noisy, seconds) as folder:
        audit("few", folder / "audit.csv", {})
        area = roc_auc_score(changed, pd.read_csv(folder / "audit.csv").label_doubt)
        _say(task, seconds, "AUC of `label_doubt`", area, len(changed))
        model = load_model("few")
    for kind, shown in kinds.items():
        flagged = model.predict(shown, {"novelty": True}).novelty > _FLAGGED
        _say(task, seconds, f"Flagged: {kind}", flagged.mean(), len(shown))


def _marked(images: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """With a light ring, a tenth of the side across. Also its centres."""
    side, images = min(images.shape[1:3]), np.array(images)
    radius = max(side // 20, 2)
    centres = rng.integers(2 * radius, np.array(images.shape[1:3]) - 2 * radius, (len(images), 2))
    for image, (y, x) in zip(images, centres.tolist(), strict=True):
        cv2.circle(image, (x, y), radius, (255, 255, 255), max(radius // 3, 1))
    return images, centres


@main.command()
@_data
@_task
@_seconds
def marks(data: Path, task: str, seconds: int) -> None:
    """Let a small mark decide the class. A peak counts within a twelfth of the side."""
    (images, _, new, _), rng = _labelled(data, task), np.random.default_rng(0)
    has = rng.random(len(images)) < 0.5
    images[has] = _marked(images[has], rng)[0]
    with _trained(images, has.astype(int), seconds):
        model, hits, times = load_model("few"), [], []
    for image, centre in zip(*_marked(new[: _PROBED // 2], rng), strict=True):
        start, rows = time.monotonic(), image[None]
        found = evidence(model, rows, model.bundle.votes.combine(model.opinions([rows]))[0])[0]
        times.append(time.monotonic() - start)
        peak = np.unravel_index(found.argmax(), found.shape)
        hits.append(np.abs(peak - centre).max() <= min(found.shape) / 12)
    _say(task, seconds, "Maps that peak on the mark", float(np.mean(hits)), len(hits))
    _say(task, seconds, "Seconds for a map", float(np.median(times)), len(hits))


@main.command()
@click.argument("job", type=click.Path(exists=True, resolve_path=True, path_type=Path))
def thresholds(job: Path) -> None:
    """Ask for a sensitivity for each class in turn, and pool the test rows."""
    os.environ["MLFLOW_TRACKING_URI"] = store_in(job)
    published = Published.named(name := list_names()[0]["name"])
    tested = pd.DataFrame(
        threshold(name, label, "sensitivity", _SENSITIVITY, 0.8, False).test
        for label in published.truth.task.names
    )
    for rate in ("sensitivity", "specificity"):
        rows, seconds = tested[f"{rate}_rows"], round(published.settings.limit_seconds or 0)
        _say(name, seconds, f"Test {rate}", (tested[rate] * rows).sum() / rows.sum(), rows.sum())


if __name__ == "__main__":
    main()
