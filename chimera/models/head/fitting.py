"""Train a head's copies together on cached maps, and score each on its own fold."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from chimera.core.folds import even_folds
from chimera.core.schedule import Schedule
from chimera.core.tasks import Budget, Sample
from chimera.models.probe.calibration import CALIBRATIONS
from chimera.runtime.heads import HeadNetwork
from chimera.runtime.readout import centre_and_scale
from chimera.runtime.votes import Array
from chimera.training.device import adamw, autocast, sent
from chimera.training.graphs import replayed
from chimera.training.loader import Loader
from chimera.training.record import Record

_RATE, _DECAY, _WARM_UP, _START = 0.008, 0.05, 0.15, 0.04
_HUBER_DELTA = 0.5  # a batch is small, and the steps of a sharper loss would not settle
_DROPOUT = 0.15  # of each image's input channels
_STATISTICS_ROWS = 32


@dataclass(frozen=True)
class StageMaps:
    """One stage's standardised maps of the labelled rows, as N x H x W x C in float16."""

    values: Tensor
    centre: Tensor
    scale: Tensor

    @classmethod
    def of(cls, maps: Tensor) -> "StageMaps":
        """Standardise these maps in place."""
        examples = maps[:: len(maps) // _STATISTICS_ROWS + 1].flatten(0, 2)
        centre, scale = centre_and_scale(examples.float())
        for chunk in maps.split(_STATISTICS_ROWS):
            chunk.copy_(((chunk - centre) / scale).clamp_(-1e4, 1e4))
        return cls(maps, centre, scale)


class HeadFitter:
    """One head's training. All copies read each batch, and a row counts for all but its fold's."""

    def __init__(
        self, network: HeadNetwork, maps: Sequence[StageMaps], loader: Loader, sample: Sample
    ) -> None:
        self._network, self._maps, self._loader, self._sample = network, maps, loader, sample
        known = np.concatenate([loader.train_targets, loader.val_targets])[sample.rows]
        strata = loader.task.target.as_predictions(known)
        self._folds = even_folds(loader.folds(sample), strata, network.gene.copies)
        with autocast(loader.device):
            reduced = torch.is_autocast_enabled(loader.device.type)
        self._dtype = torch.bfloat16 if reduced else torch.float
        for stage, own in zip(network.stage_inputs, maps, strict=True):
            stage.centre, stage.scale = own.centre[:, None, None], own.scale[:, None, None]

    def train(self, budget: Budget, deadline: float) -> Record:
        """One cycle of AdamW's rate, which ends by the budget's steps or its seconds."""
        network, loader, copies = self._network.train(), self._loader, self._network.gene.copies
        optimiser = adamw([{"params": list(network.parameters())}], _DECAY)
        learns = torch.from_numpy(self._folds[:, None] != np.arange(copies)).to(loader.device)
        targets, record = loader.targets[self._sample.rows], Record((_START * _RATE, _RATE))

        def learn(rate: Tensor, rows: Tensor) -> Tensor:
            optimiser.param_groups[0]["lr"] = rate
            with autocast(loader.device):
                pooled = self._pooled(rows, _DROPOUT, self._dtype)
            outputs = network.each_copy(pooled).flatten(0, 1)
            wanted = targets[rows].repeat_interleave(copies, 0)
            losses = loader.task.target.training_losses(outputs, wanted, _HUBER_DELTA, 0)
            (loss := (losses * learns[rows].flatten()).mean()).backward()
            optimiser.step()
            optimiser.zero_grad()
            return loss.detach()

        take_step = replayed(learn, loader.device)
        schedule = Schedule(budget, time.monotonic, deadline)
        for rows in self._batches(budget.batch):
            if (done := schedule.progress(record.steps)) >= 1 and record.steps:
                break
            height = max(min(_START + done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), 0)
            take_step(torch.full((), _RATE * height, device=loader.device), rows)
            record.steps, record.images = record.steps + 1, record.images + len(rows)
        return record

    @torch.no_grad()
    def calibrate(self, batch: int) -> Array:
        """Fit the head's last scale to its out-of-fold outputs, and give those as predictions."""
        network, loader, count = self._network.eval(), self._loader, len(self._folds)
        chunks = torch.arange(count, device=loader.device).split(batch)
        pooled, norm = torch.cat([self._pooled(rows) for rows in chunks]), network.pool.norm
        norm.running_var, norm.running_mean = torch.var_mean(pooled, 0)  # now without dropout
        outputs = network.each_copy(pooled).double().cpu().numpy()[np.arange(count), self._folds]
        if not np.isfinite(outputs).all():
            raise FloatingPointError("the head diverged")
        known = loader.targets[self._sample.rows].cpu().numpy()
        line = CALIBRATIONS[loader.task.kind](outputs, known, loader.weights(self._sample))
        for name, values in vars(line).items():
            getattr(network, name).copy_(torch.from_numpy(values))
        return loader.task.target.decode(line(outputs)).astype(np.float32)

    def _pooled(self, rows: Tensor, dropout: float = 0, dtype: torch.dtype = torch.float) -> Tensor:
        maps = [own.values.index_select(0, rows).to(dtype) for own in self._maps]
        for x in maps if dropout else ():
            x.mul_(torch.dropout(torch.ones_like(x[:, :1, :1]), dropout, True))
        return self._network.pool.pooled(self._network.hidden([x.movedim(-1, 1) for x in maps]))

    def _batches(self, size: int) -> Iterator[Tensor]:
        """Endless full batches. A row of a rare class comes more often, by its weight's root."""
        odds = torch.from_numpy(self._loader.weights(self._sample)).sqrt()
        ends = (odds / odds.mean()).cumsum(0)
        while True:
            drawn = torch.searchsorted(ends, torch.arange(len(ends)) + torch.rand(()))
            order = drawn.clamp(max=len(ends) - 1)[torch.randperm(len(ends))]
            yield from sent(order, self._loader.device).split(size)[: max(len(ends) // size, 1)]
