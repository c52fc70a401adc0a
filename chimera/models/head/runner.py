"""Carry out a head's task on a worker: train it, and score it on all rows."""

import time
from collections.abc import Iterator

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from chimera.backbones.maps import MapCache
from chimera.core.tasks import Fit, TrainTask
from chimera.core.trials import Trial
from chimera.models.head.fitting import HeadFitter, StageMaps
from chimera.models.head.inherit import inherit
from chimera.runtime.backbones import MapHead, Pass
from chimera.runtime.heads import HeadNetwork, described
from chimera.runtime.novelty import Familiar
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.training.loader import Loader
from chimera.training.outcome import Outcome, Parent, as_bytes


class HeadRunner:
    """Holds the labelled rows' maps of one pass in memory, and reads other rows' from disk."""

    def __init__(self, loader: Loader, cache: MapCache, grace: float) -> None:
        """Scoring may pass a deadline by `grace` seconds."""
        self._loader, self._cache, self._grace = loader, cache, grace
        self._held_key: tuple[Pass, bytes] | None = None
        self._held: dict[int, StageMaps] = {}

    def run(self, task: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        """Validation rows that are in its sample get their out-of-fold predictions."""
        loader, gene, timings = self._loader, task.genome.map_head, self._cache.features.timings
        assert gene and task.sample and isinstance(task, Fit)
        timings.clear()
        fitted = loader.sampled(task.sample).cpu().numpy()
        val, test = (loader.rows[split].cpu().numpy() for split in ("val", "test"))
        other_val = val[max(len(fitted) - len(loader.train_targets), 0) :]
        wanted = np.concatenate([fitted, other_val, test])
        if self._cache.fill(gene.source, gene.levels, wanted, deadline) < len(fitted):
            failed = Trial(task, failure="its backbone's pass took too long")
            return Outcome(failed, passes=tuple(timings))
        network = HeadNetwork(task.genome)
        if parent:
            inherit(network, safetensors.torch.load(parent.weights))
        network.to(loader.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        fitter = HeadFitter(network, self._in_memory(gene, fitted), loader, task.sample)
        start = time.monotonic()
        record = fitter.train(task.budget, deadline)
        training_seconds, late = time.monotonic() - start, deadline + self._grace
        left_out, start = fitter.calibrate(task.budget.batch), time.monotonic()
        on_other, on_test = (
            predict(network, self._cache, loader.task, rows, late) for rows in (other_val, test)
        )
        seconds = (time.monotonic() - start) / max(len(on_other) + len(on_test), 1)
        on_val = np.concatenate([left_out[len(loader.train_targets) :], on_other])
        state, pooled = network.state_dict(), loader.pooled("val", on_val)
        if len(on_val) == len(val):
            state |= self._reference_set(network).weights
        return Outcome(
            trial=Trial(task, loader.val_loss(pooled), record.lr_bounds),
            weights=as_bytes(state),
            predictions={
                "val": pooled,
                "test": loader.pooled("test", on_test),
                "cv": loader.pooled_labelled(left_out),
            },
            record=record,
            training_seconds=training_seconds,
            latency_ms=1000 * (seconds + self._cache.features.seconds_per_row(task.genome)),
            rows={"val": len(on_val), "test": len(on_test), "cv": len(left_out)},
            cut_short=len(on_val) < len(val) or len(on_test) < len(test),
            passes=tuple(timings),
        )

    def predict(self, model: nn.Module, rows: Tensor, deadline: float) -> Array:
        assert isinstance(model, HeadNetwork)
        return predict(model, self._cache, self._loader.task, rows.cpu().numpy(), deadline)

    def _in_memory(self, gene: MapHead, rows: Array) -> list[StageMaps]:
        if self._held_key != (key := (gene.source, rows.tobytes())):
            self._held_key, self._held = key, {}
        for stage in set(gene.stages) - self._held.keys():
            maps = self._cache.read(gene.source, gene.levels, rows, stage)
            self._held[stage] = StageMaps.of(maps.to(self._loader.device))
        return [self._held[stage] for stage in gene.stages]

    def _reference_set(self, network: HeadNetwork) -> Familiar:
        """The features of known images, by which a served model tells a novel one."""
        batches = _maps(network, self._cache, self._loader.known.cpu().numpy(), float("inf"))
        return Familiar.of(torch.cat(list(map(described, batches))), self._loader.known_groups)


@torch.no_grad()
def predict(
    network: HeadNetwork, cache: MapCache, task: Task, rows: Array, deadline: float
) -> Array:
    """Predict these rows, or past the deadline only those done so far."""
    outputs = [network.of_maps(maps).cpu() for maps in _maps(network, cache, rows, deadline)]
    return task.target.decode(torch.cat([torch.empty(0, len(task.names)), *outputs]).numpy())


def _maps(
    network: HeadNetwork, cache: MapCache, rows: Array, deadline: float
) -> Iterator[list[Tensor]]:
    """Batches of the N x C x H x W maps that a head reads, on its device."""
    return cache.batches(
        network.gene.source, network.gene.levels, network.gene.stages, rows, deadline
    )
