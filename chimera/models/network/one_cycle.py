"""The fast recipe's trainer: one cycle of a rate that rises, then falls to almost zero."""

import itertools
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from chimera.core.schedule import Schedule
from chimera.core.tasks import Budget, Sample
from chimera.models.network import finetune
from chimera.models.network.muon import Muon
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.runtime.network import ConvBlock, Dense, Network
from chimera.training.device import adamw, autocast
from chimera.training.graphs import replayed
from chimera.training.loader import Batch, Loader, steps_per_epoch
from chimera.training.record import Record

Batches = Callable[[Sample, int, Genome], Iterator[Batch]]  # of a size, without end

SMOOTHING = 0.1
WARM_UP = 0.05
ADAM_SHARE = 1 / 5  # AdamW's rate, as a share of Muon's
UNNORMALISED_SHARE = 1 / 4  # Muon's rate where no batch norm absorbs a change of scale
LAST_SHARE = 1 / 100  # the last rate, as a share of the peak


def peak_rate(genome: Genome, budget: Budget, sample: Sample, taught: bool = False) -> float:
    """Muon's steps have a fixed size, so the rate depends on the budget and not on the network.

    Weights are rescaled at every step, so they forget in about 1 / rate ** 2 steps. Over many
    epochs, a memory of half an epoch keeps a network from learning single images by heart.
    Augmentation does part of that job.
    """
    if genome.pretrained:
        return PORTFOLIO.students.fine_tuning_rate if taught else finetune.PEAK_RATE
    rate = 0.08 * (budget.batch / 256) ** 0.35 * min(max((2500 / budget.steps) ** 0.2, 0.9), 1.8)
    epoch = steps_per_epoch(sample, budget.batch) * genome.fresh_views
    if budget.steps >= 4 * epoch:
        rate = max(rate, min(1.6 / epoch**0.5, 0.18) * (0.65 if genome.augment else 1))
    return rate


class _Optimiser:
    """Muon for convolutions and normalised hidden layers, and AdamW for the rest."""

    def __init__(self, network: Network) -> None:
        normalised: list[Tensor] = []
        plain: list[Tensor] = []
        groups = [{"params": [p for p in network.parameters() if p.ndim == 1], "share": 1.0}]
        for module in network.modules():
            if isinstance(module, ConvBlock):
                (normalised if module.conv.bias is None else plain).append(module.conv.weight)
            elif isinstance(module, Dense) and module.bias is None:
                normalised.append(module.weight)
            elif isinstance(module, Dense):  # AdamW moves an output in proportion to its inputs
                share = min(1, 128 / module.weight[0].numel()) ** 0.75
                groups.append({"params": [module.weight], "share": share})
        self.normalised, self.plain = Muon(normalised, rescale=True), Muon(plain, rescale=False)
        self.adam = adamw(groups, 0.02)

    def step(self, rate: Tensor) -> None:
        for group in self.adam.param_groups:
            group["lr"] = rate * (ADAM_SHARE * group["share"])
        self.adam.step()
        self.normalised.step(rate)
        self.plain.step(rate * UNNORMALISED_SHARE)


def train_one_cycle(
    network: Network,
    loader: Loader,
    sample: Sample,
    budget: Budget,
    bounds: tuple[float, float] | None = None,
    schedule: Schedule | None = None,
    midway: tuple[float, Callable[[], None]] | None = None,
    distillation: Batches | None = None,
) -> Record:
    """Train in place. `midway` is a point of the schedule, and what may then change the genome.

    No step asks the device for a value.
    """
    schedule = schedule or Schedule(budget, time.monotonic)
    if bounds is None:
        peak = peak_rate(network.genome, budget, sample, taught=bool(distillation))
        bounds = (peak * LAST_SHARE, peak)
    optimiser = finetune.RelativeAdam(network) if network.genome.pretrained else _Optimiser(network)
    record = Record(bounds)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = min(0.4, max(budget.batch / 640, 5 / budget.steps))
    network.train()

    def learn(rate: Tensor, images: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        with autocast(loader.device):
            outputs = network(images)
        loss = loader.loss(outputs, (images, targets, weights), 0 if distillation else SMOOTHING)
        loss.backward()
        optimiser.step(rate)
        network.zero_grad()
        return loss.detach()

    take_step, supply = replayed(learn, loader.device), distillation or loader.batches
    batches = supply(sample, budget.batch, network.genome)
    epoch = steps_per_epoch(sample, budget.batch)
    warm_up = PORTFOLIO.students.warm_up if distillation else WARM_UP
    totals: list[Tensor] = []
    for step in itertools.count():
        if (progress := schedule.progress(step)) >= 1 and step:
            break
        if midway and progress >= midway[0]:
            midway[1]()
            network.train()
            midway, batches = None, supply(sample, budget.batch, network.genome)
        height = max(0, min(progress / warm_up, (1 - progress) / (1 - warm_up)))
        rate = torch.full((), bounds[0] + (bounds[1] - bounds[0]) * height, device=loader.device)
        loss = take_step(rate, *next(batches))
        if step % epoch == 0:
            totals.append(torch.zeros((), device=loader.device))
        totals[-1] += loss
    record.steps, record.images = step, step * min(budget.batch, len(sample.rows))
    sums = torch.stack(totals).tolist()
    record.curves["train_loss"] = [
        total / min(epoch, step - index * epoch) for index, total in enumerate(sums)
    ]
    return record
