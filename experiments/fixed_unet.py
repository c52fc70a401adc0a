"""The rival on masks: a small U-Net on a fine-tuned ResNet-18, with no search."""

import time
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chimera.data.dataset import Dataset
from chimera.runtime.images import Array
from chimera.runtime.targets.regions import UNLABELLED
from chimera.training.device import autocast

_WIDTHS, _BATCH, _CROP, _RATE, _ENCODER_RATE = (8, 16, 32, 64), 8, 96, 0.01, 0.0005
_CPU = torch.device("cpu")


def _level(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
        *(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
    )


class _UNet(nn.Module):
    """ResNet-18's maps at strides 2, 4 and 8 are the three lower levels of its encoder."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder: Any = timm.create_model(
            "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(0, 1, 2)
        )
        self.first, skips = _level(3, _WIDTHS[0]), (_WIDTHS[0], 64, 64, 128)
        below = (*_WIDTHS[1:], 0)
        self.levels = nn.ModuleList(map(_level, np.add(skips, below).tolist(), _WIDTHS))
        self.output = nn.Conv2d(_WIDTHS[0], classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        x = (images.float().movedim(-1, 1).expand(-1, 3, -1, -1) / 255 - 0.45) / 0.225
        with autocast(_CPU):
            x = x.contiguous(memory_format=torch.channels_last)
            skips: list[Tensor] = [self.first(x), *self.encoder(x)]
            x = self.levels[-1](skips.pop())
            for level, skip in zip(list(self.levels)[-2::-1], skips[::-1], strict=True):
                x = level(torch.cat([F.interpolate(x, skip.shape[2:]), skip], 1))
            return self.output(x).float()


def _crop(image: Array, mask: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    top, left = (rng.integers(side - _CROP + 1) for side in mask.shape)
    turns, step = int(rng.integers(4)), rng.choice([1, -1])
    parts = (x[top : top + _CROP, left : left + _CROP] for x in (image, mask))
    pixels, classes = (np.rot90(x, turns)[::step] for x in parts)
    return pixels, classes


def _loss(logits: Tensor, masks: Tensor) -> Tensor:
    said = logits.softmax(1) * (masks != UNLABELLED)[:, None]
    truth = masks[:, None] == torch.arange(logits.shape[1])[:, None, None]
    dice = (2 * (said * truth).sum((0, 2, 3)) + 1) / ((said + truth).sum((0, 2, 3)) + 1)
    return F.cross_entropy(logits, masks, ignore_index=UNLABELLED) + 1 - dice[1:].mean()


def fit_and_predict(data: Dataset, rows: Array, test: Array, seconds: float) -> list[Array]:
    """The test images' classes, after training for all of these seconds."""
    assert data.masks
    network, rng = _UNet(len(data.task.names)), np.random.default_rng(0)
    network.to(memory_format=torch.channels_last)
    encoder = list(network.encoder.parameters())
    others = [weight for weight in network.parameters() if weight not in set(encoder)]
    groups = [{"params": others, "peak": _RATE}, {"params": encoder, "peak": _ENCODER_RATE}]
    optimiser, start = torch.optim.AdamW(groups, fused=True), time.monotonic()
    while (done := (time.monotonic() - start) / seconds) < 1:
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min(0.02 + done / 0.1, (1 - done) / 0.9)
        drawn = rng.choice(rows, _BATCH)
        crops = [_crop(data.images[row], data.masks.classes[row], rng) for row in drawn]
        images, masks = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        optimiser.zero_grad()
        _loss(network(images), masks.long()).backward()
        optimiser.step()
    network.eval()
    with torch.no_grad():
        logits = (network(torch.from_numpy(np.array(data.images[row : row + 1]))) for row in test)
        return [each[0].max(0).indices.byte().numpy() for each in logits]
