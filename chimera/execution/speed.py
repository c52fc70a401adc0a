"""Measure how fast a device trains."""

import statistics
import time

import torch
from torch.nn import functional as F

from chimera.core.speed import Speed, step_work
from chimera.core.tasks import Budget, Sample
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import cost
from chimera.spaces.designs import DESIGNS, sized
from chimera.spaces.space import Space
from chimera.training.device import LinearsAsConvolutions
from chimera.training.feed import Feed
from chimera.training.inherit import build
from chimera.training.one_cycle import train_one_cycle

_STEPS = 6


def measure_speed(feed: Feed) -> Speed:
    """Time a step with almost no work and one with plenty, to tell fixed costs from the rest."""
    batch, work = (1024, 5e11) if feed.device.type == "cuda" else (64, 1e9)
    timings = []
    for rows, most in ((2, 0.0), (batch, work)):
        genome = _network(feed, rows, most)
        timings.append((step_work(genome, rows), _step_seconds(genome, feed, rows)))
    (light_work, light), (heavy_work, heavy) = timings
    per_work = max(heavy - light, heavy / 4) / max(heavy_work - light_work, heavy_work / 2)
    per_module = max(light - per_work * light_work, light / 4) / cost(genome).modules
    return Speed(per_module=per_module, per_work=per_work, per_exact_mac=_exact_rate(feed.device))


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


def _network(feed: Feed, rows: int, work: float) -> Genome:
    genome = sized(DESIGNS[0], feed.task, Space(), lambda g: step_work(g, rows) <= work)
    return genome or Genome(feed.task.shape, len(feed.task.names))  # images of a pixel or two


def _step_seconds(genome: Genome, feed: Feed, batch: int) -> float:
    network = build(genome, feed)
    sample = Sample(Sample.everything(batch).rows % len(feed.train_targets))
    for steps in (2, _STEPS):  # the first steps pay for imports and for choosing kernels
        start = time.monotonic()
        train_one_cycle(network, feed, sample, Budget(steps, batch))
    return (time.monotonic() - start) / _STEPS
