"""Train a U-Net on crops, from its parent's weights if it has one."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from chimera.core.schedule import Schedule
from chimera.core.tasks import Budget
from chimera.models.network.muon import Muon
from chimera.models.unet.crops import Sheet
from chimera.runtime.targets import Target
from chimera.runtime.trunks import Weights
from chimera.runtime.unet import UNetwork
from chimera.training.device import adamw, autocast
from chimera.training.graphs import replayed
from chimera.training.record import Record

RATE = 0.06  # Muon's, for the decoder's convolutions
_ADAM_SHARE, _BACKBONE_SHARE = 1 / 6, 1 / 150  # of that, for its other weights and the backbone's
_DECAY, _WARM_UP, _LAST_SHARE = 0.02, 0.05, 0.01


@torch.no_grad()
def inherit(child: UNetwork, parent: Weights) -> None:
    """Copy what overlaps. A new block, level or channel starts with no effect."""
    for name, new in child.state_dict().items():
        if name.startswith("encoder.") and not child.gene.tuned:
            continue
        if name in parent and new.ndim:
            old = parent[name][tuple(map(slice, new.shape))]
            new[: len(old)] = 0
            new[tuple(map(slice, old.shape))] = old
        elif name.startswith("ups.") or name.endswith(".norm.weight"):
            new.zero_()


def train(
    network: UNetwork,
    batches: Iterator[Sheet],
    target: Target,
    budget: Budget,
    rate: float,
    deadline: float,
) -> Record:
    """One cycle of a rate that rises to `rate`, and falls to almost zero."""
    device, own = network.mix.device, [network.starts, network.blocks]
    convolutions: list[Tensor] = [
        m.weight for part in own for m in part.modules() if isinstance(m, nn.Conv2d)
    ]
    backbone = list(network.encoder.parameters()) if network.encoder else []
    others = [w for w in network.parameters() if w not in {*convolutions, *backbone}]
    groups = [{"params": others, "share": _ADAM_SHARE}]
    if network.gene.tuned:
        network.encoder.requires_grad_()
        groups.append({"params": backbone, "share": _BACKBONE_SHARE})
    muon, adam = Muon(convolutions, rescale=True), adamw(groups, _DECAY)

    def learn(rate: Tensor, masks: Tensor, prepared: Tensor, *maps: Tensor) -> Tensor:
        with autocast(device):
            logits = network.decode(prepared, maps or network.encode(prepared))
        (loss := target.training_losses(logits, masks, 0, 0)).backward()
        for group in adam.param_groups:
            group["lr"] = rate * group["share"]
        adam.step()
        muon.step(rate)
        network.zero_grad()
        return loss.detach()

    network.train()
    take_step, record = replayed(learn, device), Record((_LAST_SHARE * rate, rate))
    schedule = Schedule(budget, time.monotonic, deadline)
    while (done := schedule.progress(record.steps)) < 1 or not record.steps:
        height = max(min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), _LAST_SHARE)
        take_step(torch.full((), rate * height, device=device), *next(batches))
        record.steps, record.images = record.steps + 1, record.images + budget.batch
    return record
