"""A worker: it holds the data on its device, and carries out one task at a time."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from chimera.backbones.features import Extracted, FeatureCache, Levels, Part
from chimera.backbones.maps import MapCache
from chimera.core.schedule import grace_seconds
from chimera.core.seeds import seed_for
from chimera.core.speed import Speed, Timing
from chimera.core.tasks import Converge, Fit, Solve, TrainTask
from chimera.core.trials import Trial
from chimera.data.dataset import Dataset, Split
from chimera.metrics.tallies import Tallies
from chimera.models.anomaly.runner import PatchRunner
from chimera.models.head.runner import HeadRunner
from chimera.models.network.fitting import TRAINERS
from chimera.models.network.runner import NetworkRunner
from chimera.models.probe.runner import ProbeRunner
from chimera.models.student.lessons import Lessons
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.models.student.teacher import consult
from chimera.models.unet.runner import UNetRunner
from chimera.paper.trainer import converge
from chimera.runtime.backbones import Pass
from chimera.runtime.genome import Genome
from chimera.runtime.members import Members
from chimera.runtime.memory import ran_out
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.votes import Array
from chimera.training.device import choose_device, device_name, keep_float32_exact
from chimera.training.loader import Loader
from chimera.training.options import Training
from chimera.training.outcome import Outcome, Parent
from chimera.workers import memory
from chimera.workers.speed import measure_speed
from chimera.workers.threads import Threads


class Worker:
    """Carries out tasks. Each kind of model has a runner, with the methods `run` and `predict`."""

    def __init__(
        self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None = None
    ) -> None:
        """`backbones` are their weights, by digest."""
        keep_float32_exact()
        self._options, self._threads = options, Threads()
        self._loader = loader = Loader(data, choose_device(options.device), options.huber_delta)
        self._room = memory.capacity(loader.device)
        self._weights = dict(backbones or {})
        self._backbones = BackboneCache(lambda b: safetensors.torch.load(self._weights[b.digest]))
        self._features = FeatureCache(data.images, loader.pixels, loader.device, self._backbones)
        grace, trainers = grace_seconds(options.limit_seconds), TRAINERS | {Converge: converge}
        self._probes = ProbeRunner(loader, self._features, grace)
        self._maps = MapCache(self._features)
        self._heads = HeadRunner(loader, self._maps, grace)
        self._patches = PatchRunner(loader, self._maps, grace)
        self._networks = NetworkRunner(loader, self._backbones, options, trainers, grace)
        self._unets = data.masks and UNetRunner(data, loader, self._backbones, options)

    def _runner(self, genome: Genome) -> ProbeRunner | HeadRunner | PatchRunner | NetworkRunner:
        if genome.patches:
            return self._patches
        if genome.reader:
            return self._probes if genome.probe else self._heads
        return self._networks

    def run(
        self, task: TrainTask, parent: Parent | None, seconds_left: float = math.inf
    ) -> Outcome:
        """A task that diverges or does not fit the memory gives a failed trial, and no error."""
        start, options = time.monotonic(), self._options
        batch = task.budget.batch if isinstance(task, Fit | Solve) else options.batch_size or 64
        batch = min(batch, len(task.sample.rows if task.sample else self._loader.train_targets))
        if not self._unets and (reason := memory.too_big(task.genome, batch, self._room)):
            return Outcome(Trial(task, failure=reason))
        torch.manual_seed(seed_for(options.seed, task.key))
        keeps_maps = isinstance(task, Solve) and task.keeps_maps
        try:
            with self._on_free_cores(), self._maps.collecting() if keeps_maps else nullcontext():
                outcome = (self._unets or self._runner(task.genome)).run(
                    task, parent, start + seconds_left
                )
        except (torch.linalg.LinAlgError, np.linalg.LinAlgError, ArithmeticError) as error:
            reason = str(error).partition("\n")[0][:200]
            outcome = Outcome(Trial(task, failure=f"numerical error: {reason}"))
        except (RuntimeError, MemoryError) as error:
            if not ran_out(error):
                raise
            outcome = Outcome(Trial(task, failure="out of memory"))
        return replace(outcome, trial=replace(outcome.trial, seconds=time.monotonic() - start))

    def predict(self, genome: Genome, weights: bytes, split: Split, seconds_left: float) -> Array:
        """A trained model's predictions, for as many of the rows as the time allows."""
        rows, deadline = self._loader.rows[split], time.monotonic() + seconds_left
        [model] = Members([genome], [safetensors.torch.load(weights)], self._backbones).networks
        return self._runner(genome).predict(model.to(self._loader.device), rows, deadline)

    def tally(
        self,
        models: Sequence[tuple[Genome, bytes]],
        shares: Sequence[float],
        split: Split,
        count: int,
        seconds_left: float,
    ) -> Tallies:
        """Score an ensemble of U-Nets on a split's first rows, as far as the time allows."""
        assert self._unets
        deadline, (genomes, weights) = time.monotonic() + seconds_left, zip(*models, strict=True)
        members = Members(genomes, map(safetensors.torch.load, weights), self._backbones)
        networks: list[Any] = list(members.to(self._loader.device).networks)
        rows = self._loader.rows[split][:count].cpu().numpy()
        with self._on_free_cores():
            return self._unets.tally(networks, shares, rows, deadline)

    def add_backbones(self, backbones: Mapping[str, bytes]) -> None:
        self._weights |= backbones

    # For the plan

    def device_name(self) -> str:
        return device_name(self._loader.device)

    def measure_speed(self) -> Speed:
        if self._unets or self._loader.task.finds_anomalies:  # neither plans a network's steps
            return Speed()
        with self._threads.on_free_cores():
            return measure_speed(self._loader)

    def time_passes(self, passes: Sequence[Pass], levels: Levels) -> list[Timing]:
        with self._on_free_cores():
            return [self._features.time_batch(source, levels) for source in passes]

    # For distilling

    def consult(self, teacher: Teacher, images: Array, seconds_left: float) -> SoftTargets:
        with self._on_free_cores():
            parts = self._loader, self._features, self._backbones
            return consult(teacher, *parts, images, seconds_left)

    def teach(self, targets: SoftTargets) -> None:
        """Make every later network train as a student."""
        self._networks.distillation = Lessons(targets, self._loader, self._options.tuning).batches

    # For spreading a backbone's pass over several workers

    def lacking(self, task: Solve, workers: int) -> list[Part]:
        """The passes that this node has yet to run for a probe, in parts for so many workers."""
        assert task.sample
        scored = torch.cat([self._loader.rows["val"], self._loader.rows["test"]])
        return self._probes.fitter.lacking(task.genome, task.sample, scored, workers)

    def extract(self, part: Part, seconds_left: float) -> Extracted:
        return self._features.extract(part, time.monotonic() + seconds_left)

    def keep(self, extracted: Iterable[Extracted]) -> None:
        for part in extracted:
            self._features.keep(part)

    def _on_free_cores(self) -> AbstractContextManager[object]:
        """The number of threads changes the rounding, so an untimed job keeps it."""
        return self._threads.on_free_cores() if self._options.limit_seconds else nullcontext()
