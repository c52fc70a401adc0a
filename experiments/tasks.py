"""The benchmark's tasks, and the files that they need."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from experiments.generated import GENERATED, generate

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
} | {name: BenchmarkTask(name, 180, "unknown") for name in GENERATED}


def data_for(task: str, copies: dict[str, str], folder: Path) -> str:
    """What `--data` is for a task. A file that it needs is written to `folder`, once."""
    data, path = copies.get(TASKS[task].data, task), folder / f"{task}.npz"
    if task not in (*GENERATED, "cifar10-few"):
        return data
    if not path.exists():
        generate(task, path) if task in GENERATED else write_subset(data, path, *_FEW)
    return str(path)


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
