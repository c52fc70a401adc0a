"""Labelled images in memory: as a reader found them, and as a job uses them."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from chimera.runtime.images import Array
from chimera.runtime.task import Task

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True)
class Part:
    """N x H x W x C images in the file's own units, and a label or targets for each."""

    images: Array
    labels: Array


@dataclass(frozen=True)
class Source:
    """The splits that a reader found. Integer labels index `classes`, where those are given."""

    parts: dict[Split, Part]
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """All rows, and which belong to each split.

    Targets are class positions (N) or values (N x T). Each split's rows are in a shuffled
    order, so the first n of them are a fair subset.
    """

    task: Task
    images: Array
    targets: Array
    rows: dict[Split, Array]

    def targets_of(self, split: Split) -> Array:
        return self.targets[self.rows[split]]

    def digest(self, *splits: Split) -> str:
        """Identifies the pixels and labels of these splits."""
        digest = hashlib.sha256(repr((self.task.kind, self.task.shape, self.task.names)).encode())
        for split in splits:
            digest.update(split.encode() + self.targets_of(split).tobytes())
            for row in self.rows[split]:
                digest.update(np.ascontiguousarray(self.images[row]).data)
        return digest.hexdigest()[:16]
