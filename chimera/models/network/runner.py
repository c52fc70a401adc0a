"""Carry out a network's task on a worker: build it, train it, calibrate it and score it."""

import time
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from chimera.core.tasks import ALL_ROWS, Converge, Fold, Refit, Sample, TrainTask
from chimera.core.trials import Trial
from chimera.metrics import scores
from chimera.models.network import infer
from chimera.models.network.fitting import Trainer, Work
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import Batches
from chimera.runtime.network import Network
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.votes import Array
from chimera.training.loader import Loader
from chimera.training.options import Training
from chimera.training.outcome import Outcome, Parent, as_bytes


class NetworkRunner:
    def __init__(
        self,
        loader: Loader,
        backbones: BackboneCache,
        options: Training,
        trainers: dict[type[TrainTask], Trainer],
        grace: float,
    ) -> None:
        """Scoring may pass a deadline by `grace` seconds."""
        self._loader, self._backbones, self._options = loader, backbones, options
        self._trainers, self._grace = trainers, grace
        self.distillation: Batches | None = None  # with this, every network is a student

    def run(self, task: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        loader = self._loader
        loader.training_delta = loader.delta if task.delta is None else task.delta
        inherited = safetensors.torch.load(parent.weights) if parent else {}
        network = build(task.genome, loader, inherited, self._backbones)
        sample = task.sample or Sample.everything(len(loader.train_targets))
        val, test = loader.rows["val"][: task.scored.val], loader.rows["test"][: task.scored.test]
        soon = min(time.monotonic() + self._grace, deadline)
        loader.pixels.warm(torch.cat([val, loader.sampled(sample)]), task.genome, soon)
        start, bounds = time.monotonic(), parent.lr_bounds if parent else None
        to_score = len(test) + len(val) * (not isinstance(task, Refit))
        to_score += len(loader.known) // 2 * self._complete(len(val), len(test))  # with no mirror
        timing = to_score, start, deadline
        work = Work(network, loader, sample, self._options, bounds, *timing, self.distillation)
        record = self._trainers[type(task)](task, work)
        task, trained = replace(task, genome=network.genome), time.monotonic()
        checked = val[:32] if isinstance(task, Refit) else val
        on_val = infer.predict(network, loader, checked, deadline + self._grace / 2)
        latency_ms = 1000 * (time.monotonic() - trained) / len(on_val)
        if task.scored == ALL_ROWS and latency_ms * len(on_val) < 500:  # largely set-up
            latency_ms = 1000 * infer.seconds_per_row(network, loader)
        if not np.isfinite(on_val).all():
            return Outcome(Trial(task, failure="diverged: the validation loss is not finite"))
        others = {}
        if parent and parent.val is not None:  # it has trained on the validation rows
            pooled, scored = parent.val, len(val)
            if isinstance(task, Fold):
                others["fold"] = self._on_its_fold(network, sample, deadline + self._grace / 2)
            else:
                network.temperature.copy_(inherited["temperature"])
        else:
            if not isinstance(task, Converge):
                searched = loader.val_targets[: len(loader.searched)]
                on_val = self._calibrated(network, on_val, searched)
            pooled, scored = loader.pooled("val", on_val), len(on_val)
        on_test = infer.predict(network, loader, test, deadline + self._grace)
        if self.distillation:
            record.one_image_ms = infer.one_image_ms(network.predict, loader)
        borrowed = network.borrowed()
        state = {k: value for k, value in network.state_dict().items() if k not in borrowed}
        if self._complete(scored, len(on_test)):
            state |= infer.reference_set(network, loader, deadline + self._grace).weights
        return Outcome(
            trial=Trial(task, loader.val_loss(pooled), record.lr_bounds),
            weights=as_bytes(state),
            predictions={"val": pooled, "test": loader.pooled("test", on_test), **others},
            record=record,
            training_seconds=trained - start,
            latency_ms=latency_ms,
            rows={"val": scored, "test": len(on_test)},
            cut_short=scored < len(val) or len(on_test) < len(test),
        )

    def predict(self, model: nn.Module, rows: Tensor, deadline: float) -> Array:
        assert isinstance(model, Network)
        return infer.predict(model, self._loader, rows, deadline)

    def _complete(self, val: int, test: int) -> bool:
        """Whether so many scored rows are all that there are."""
        return (val, test) == (len(self._loader.rows["val"]), len(self._loader.rows["test"]))

    def _on_its_fold(self, network: Network, sample: Sample, deadline: float) -> Array:
        """Predictions for the training rows: NaN, but for those that its sample lacks."""
        loader = self._loader
        predictions = np.full(
            (len(loader.train_targets), network.genome.outputs), np.nan, np.float32
        )
        unseen = np.setdiff1d(np.arange(len(predictions)), sample.rows)
        done = infer.predict(network, loader, loader.sampled(Sample(unseen)), deadline)
        predictions[unseen[: len(done)]] = self._calibrated(
            network, done, loader.train_targets[unseen]
        )
        return loader.pooled("train", predictions)

    def _calibrated(self, network: Network, predictions: Array, targets: Array) -> Array:
        """Fit the network's temperature on the first rows, which have the `targets`.

        Label smoothing leaves a network too modest.
        """
        task, known = self._loader.task, predictions[: len(targets)]
        temperature = scores.fit_temperature(task, known, targets[: len(known)])
        network.temperature.fill_(temperature)
        return task.target.temper(predictions, temperature)
