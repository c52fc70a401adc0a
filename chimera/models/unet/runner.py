"""Carry out a U-Net's task on a worker, and score an ensemble of them on whole images."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from chimera.core.tasks import Fit, Refit, TrainTask
from chimera.core.trials import Trial
from chimera.data.dataset import Dataset
from chimera.metrics.tallies import Tallies
from chimera.models.unet import fitting
from chimera.models.unet.crops import Crops
from chimera.runtime.images import Array
from chimera.runtime.outlines import classes_of, in_tiles
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.unet import UNetwork
from chimera.training.loader import Loader
from chimera.training.options import Training
from chimera.training.outcome import Outcome, Parent, as_bytes

_LEAST_STEPS = 8  # in an epoch


class UNetRunner:
    def __init__(
        self, data: Dataset, loader: Loader, backbones: BackboneCache, options: Training
    ) -> None:
        assert data.masks
        self._data, self._masks, self._loader = data, data.masks, loader
        self._backbones, self._options = backbones, options
        self._crops = Crops(loader.pixels, data.masks)

    def run(self, task: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        """It scores a sample of the validation images' pixels. A refit keeps its parent's score."""
        assert isinstance(task, Fit) and task.sample
        loader, options, budget = self._loader, self._options, task.budget
        network, rows = UNetwork(task.genome, self._backbones), loader.sampled(task.sample)
        if parent:
            fitting.inherit(network, safetensors.torch.load(parent.weights))
        network.to(loader.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        numbers, start = rows.cpu().numpy(), time.monotonic()
        per_step = budget.batch * self._crops.pixels_per_crop(network)
        epoch = max(round(self._masks.sizes[numbers].prod(1).sum() / per_step), _LEAST_STEPS)
        budget = replace(budget, steps=budget.steps * epoch)  # its task counts epochs
        seconds = min(budget.seconds or math.inf, deadline - start)
        self._crops.cache(network, numbers, budget.steps * per_step, seconds)
        if isinstance(task, Refit) and budget.seconds:  # nothing follows that could make up for it
            budget = replace(budget, seconds=max(budget.seconds - time.monotonic() + start, 0.1))
        rate = min(max(options.learning_rate or fitting.RATE, options.min_lr), options.max_lr)
        batches, start = self._crops.batches(network, numbers, budget.batch), time.monotonic()
        record = fitting.train(network, batches, loader.task.target, budget, rate, deadline)
        trained, kept = time.monotonic(), parent.val if parent else None
        val = self._data.rows["val"][: self._data.scored_rows[0] if kept is None else 1]
        on_val = np.stack([self._on_points(network.eval(), row) for row in val])
        share = math.prod(loader.task.shape[1:]) / self._masks.sizes[val].prod(1).sum()
        if not np.isfinite(on_val).all():
            return Outcome(Trial(task, failure="diverged: the validation loss is not finite"))
        on_val, state = on_val if kept is None else kept, network.state_dict()
        published = self._published(network)
        own = {
            k: v
            for k, v in state.items()
            if k not in published or not v.cpu().equal(published[k].cpu())
        }
        return Outcome(
            trial=Trial(task, loader.val_loss(on_val), record.lr_bounds),
            weights=as_bytes(own),
            predictions={"val": on_val, "test": on_val[:0]},
            record=record,
            training_seconds=trained - start,
            latency_ms=1000 * (time.monotonic() - trained) * share,
            rows={"val": len(on_val), "test": 0},
        )

    def _published(self, network: UNetwork) -> dict[str, torch.Tensor]:
        backbone = network.gene.backbone
        return self._backbones.model(backbone, ()).state_dict(prefix="encoder.") if backbone else {}

    def _on_points(self, network: UNetwork, row: int) -> Array:
        masks, place = self._masks, self._masks.place(row)
        y, x = np.divmod(masks.points[row], masks.classes.shape[2])
        y, x = y - place[0].start, x - place[1].start
        found = np.zeros((len(y), network.genome.outputs), np.float32)
        for (down, across), said in in_tiles([network], [1], self._data.images[row][place]):
            inside = (down.start <= y) & (y < down.stop) & (across.start <= x) & (x < across.stop)
            found[inside] = (
                said.cpu().numpy()[:, y[inside] - down.start, x[inside] - across.start].T
            )
        return found.ravel()

    def tally(
        self, networks: Sequence[UNetwork], shares: Sequence[float], rows: Array, deadline: float
    ) -> Tallies:
        """Score an ensemble on every pixel of these rows, or past the deadline on those done."""
        masks, parts = self._masks, list[Tallies]()
        for row in rows.tolist():
            if not parts or time.monotonic() < deadline:
                said = classes_of(networks, shares, self._data.images[row][masks.place(row)])
                truth = masks.classes[row][masks.place(row)]
                parts.append(Tallies.of(said, truth, masks.objects[row], masks.zoom))
        return Tallies.joined(parts)
