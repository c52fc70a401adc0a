"""The paper's trainer: AdamW at a constant or cyclical rate, with early stopping."""

import copy
import itertools
import math
import time

import torch

from chimera.core.schedule import last_moment
from chimera.core.tasks import Converge, Sample
from chimera.models.network.fitting import Work
from chimera.models.network.infer import predict
from chimera.paper.range_test import Bounds, range_test
from chimera.runtime.network import Network
from chimera.training.loader import Loader, steps_per_epoch
from chimera.training.options import Training
from chimera.training.record import Record

CYCLE_EPOCHS = 4


def rate_at(epoch: float, bounds: Bounds, cyclic: bool) -> float:
    """A triangle between the bounds, or their geometric mean."""
    low, high = bounds
    if not cyclic:
        return math.sqrt(low * high)
    return high - (high - low) * abs(2 * (epoch / CYCLE_EPOCHS % 1) - 1)


def train_paper(
    network: Network,
    loader: Loader,
    sample: Sample,
    parent: Bounds | None,
    options: Training,
    deadline: float = math.inf,
) -> Record:
    """Train in place until the validation loss stalls, and keep the best epoch's weights."""
    batch = options.batch_size or 64
    cyclic = options.schedule == "cyclic" if options.schedule else loader.task.kind == "regression"
    if options.learning_rate and not cyclic:
        record = Record((options.learning_rate, options.learning_rate))
    else:
        halfway = (time.monotonic() + deadline) / 2
        bounds, sweep = range_test(network, loader, sample, batch, parent, options, halfway)
        record = Record(bounds, range_test=sweep)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    batches = loader.batches(sample, batch, network.genome)
    steps = steps_per_epoch(sample, batch)
    record.curves = {"train_loss": [], "val_loss": []}
    best_loss, best_epoch, best_weights = math.inf, 0, None
    for epoch in range(options.max_epochs):
        network.train()
        total = torch.zeros((), device=loader.device)
        for drawn in itertools.islice(batches, steps):
            if time.monotonic() > deadline:
                break
            optimiser.param_groups[0]["lr"] = rate_at(
                record.steps / steps, record.lr_bounds, cyclic
            )
            loss = loader.paper_loss(network, drawn)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
            record.steps += 1
            record.images += len(drawn[0])
        if time.monotonic() > deadline:
            break
        predictions = predict(network, loader, loader.searched, deadline)
        if len(predictions) < len(loader.searched):
            break
        val_loss = loader.val_loss(loader.pooled("val", predictions))
        if not math.isfinite(val_loss + float(total)):
            break
        record.curves["train_loss"].append(float(total) / steps)
        record.curves["val_loss"].append(val_loss)
        if val_loss < best_loss:
            best_loss, best_epoch = val_loss, epoch
            best_weights = copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= options.patience:
            break
    if best_weights:
        network.load_state_dict(best_weights)
    return record


def converge(task: Converge, work: Work) -> Record:
    """Carry out a task. If scoring cannot end in time anyway, training keeps half the time left."""
    options, stop = work.options, work.latest(work.options.batch_size or 64)
    if stop <= last_moment(work.start, work.deadline, math.inf):
        stop = (work.start + work.deadline) / 2
    return train_paper(work.network, work.loader, work.sample, work.bounds, options, stop)
