"""The rival on large images: two small networks on ResNet-18's feature maps, with no search."""

import math
import time
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chimera.data.dataset import Dataset
from chimera.runtime.images import Array
from chimera.training.device import autocast

_STAGES = [2, 3]  # timm's numbers for strides 8 and 16
_WIDTH, _EPOCHS, _BATCH, _RATE, _DECAY, _DROPPED = 48, 12, 16, 0.004, 0.05, 0.1
_CPU = torch.device("cpu")


class _Head(nn.Module):
    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Dropout2d(_DROPPED),
            *(nn.Conv2d(channels, _WIDTH, 1, bias=False), nn.BatchNorm2d(_WIDTH), nn.ReLU()),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, bias=False),
            *(nn.BatchNorm2d(_WIDTH), nn.ReLU()),
        )
        self.output = nn.Sequential(nn.BatchNorm1d(2 * _WIDTH), nn.Linear(2 * _WIDTH, outputs))

    def forward(self, maps: Tensor) -> Tensor:
        with autocast(_CPU):
            x = self.body(maps.movedim(-1, 1).float())
        pooled = F.max_pool2d(x, x.shape[2:]).flatten(1), x.movedim(1, -1).mean((1, 2))
        return self.output(torch.cat(pooled, 1).float())


@torch.no_grad()
def _maps(model: Any, images: Array, size: tuple[int, ...]) -> list[Tensor]:
    """Both stages' maps of these images, as N x H x W x C."""
    config = model.pretrained_cfg
    mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    x = torch.from_numpy(np.array(images)).movedim(-1, 1).float() / 255
    if x.shape[2:] != size:
        x = F.interpolate(x, size, mode="bilinear", antialias=True)
    x = ((x - mean) / std).to(memory_format=torch.channels_last)
    maps = model.forward_intermediates(x, _STAGES, stop_early=True, intermediates_only=True)
    return [stage.movedim(1, -1).half() for stage in maps]


def _largest_size(model: nn.Module, images: Array, seconds: float) -> tuple[int, ...]:
    """Up to the images' own, the size whose pass takes so many seconds."""
    own, timings = images.shape[1:3], []
    for _ in range(3):
        start = time.monotonic()
        _maps(model, images[:2], own)
        timings.append((time.monotonic() - start) / 2)
    scale = math.sqrt(seconds / len(images) / min(timings))
    return own if scale >= 1 else tuple(max(int(side * scale / 16), 1) * 16 for side in own)


def _trained(data: Dataset, maps: Tensor, rows: Array, end: float) -> _Head:
    target, start = data.task.target, time.monotonic()
    known = torch.from_numpy(target.encode(data.targets))
    known, weights = known.float() if known.ndim > 1 else known.long(), torch.ones(len(known))
    if data.task.classifies:
        weights = known[rows].bincount().clamp(min=1)[known] ** -0.5
    head = _Head(maps.shape[-1], len(data.task.names)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=_DECAY)
    per_epoch = max(len(rows) // _BATCH, 1)
    batches = [
        batch
        for _ in range(_EPOCHS)
        for batch in torch.from_numpy(rows)[torch.randperm(len(rows))].split(_BATCH)[:per_epoch]
    ]
    for step, batch in enumerate(batches):
        if (done := max(step / len(batches), (time.monotonic() - start) / (end - start))) >= 1:
            break
        optimiser.param_groups[0]["lr"] = _RATE * min(0.04 + done / 0.3, (1 - done) / 0.7, 1)
        losses = target.training_losses(head(maps[batch]), known[batch], 1, 0)
        optimiser.zero_grad()
        (losses @ weights[batch] / weights[batch].sum()).backward()
        optimiser.step()
    return head.eval()


def fit_and_predict(data: Dataset, rows: Array, test: Array, seconds: float) -> tuple[Array, int]:
    """The mean of two heads' predictions, and the root of the pass's area.

    The pass gets at most half of the seconds, and the heads share the rest.
    """
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model, end = model.to(memory_format=torch.channels_last), time.monotonic() + seconds
    size, count = _largest_size(model, data.images, seconds / 2), len(data.images)
    batches = [_maps(model, data.images[at : at + 2], size) for at in range(0, count, 2)]
    predictions = []
    for stage in range(len(_STAGES)):
        maps = torch.cat([batch[stage] for batch in batches])
        std, mean = torch.std_mean(maps[rows[:: len(rows) // 32 + 1]].float(), (0, 1, 2))
        maps.sub_(mean.half()).div_((std + 1e-3).half())
        now = time.monotonic()
        head = _trained(data, maps, rows, now + (end - now) / (len(_STAGES) - stage))
        with torch.no_grad():
            outputs = torch.cat([head(maps[at]) for at in torch.from_numpy(test).split(_BATCH)])
        predictions.append(data.task.target.decode(outputs.double().numpy()))
    mean = np.mean(predictions, 0)
    if data.task.kind == "regression":
        mean = mean.clip(data.targets[rows].min(0), data.targets[rows].max(0))
    return mean, round(math.sqrt(math.prod(size)))
