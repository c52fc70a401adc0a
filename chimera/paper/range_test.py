"""Leslie Smith's learning-rate range test (Smith, 2017)."""

import copy
import math
import time

import numpy as np
import torch

from chimera.core.tasks import Sample
from chimera.runtime.network import Network
from chimera.training.loader import Loader
from chimera.training.options import Training

Bounds = tuple[float, float]
Sweep = list[tuple[float, float]]  # (rate, smoothed loss)

STEPS = 60
FALLBACK = (1e-4, 1e-3)
_SMOOTHING = 0.8
_DIVERGED = 4  # times the best loss so far
_LEAST_FALL = 0.03  # a smaller fall, as a share of the first loss, is noise


def range_test(
    network: Network,
    loader: Loader,
    sample: Sample,
    batch: int,
    parent: Bounds | None,
    options: Training,
    deadline: float = math.inf,
) -> tuple[Bounds, Sweep]:
    """Train a copy at a rising rate, at most one order of magnitude beyond the parent's bounds."""

    def allowed(rate: float) -> float:
        return min(max(rate, options.min_lr), options.max_lr)

    low, high = (parent[0] / 10, parent[1] * 10) if parent else (options.min_lr, options.max_lr)
    trial = copy.deepcopy(network).train()
    optimiser = torch.optim.AdamW(trial.parameters(), fused=True)
    batches = loader.batches(sample, batch, network.genome)
    rates = np.geomspace(allowed(low), allowed(high), STEPS).tolist()
    losses = []  # they stay on the device, so that no step waits for it
    for rate in rates:
        if time.monotonic() > deadline:
            break
        loss = loader.paper_loss(trial, next(batches))
        losses.append(loss.detach())
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    sweep = _until_divergence(rates, torch.stack(losses).tolist() if losses else [])
    low, high = _bounds(sweep) or parent or FALLBACK
    return (allowed(low), allowed(high)), sweep


def _until_divergence(rates: list[float], losses: list[float]) -> Sweep:
    sweep: Sweep = []
    average = 0.0
    for step, (rate, loss) in enumerate(zip(rates, losses, strict=False), 1):
        average = _SMOOTHING * average + (1 - _SMOOTHING) * loss
        smoothed = average / (1 - _SMOOTHING**step)
        if not smoothed <= _DIVERGED * min((seen for _, seen in sweep), default=1e30):
            break
        sweep.append((rate, smoothed))
    return sweep


def _bounds(sweep: Sweep) -> Bounds | None:
    """From where the loss starts to fall, to a third of the rate at which it is lowest.

    The smoothed loss lags behind the rate, so the rate at its minimum is already too high.
    """
    if len(sweep) < 10:
        return None
    rates, losses = np.array(sweep[4:]).T  # the first averages are of too few batches
    lowest = int(losses.argmin())
    fall = losses[0] - losses[lowest]
    if fall <= _LEAST_FALL * losses[0]:
        return None
    falling = np.flatnonzero(losses[:lowest] >= losses[0] - 0.1 * fall)[-1]
    high = float(rates[lowest]) / 3
    return max(min(float(rates[falling]) / 3, high / 3), high / 100), high
