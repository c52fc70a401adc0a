"""The data, served to the device in whole batches."""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from chimera.core.tasks import Sample
from chimera.data.dataset import SPLITS, Dataset, Split
from chimera.metrics import scores
from chimera.runtime.genome import Genome
from chimera.runtime.images import Array
from chimera.runtime.novelty import KNOWN_ROWS
from chimera.training.augment import MIRRORS, augment
from chimera.training.device import autocast, sent
from chimera.training.pixels import Pixels

Batch = tuple[Tensor, Tensor, Tensor]  # images, targets, weights
_STATISTICS_PIXELS = 2**21
_MOST_WEIGHT = 30  # one image of a tiny class must not take over its batch


class Loader:
    """Holds every split's images, but no test label, so training cannot depend on one."""

    def __init__(self, data: Dataset, device: torch.device, delta: float) -> None:
        self.task, self.device, self.delta = data.task, device, delta
        self.training_delta = delta
        self.pixels = Pixels(data.images, device)
        self.rows = {s: torch.from_numpy(data.rows[s]).to(self.pixels.home) for s in SPLITS}
        self._labelled = torch.cat([self.rows["train"], self.rows["val"]])
        self._owners = {split: data.owners(split) for split in SPLITS}
        self._groups = data.groups_of(self._labelled.cpu().numpy())
        # The rows by which a network later tells a novel image. All networks share them.
        count = min(
            max(len(data.rows["val"]) + len(data.rows["test"]), KNOWN_ROWS // 4), KNOWN_ROWS
        )
        known = np.concatenate([data.rows["val"], data.rows["train"]])[:count]
        self.known = torch.from_numpy(known).to(self.pixels.home)
        self.known_groups = data.groups_of(known)
        self.train_targets, self.val_targets = data.targets_of("train"), data.targets_of("val")
        rows, items = data.searched
        self.searched = self.rows["val"][:rows]  # training may consult no other validation row
        self._val_truth = data.targets[data.leads("val")][:items]
        known = np.concatenate([self.train_targets, self.val_targets])
        encoded = torch.from_numpy(self.task.target.encode(known))
        self.targets = (encoded.float() if encoded.is_floating_point() else encoded.long()).to(
            device
        )
        self._balance = scores.row_weights(self.task, known).clip(max=_MOST_WEIGHT)
        stride = math.ceil(min(self.task.shape[1:]) / 256)
        sample = self.pixels.whole(self._example_rows(self.task.shape[1:]))[..., ::stride, ::stride]
        std, mean = torch.std_mean(sample.double(), (0, *range(2, sample.ndim)), keepdim=True)
        self.mean, self.std = mean[0].float(), torch.where(std > 0, std, 1)[0].float()

    def _example_rows(self, size: tuple[int, ...]) -> Tensor:
        return self.rows["train"][: max(16, _STATISTICS_PIXELS // math.prod(size))]

    def examples(self, genome: Genome, most: int | None = None) -> Tensor:
        """Enough training images to take statistics from."""
        size = genome.view if genome.tiles else self.task.shape[1:]
        return self.pixels.for_training(self._example_rows(size)[:most], genome)

    def sampled(self, sample: Sample) -> Tensor:
        """The rows at a sample's positions."""
        return self._labelled[torch.from_numpy(sample.rows).to(self.pixels.home)]

    def weights(self, sample: Sample) -> Array:
        """Boosting's weights, times the classes'."""
        return self._balance[sample.rows] * (1 if sample.weights is None else sample.weights)

    def folds(self, sample: Sample) -> Array:
        """What is left out together: a group, or in a sample of one group, an image or volume."""
        groups = self._groups[sample.rows]
        choices = (groups, self._entries(len(groups)), np.arange(len(groups)))
        return next(folds for folds in choices if np.ptp(folds))

    def _entries(self, count: int) -> Array:
        train, val = self._owners["train"], self._owners["val"]
        return np.concatenate([train, val + train.max() + 1])[:count]

    def pooled_labelled(self, predictions: Array) -> Array:
        """Do as `pooled` does, for the training rows and then the validation rows."""
        return self.task.target.pool(predictions, self._entries(len(predictions)))

    def pooled(self, split: Split, predictions: Array) -> Array:
        """Combine the predictions for a split's first rows into one for each image or volume."""
        return self.task.target.pool(predictions, self._owners[split][: len(predictions)])

    def val_loss(self, pooled: Array) -> float:
        pooled = pooled[: len(self._val_truth)]
        return scores.loss(self.task, pooled, self._val_truth[: len(pooled)], self.delta)

    def batches(self, sample: Sample, size: int, genome: Genome) -> Iterator[Batch]:
        """Endless shuffled epochs of labelled images."""
        rows, targets = self.sampled(sample), self.targets[sample.rows]
        weights = torch.from_numpy(self.weights(sample)).to(self.device, torch.float)
        for picks, x in draws(self.pixels, rows, size, genome):
            yield x, targets[picks], weights[picks]

    def paper_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Run a network as the paper's recipe does: in float32, but on a GPU's tensor cores."""
        with autocast(self.device) if self.device.type == "cuda" else nullcontext():
            outputs = network(batch[0])
        return self.loss(outputs, batch)

    def loss(self, outputs: Tensor, batch: Batch, smoothing: float = 0.0) -> Tensor:
        _, targets, weights = batch
        losses = self.task.target.training_losses(outputs, targets, self.training_delta, smoothing)
        return (losses * weights).mean()


def draws(
    pixels: Pixels, rows: Tensor, size: int, genome: Genome
) -> Iterator[tuple[Tensor, Tensor]]:
    """Places in `rows` and their augmented images. Batches are full: batch norm fails on a row."""
    turns = torch.randint(2 ** len(MIRRORS), (len(rows),), device=pixels.device)
    for epoch in itertools.count():
        order = torch.randperm(len(rows), device=rows.device)
        pairs = zip(sent(order, pixels.device).split(size), rows[order].split(size), strict=True)
        for picks, picked in itertools.islice(pairs, max(1, len(rows) // size)):
            images = pixels.for_training(picked, genome)
            yield picks, augment(images, genome.augment, turns[picks] + epoch)


def steps_per_epoch(sample: Sample, batch: int) -> int:
    return max(1, len(sample.rows) // batch)
