"""Train and score one job at a time."""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np
import safetensors.torch
import torch

from chimera.config import Settings
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Sample, TrainTask, Trial, seed_for
from chimera.data.dataset import Dataset, Split
from chimera.execution import memory
from chimera.execution.speed import measure_speed
from chimera.metrics import scores
from chimera.runtime.genome import Genome
from chimera.runtime.network import Network
from chimera.runtime.votes import Array, temper
from chimera.training import finetune, infer, one_cycle
from chimera.training.device import choose_device, keep_freed_memory
from chimera.training.feed import Feed
from chimera.training.inherit import build
from chimera.training.paper import train_paper
from chimera.training.record import Record

# Scoring may run past the deadline by this much, or this share of the limit, before it skips rows.
_GRACE_SECONDS, _GRACE_SHARE = 4.0, 0.03
_CAUTION = 1.1  # the time to score is estimated from a few rows
_MOST_SCORING = 0.8  # of the time left
_WARMING_SHARE = 0.03  # of the time left
_NEW_FEATURES = {"truncate", "delete", "head"}  # after these, the output layer is fitted anew
_PROBE_AFTER = 0.1  # the share of its budget that a new network trains before it is probed


@dataclass(frozen=True)
class Parent:
    """It has no bounds if it never trained on this data. A refit is given its `val` predictions."""

    weights: bytes
    lr_bounds: tuple[float, float] | None = None
    val: Array | None = None


@dataclass(frozen=True)
class Outcome:
    """A trial with its arrays. A failed one has none."""

    trial: Trial
    weights: bytes = b""
    predictions: dict[Split, Array] = field(default_factory=dict)
    record: Record | None = None
    training_seconds: float = 0.0
    latency_ms: float = 0.0  # for one image of a batch
    rows: dict[Split, int] = field(default_factory=dict)  # how many went into the predictions
    cut_short: bool = False  # the deadline left rows unscored


class Worker:
    """Built once from the data, which then stays on its device."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        keep_freed_memory()
        self._settings = settings
        self._grace = max(_GRACE_SECONDS, _GRACE_SHARE * (settings.limit_seconds or 0))
        self._feed = Feed(data, choose_device(settings.device), settings.huber_delta)
        self._room = memory.capacity(self._feed.device)

    def measure_speed(self) -> Speed:
        return measure_speed(self._feed)

    def run(self, job: TrainTask, parent: Parent | None, seconds_left: float = math.inf) -> Outcome:
        start = time.monotonic()
        batch = job.budget.batch if job.budget else self._settings.batch_size or 64
        batch = min(batch, len(job.sample.rows if job.sample else self._feed.train_targets))
        if reason := memory.too_big(job.genome, batch, self._room):
            return Outcome(Trial(job, failure=reason))
        torch.manual_seed(seed_for(self._settings.seed, job.key))
        try:
            outcome = self._run(job, parent, start + seconds_left)
        except (RuntimeError, MemoryError) as error:
            if not memory.ran_out(error):
                raise
            outcome = Outcome(Trial(job, failure="out of memory"))
        return replace(outcome, trial=replace(outcome.trial, seconds=time.monotonic() - start))

    def predict(self, genome: Genome, weights: bytes, split: Split, seconds_left: float) -> Array:
        """A trained network's predictions, for as many of the rows as the time allows."""
        network = Network(genome).to(self._feed.device)
        network.load_state_dict(safetensors.torch.load(weights))
        rows = self._feed.rows[split]
        return infer.predict(network, self._feed, rows, time.monotonic() + seconds_left)

    def _run(self, job: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        feed, settings = self._feed, self._settings
        feed.training_delta = feed.delta if job.delta is None else job.delta
        inherited = safetensors.torch.load(parent.weights) if parent else {}
        network = build(job.genome, feed, inherited)
        sample = job.sample or Sample.everything(len(feed.train_targets))
        most = job.budget.scored_rows if job.budget else None
        val = feed.rows["val"][:most]
        test = feed.rows["test"][: job.budget and job.budget.test_rows]
        soon = time.monotonic() + min(_WARMING_SHARE * (deadline - time.monotonic()), 10)
        feed.pixels.warm(torch.cat([val, feed.sampled(sample)]), job.genome, soon)
        stop = deadline
        if math.isfinite(deadline) and not (most and self._has_time_to_spare(job, deadline)):
            # Leave time for the step in flight, and for scoring. If that cannot end, a network
            # that has yet to train keeps half.
            per_row, left = infer.seconds_per_row(network, feed), deadline - time.monotonic()
            views = 2 if {"hflip", "vflip"} & set(job.adopt) and not job.genome.mirror_axes else 1
            step = 3 * per_row * (job.budget.batch if job.budget else settings.batch_size or 64)
            scoring = _CAUTION * views * per_row * (len(val) + len(test))
            share = _MOST_SCORING if job.refit or scoring < left else 1 / 2
            stop -= step + min(scoring, share * left)
        start = time.monotonic()
        if job.budget and not job.budget.steps and parent and parent.lr_bounds:
            record = Record(parent.lr_bounds)  # the job only scores its parent on more rows
        elif job.budget:
            untried = not (parent and parent.lr_bounds)
            record = self._train_one_cycle(network, job, job.budget, sample, stop, untried)
            job = replace(job, genome=network.genome)
        else:
            bounds = parent.lr_bounds if parent else None
            record = train_paper(network, feed, sample, bounds, settings, stop)
        trained = time.monotonic()

        on_val = infer.predict(
            network, feed, val[: 32 if job.refit else None], deadline + self._grace / 2
        )
        latency_ms = 1000 * (time.monotonic() - trained) / len(on_val)
        if not most and latency_ms * len(on_val) < 500:  # so brief a pass is largely set-up
            latency_ms = 1000 * infer.seconds_per_row(network, feed)
        if not np.isfinite(on_val).all():
            return Outcome(Trial(job, failure="diverged: the validation loss is not finite"))
        if parent and parent.val is not None:  # it has trained on the validation rows
            pooled, scored = parent.val, len(val)
            network.temperature.copy_(inherited["temperature"])
        else:
            if job.budget and feed.task.classifies:  # label smoothing leaves a network too modest
                seen = on_val[: len(feed.searched)]
                temperature = scores.fit_temperature(feed.task, seen, feed.val_targets[: len(seen)])
                network.temperature.fill_(temperature)
                on_val = temper(on_val, temperature)
            pooled, scored = feed.pooled("val", on_val), len(on_val)
        on_test = infer.predict(network, feed, test, deadline + self._grace)
        weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        return Outcome(
            Trial(job, feed.val_loss(pooled), record.lr_bounds),
            safetensors.torch.save(weights),
            {"val": pooled, "test": feed.pooled("test", on_test)},
            record,
            trained - start,
            latency_ms,
            {"val": scored, "test": len(on_test)},
            scored < len(val) or len(on_test) < len(test),
        )

    @staticmethod
    def _has_time_to_spare(job: TrainTask, deadline: float) -> bool:
        seconds = job.budget.seconds if job.budget else None
        return seconds is not None and time.monotonic() + 3 * seconds < deadline

    def _train_one_cycle(
        self,
        network: Network,
        job: TrainTask,
        budget: Budget,
        sample: Sample,
        stop: float,
        untried: bool,
    ) -> Record:
        settings, start = self._settings, time.monotonic()
        stop = min(stop, start + (budget.seconds or math.inf))

        def rates() -> tuple[float, float]:
            peak = settings.learning_rate or one_cycle.peak_rate(network.genome, budget, sample)
            peak = min(max(peak, settings.min_lr), settings.max_lr)
            return max(peak * one_cycle.LAST_SHARE, settings.min_lr), peak

        def train(steps: int, share: float = 1) -> Record:
            bounds = rates()
            seconds = share * (stop - time.monotonic())
            if seconds <= 0:
                return Record(bounds)
            part = Budget(max(1, steps), budget.batch, seconds if math.isfinite(stop) else None)
            return one_cycle.train_one_cycle(network, self._feed, sample, part, bounds)

        done, genome, images = 0, job.genome, budget.steps * budget.batch
        if genome.all_frozen:
            rows = finetune.fit_output(network, self._feed, sample, images, stop)
            return Record(rates(), math.ceil(rows / budget.batch), rows)
        if genome.pretrained and (untried or set(job.mutations) & _NEW_FEATURES):
            finetune.fit_output(network, self._feed, sample, min(images // 8, 1024), stop)
        if job.adopt:
            if untried and not genome.pretrained:
                done = train(round(_PROBE_AFTER * budget.steps), _PROBE_AFTER).steps
            if time.monotonic() < stop:
                adopted = {*job.genome.augment, *infer.tolerated(network, self._feed, job.adopt)}
                network.genome = replace(job.genome, augment=tuple(sorted(adopted)))
        return train(budget.steps - done)
