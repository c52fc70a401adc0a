"""Train and score one task at a time."""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import safetensors.torch
import torch

from chimera.backbones.features import Extracted, FeatureCache, Part
from chimera.core.schedule import grace_seconds
from chimera.core.seeds import seed_for
from chimera.core.speed import Speed, Timing
from chimera.core.tasks import ALL_ROWS, Converge, Fit, Fold, Refit, Sample, Solve, TrainTask
from chimera.core.trials import Trial
from chimera.data.dataset import Dataset, Split
from chimera.metrics import scores
from chimera.models.network import infer
from chimera.models.network.fitting import HANDLERS, Work
from chimera.models.network.inherit import build
from chimera.models.probe.fitting import ProbeFitter
from chimera.models.student.loss import DistillationLoss
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.models.student.teacher import consult
from chimera.runtime.genome import Genome
from chimera.runtime.members import Members
from chimera.runtime.network import Network
from chimera.runtime.readout import ReadOut
from chimera.runtime.trunks import BackboneCache, Weights
from chimera.runtime.votes import Array
from chimera.training.device import choose_device, keep_float32_exact
from chimera.training.loader import Loader
from chimera.training.options import Training
from chimera.training.record import Record
from chimera.workers import memory
from chimera.workers.speed import measure_speed
from chimera.workers.threads import Threads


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
    predictions: dict[str, Array] = field(default_factory=dict)
    record: Record | None = None
    training_seconds: float = 0.0
    latency_ms: float = 0.0  # for one image of a batch
    rows: dict[str, int] = field(default_factory=dict)  # how many went into the predictions
    cut_short: bool = False  # the deadline left rows unscored
    passes: tuple[Timing, ...] = ()  # those that no cache had


class Worker:
    """Built once from the data, which then stays on its device."""

    def __init__(
        self, data: Dataset, options: Training, backbones: Mapping[str, bytes] | None = None
    ) -> None:
        """`backbones` are their weights, by digest."""
        keep_float32_exact()
        self._options, self._threads = options, Threads()
        self._grace = grace_seconds(options.limit_seconds, options.tuning)
        self._loader = Loader(data, choose_device(options.device), options.huber_delta)
        self._room = memory.capacity(self._loader.device)
        self._backbones = dict(backbones or {})
        self._backbone_cache = BackboneCache(
            lambda one: safetensors.torch.load(self._backbones[one.digest])
        )
        cache = FeatureCache(
            data.images, self._loader.pixels, self._loader.device, self._backbone_cache
        )
        self._probes = ProbeFitter(self._loader, cache)
        self._distillation: DistillationLoss | None = None

    def add_backbones(self, backbones: Mapping[str, bytes]) -> None:
        self._backbones |= backbones

    def consult(self, teacher: Teacher, images: Array, seconds_left: float) -> SoftTargets:
        torch.manual_seed(self._options.seed)
        cache = self._probes.cache
        with self._on_free_cores():
            return consult(teacher, self._loader, cache, self._backbone_cache, images, seconds_left)

    def teach(self, lesson: SoftTargets) -> None:
        """From now on, every network trains as a student."""
        self._distillation = DistillationLoss(lesson, self._loader, self._options.tuning)

    def lacking(self, task: Solve, workers: int) -> list[Part]:
        """The passes that this node has yet to run for a probe, in parts for so many workers."""
        assert task.sample
        scored = torch.cat(self._scored_rows(task))
        return self._probes.lacking(task.genome, task.sample, scored, workers)

    def extract(self, part: Part, seconds_left: float) -> Extracted:
        return self._probes.cache.extract(part, time.monotonic() + seconds_left)

    def keep(self, extracted: Iterable[Extracted]) -> None:
        for found in extracted:
            self._probes.cache.keep(found)

    def measure_speed(self) -> Speed:
        with self._threads.on_free_cores():
            return measure_speed(self._loader)

    def run(
        self, task: TrainTask, parent: Parent | None, seconds_left: float = math.inf
    ) -> Outcome:
        start, options = time.monotonic(), self._options
        batch = task.budget.batch if isinstance(task, Fit | Solve) else options.batch_size or 64
        batch = min(batch, len(task.sample.rows if task.sample else self._loader.train_targets))
        if reason := memory.too_big(task.genome, batch, self._room):
            return Outcome(Trial(task, failure=reason))
        torch.manual_seed(seed_for(options.seed, task.key))
        try:
            with self._on_free_cores():
                if isinstance(task, Solve) and task.genome.probe:
                    outcome = self._read_out(task, start + seconds_left)
                else:
                    outcome = self._run(task, parent, start + seconds_left)
        except (torch.linalg.LinAlgError, np.linalg.LinAlgError, ArithmeticError) as error:
            reason = str(error).partition("\n")[0][:200]
            outcome = Outcome(Trial(task, failure=f"numerical error: {reason}"))
        except (RuntimeError, MemoryError) as error:
            if not memory.ran_out(error):
                raise
            outcome = Outcome(Trial(task, failure="out of memory"))
        return replace(outcome, trial=replace(outcome.trial, seconds=time.monotonic() - start))

    def predict(self, genome: Genome, weights: bytes, split: Split, seconds_left: float) -> Array:
        """A trained network's predictions, for as many of the rows as the time allows."""
        rows, deadline = self._loader.rows[split], time.monotonic() + seconds_left
        [network] = Members(
            [genome], [safetensors.torch.load(weights)], self._backbone_cache
        ).networks
        if isinstance(network.to(self._loader.device), ReadOut):
            return self._probes.predict(network, rows, deadline)  # type: ignore[arg-type]
        return infer.predict(network, self._loader, rows, deadline)  # type: ignore[arg-type]

    def _on_free_cores(self) -> AbstractContextManager[object]:
        """The number of threads changes the rounding, so an untimed job keeps it."""
        return self._threads.on_free_cores() if self._options.limit_seconds else nullcontext()

    def _read_out(self, task: Solve, deadline: float) -> Outcome:
        """Validation rows that are in its sample get their left-out predictions."""
        loader, solver, start = self._loader, self._probes, time.monotonic()
        assert task.sample
        solver.cache.timings.clear()
        own_end = min(deadline, start + (task.budget.seconds or math.inf))
        if not (fitted := solver.fit(task.genome, task.sample, own_end)):
            failed = Trial(task, failure="its backbones' passes took too long")
            return Outcome(failed, passes=tuple(solver.cache.timings))
        network, left_out = fitted
        val, test = self._scored_rows(task)
        on_val, late = left_out[len(loader.train_targets) :], deadline + self._grace
        on_val = np.concatenate([on_val, solver.predict(network, val[len(on_val) :], late)])
        on_test, pooled = solver.predict(network, test, late), loader.pooled("val", on_val)
        state, record = network.state_dict(), Record((0.0, 0.0), 1)
        if self._complete(len(on_val), len(on_test)):
            state |= solver.familiar(network).weights
            if task.scored == ALL_ROWS or not task.parent:
                record.by_size = solver.by_size(network, task.sample, left_out)
        return Outcome(
            trial=Trial(replace(task, genome=network.genome), loader.val_loss(pooled), (0.0, 0.0)),
            weights=_saved(state),
            predictions={
                "val": pooled,
                "test": loader.pooled("test", on_test),
                "cv": loader.pooled_labelled(left_out),
            },
            record=record,
            latency_ms=1000 * solver.cache.seconds_per_row(network.genome),
            rows={"val": len(on_val), "test": len(on_test), "cv": len(left_out)},
            cut_short=len(on_val) < len(val) or len(on_test) < len(test),
            passes=tuple(solver.cache.timings),
        )

    def _scored_rows(self, task: TrainTask) -> tuple[torch.Tensor, torch.Tensor]:
        rows = self._loader.rows
        return rows["val"][: task.scored.val], rows["test"][: task.scored.test]

    def _complete(self, val: int, test: int) -> bool:
        """Whether so many scored rows are all, which a result's members need."""
        return (val, test) == (len(self._loader.rows["val"]), len(self._loader.rows["test"]))

    def _run(self, task: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        loader = self._loader
        loader.training_delta = loader.delta if task.delta is None else task.delta
        inherited = safetensors.torch.load(parent.weights) if parent else {}
        network = build(task.genome, loader, inherited, self._backbone_cache)
        sample = task.sample or Sample.everything(len(loader.train_targets))
        val, test = self._scored_rows(task)
        soon = time.monotonic() + self._grace
        loader.pixels.warm(
            torch.cat([val, loader.sampled(sample)]), task.genome, min(soon, deadline)
        )
        start, bounds = time.monotonic(), parent.lr_bounds if parent else None
        scored_rows = len(test) + len(val) * (not isinstance(task, Refit))
        scored_rows += (
            len(loader.known) // 2 * self._complete(len(val), len(test))
        )  # with no mirror
        timing = scored_rows, start, deadline
        work = Work(network, loader, sample, self._options, bounds, *timing, self._distillation)
        record = HANDLERS[type(task)](task, work)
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
                on_val = self._calibrated(
                    network, on_val, loader.val_targets[: len(loader.searched)]
                )
            pooled, scored = loader.pooled("val", on_val), len(on_val)
        on_test = infer.predict(network, loader, test, deadline + self._grace)
        if self._distillation:
            others["exam"] = self._distillation.exam(network, sample)
            record.one_image_ms = infer.one_image_ms(network.predict, loader)
        borrowed = network.borrowed()
        state = {
            name: value for name, value in network.state_dict().items() if name not in borrowed
        }
        if self._complete(scored, len(on_test)):
            state |= infer.familiar(network, loader, deadline + self._grace).weights
        return Outcome(
            trial=Trial(task, loader.val_loss(pooled), record.lr_bounds),
            weights=_saved(state),
            predictions={"val": pooled, "test": loader.pooled("test", on_test), **others},
            record=record,
            training_seconds=trained - start,
            latency_ms=latency_ms,
            rows={"val": scored, "test": len(on_test)},
            cut_short=scored < len(val) or len(on_test) < len(test),
        )

    def _on_its_fold(self, network: Network, sample: Sample, deadline: float) -> Array:
        """Predictions for the training rows: NaN, but for those that its sample lacks."""
        loader = self._loader
        found = np.full((len(loader.train_targets), network.genome.outputs), np.nan, np.float32)
        unseen = np.setdiff1d(np.arange(len(found)), sample.rows)
        said = infer.predict(network, loader, loader.sampled(Sample(unseen)), deadline)
        found[unseen[: len(said)]] = self._calibrated(network, said, loader.train_targets[unseen])
        return loader.pooled("train", found)

    def _calibrated(self, network: Network, said: Array, targets: Array) -> Array:
        """Label smoothing leaves a network too modest. The first rows have the `targets`."""
        task, seen = self._loader.task, said[: len(targets)]
        temperature = scores.fit_temperature(task, seen, targets[: len(seen)])
        network.temperature.fill_(temperature)
        return task.target.temper(said, temperature)


def _saved(state: Weights) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in state.items()})
