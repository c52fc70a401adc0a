"""The data on the device, served in whole batches."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.algorithms.jobs import Sample
from chimera.data.dataset import SPLITS, Dataset
from chimera.runtime.images import Array
from chimera.training.augment import augment

Batch = tuple[Tensor, Tensor, Tensor | None]  # images, targets, weights
_STATISTICS_PIXELS = 2**21


class Feed:
    """Holds every split's images, but no test label, so training cannot depend on one."""

    def __init__(self, data: Dataset, device: torch.device, delta: float) -> None:
        self.task, self.device, self.delta = data.task, device, delta
        self._all = self._on_device(data.images[np.concatenate([data.rows[s] for s in SPLITS])])
        parts = self._all.split([len(data.rows[split]) for split in SPLITS])
        self.images = dict(zip(SPLITS, parts, strict=True))
        self.train_targets, self.val_targets = data.targets_of("train"), data.targets_of("val")
        encoded = self.task.encode(np.concatenate([self.train_targets, self.val_targets]))
        kind = torch.long if self.task.classifies else torch.float
        self.targets = torch.from_numpy(encoded).to(device, kind)
        count = max(16, _STATISTICS_PIXELS // (self.task.shape[1] * self.task.shape[2]))
        self.examples = self.images["train"][:count]
        std, mean = torch.std_mean(self.examples.double(), (0, 2, 3), keepdim=True)
        self.mean, self.std = mean[0].float(), torch.where(std > 0, std, 1)[0].float()

    def _on_device(self, images: Array) -> Tensor:
        """Bytes stay bytes until a batch is drawn, which takes a quarter of the memory."""
        images = images if images.dtype == np.uint8 else images.astype(np.float32, copy=False)
        return torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)

    def pixels(self, rows: Tensor) -> Tensor:
        """The images at a sample's positions."""
        return self._all[rows]

    def batches(
        self,
        sample: Sample,
        size: int,
        augmentations: tuple[str, ...],
        inputs: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> Iterator[Batch]:
        """Endless shuffled epochs. All batches are full, since batch norm fails on one row.

        `inputs` stands in for the augmented images, given their places in the sample and turns.
        """
        rows = torch.from_numpy(sample.rows).to(self.device)
        weights = None
        if sample.weights is not None:
            weights = torch.from_numpy(sample.weights).to(self.device, torch.float)
        turns = torch.randint(8, (len(rows),), device=self.device)
        for epoch in itertools.count():
            order = torch.randperm(len(rows), device=self.device)
            for picks in order.split(size)[: steps_per_epoch(sample, size)]:
                if inputs:
                    x = inputs(picks, turns[picks] + epoch)
                else:
                    x = augment(self.pixels(rows[picks]), augmentations, turns[picks] + epoch)
                yield x, self.targets[rows[picks]], None if weights is None else weights[picks]

    def loss(self, outputs: Tensor, batch: Batch, smoothing: float = 0.0) -> Tensor:
        _, targets, weights = batch
        if self.task.classifies:
            losses = F.cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)
        else:
            losses = F.huber_loss(outputs, targets, reduction="none", delta=self.delta).mean(1)
        return (losses if weights is None else losses * weights).mean()


def steps_per_epoch(sample: Sample, batch: int) -> int:
    return max(1, len(sample.rows) // batch)
