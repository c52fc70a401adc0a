"""The benchmark's tasks, and the files that they need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from experiments.generated import GENERATED, generate
from experiments.held_out import HELD_OUT

_FEW = 100, 3000  # training images of each class, and test images


@dataclass(frozen=True)
class BenchmarkTask:
    data: str
    seconds: float
    # Searches choose their own augmentation unless this is `none`. Rivals flip only photos.
    augment: Literal["none", "photo", "unknown"]
    side: int = 64  # the size and the batch of plain fine-tuning
    batch: int = 64


TASKS = {
    "cifar10": BenchmarkTask("cifar10", 600, "none"),
    "cifar10-augmented": BenchmarkTask("cifar10", 600, "photo"),
    "cifar10-few": BenchmarkTask("cifar10", 600, "photo", 128),
    "fashion-mnist": BenchmarkTask("fashion-mnist", 180, "photo"),
    "breastmnist": BenchmarkTask("breastmnist", 180, "photo", 96, 32),
    "breastmnist-300": BenchmarkTask("breastmnist", 600, "photo", 224, 32),
} | {name: BenchmarkTask(name, 180, "unknown") for name in GENERATED}
TASKS |= {name: BenchmarkTask(name, 60, "unknown") for name in HELD_OUT}


def data_for(task: str, copies: dict[str, str], folder: Path) -> str:
    """What `--data` is for a task. A file that it needs is written to `folder`, once."""
    data, path = copies.get(TASKS[task].data, task), folder / f"{task}.npz"
    writers: dict[str, Callable[[], None]] = {
        "cifar10-few": partial(write_subset, data, path, *_FEW),
        "breastmnist-300": partial(_write_enlarged, data, path, 300),
    } | {name: partial(generate, draw, path) for name, draw in (GENERATED | HELD_OUT).items()}
    if task not in writers:
        return data
    if not path.exists():
        writers[task]()
    return str(path)


def stated_task(data: str) -> Literal["regression"] | None:
    """What `--task` is. A generated task's floats are numbers, even where they are whole."""
    if not data.endswith(".npz"):
        return None
    with np.load(data) as arrays:
        return "regression" if "y_train" in arrays and arrays["y_train"].dtype.kind == "f" else None


def _write_enlarged(data: str, path: Path, side: int) -> None:
    arrays = dict(np.load(data))
    for key in (key for key in arrays if key.endswith("images")):
        arrays[key] = np.stack([cv2.resize(image, (side, side)) for image in arrays[key]])
    np.savez(path, **arrays)


def write_subset(data: str, path: Path, per_class: int, tested: int) -> None:
    from chimera.data.load import read
    from chimera.data.prepare import prepare

    full = prepare(read(data))
    train, test = full.rows["train"], full.rows["test"][:tested]
    classes = np.unique(full.targets)
    train = np.concatenate([train[full.targets[train] == c][:per_class] for c in classes])
    images, labels = full.images, full.targets
    np.savez(
        path, x_train=images[train], y_train=labels[train], x_test=images[test], y_test=labels[test]
    )
