"""Measure how fast a device trains."""

import statistics
import time

import torch
from torch.nn import functional as F

from chimera.core.space import Space
from chimera.core.speed import Speed, step_work
from chimera.core.tasks import Budget, Sample
from chimera.models.network.designs import DESIGNS, sized
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import train_one_cycle
from chimera.runtime.genome import Genome
from chimera.runtime.linears import LinearsAsConvolutions
from chimera.runtime.shapes import cost
from chimera.training.loader import Loader


def measure_speed(loader: Loader) -> Speed:
    """Time a step with almost no work and one with plenty, to tell fixed costs from the rest."""
    batch, work = (1024, 5e11) if loader.device.type == "cuda" else (64, 1e9)
    timings = []
    for rows, most in ((2, 0.0), (batch, work)):
        genome = _network(loader, rows, most)
        timings.append((step_work(genome, rows), _step_seconds(genome, loader, rows)))
    (light_work, light), (heavy_work, heavy) = timings
    per_work = max(heavy - light, heavy / 4) / max(heavy_work - light_work, heavy_work / 2)
    per_module = max(light - per_work * light_work, light / 4) / cost(genome).modules
    return Speed(per_module=per_module, per_work=per_work, per_exact_mac=_exact_rate(loader.device))


def _exact_rate(device: torch.device) -> float:
    """The seconds of a multiply-add in a large linear layer, as a backbone's pass runs it."""
    side, times = 4096 if device.type == "cuda" else 768, []
    matrix = torch.ones(side, side, device=device)
    for _ in range(5):
        start = time.monotonic()
        with LinearsAsConvolutions():
            float(F.linear(matrix, matrix)[0, 0])
        times.append(time.monotonic() - start)
    return statistics.median(times) / side**3


def _network(loader: Loader, rows: int, work: float) -> Genome:
    genome = sized(DESIGNS[0], loader.task, Space(), lambda g: step_work(g, rows) <= work)
    return genome or Genome(loader.task.shape, len(loader.task.names))  # images of a pixel or two


def _step_seconds(genome: Genome, loader: Loader, batch: int) -> float:
    network = build(genome, loader)
    sample = Sample(Sample.everything(batch).rows % len(loader.train_targets))
    timed = 100 if loader.device.type == "cuda" else 6  # a GPU first records its step
    for steps in (2, timed):  # the first steps pay for imports and for choosing kernels
        start = time.monotonic()
        train_one_cycle(network, loader, sample, Budget(steps, batch))
    return (time.monotonic() - start) / timed
