"""The rival on few images: a vote of kernel ridge regressions on three frozen backbones.

It shares no code with the product's probes.
"""

import math
import time
from typing import Any

import numpy as np
import timm
import torch
from torch.nn import functional as F

from chimera.runtime.images import Array

SIDE, _MOST_SIDE = 112, 448  # a GPU could go far beyond what these backbones know
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_DEPTHS = {
    "vit_small_patch14_dinov2.lvd142m": [5, 8, 11],
    "resnet18.a1_in1k": 3,
    "efficientnet_b0.ra_in1k": 3,
}
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_ROUNDS, _BATCH, _PATCH = 10, 32, 14


def _backbone(name: str, side: int) -> torch.nn.Module:
    size: dict[str, Any] = {"img_size": side} if "vit" in name else {}
    return timm.create_model(name, pretrained=True, num_classes=0, **size).eval().to(_DEVICE)


@torch.no_grad()
def _depths(name: str, model: Any, images: Array, side: int) -> list[torch.Tensor]:
    levels = [model.pretrained_cfg[key] for key in ("mean", "std")]
    mean, std = torch.tensor(levels, device=_DEVICE).view(2, 3, 1, 1)
    x = torch.from_numpy(images).to(_DEVICE).permute(0, 3, 1, 2) / 255
    x = (F.interpolate(x, (side, side), mode="bicubic", antialias=True) - mean) / std
    extra = {"return_prefix_tokens": True, "norm": True} if "vit" in name else {}
    found = model.forward_intermediates(x, indices=_DEPTHS[name], intermediates_only=True, **extra)
    pairs = ((depth[0], [depth[1][:, 0]]) if extra else (depth, []) for depth in found)
    return [torch.cat([x.mean((2, 3)), x.amax((2, 3)), *token], 1).cpu() for x, token in pairs]


def features(images: Array, side: int) -> list[list[Array]]:
    """For each backbone and each of its depths, a row for each 8-bit image."""
    found = []
    for name in _DEPTHS:
        model, batches = _backbone(name, side), range(0, len(images), _BATCH)
        parts = [_depths(name, model, images[at : at + _BATCH], side) for at in batches]
        found.append([torch.cat(depth).numpy() for depth in zip(*parts, strict=True)])
    return found


def highest_side(images: Array, count: int, seconds: float) -> int:
    """The side at which so many images take so long, if the time grows with the pixels."""
    taken = 0.0
    for name in _DEPTHS:
        model = _backbone(name, SIDE)
        _depths(name, model, images[:_BATCH], SIDE)  # the first run chooses kernels
        start = time.monotonic()
        _depths(name, model, images[:_BATCH], SIDE)
        taken += (time.monotonic() - start) / _BATCH * count
    return min(max(int(SIDE * math.sqrt(seconds / taken) / _PATCH), 2) * _PATCH, _MOST_SIDE)


def _sets(backbones: list[list[Array]]) -> list[Array]:
    depths = [depth for backbone in backbones for depth in backbone]
    return [*depths, *map(np.hstack, backbones), np.hstack(depths)]


def _ridge(train: Array, test: Array, targets: Array) -> tuple[Array, Array]:
    """The left-out and the test outputs."""
    centre, spread, mean = train.mean(0), train.std(0) + 1e-6, targets.mean(0)
    train, test = ((rows - centre) / spread for rows in (train, test))
    train, test = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (train, test))
    values, vectors = np.linalg.eigh(np.exp(2 * (train @ train.T - 1)).astype(float))
    fits = []
    for penalty in _PENALTIES:
        duals = vectors @ (vectors.T @ (targets - mean) / (values + penalty)[:, None])
        fits.append((duals / (vectors**2 @ (1 / (values + penalty)))[:, None], duals))
    residuals, duals = min(fits, key=lambda fit: np.square(fit[0]).sum())
    return targets - residuals, np.exp(2 * (test @ train.T - 1)) @ duals + mean


def vote(train: list[list[Array]], test: list[list[Array]], targets: Array) -> Array:
    """Test outputs, from the `features` of both splits. `targets` are one-hot, or numbers."""
    fits = [_ridge(*pair, targets) for pair in zip(_sets(train), _sets(test), strict=True)]
    left_out, tested = map(np.stack, zip(*fits, strict=True))
    chosen: list[int] = []
    for count in range(1, _ROUNDS + 1):
        means = (left_out[chosen].sum(0) + left_out) / count
        chosen.append(int(np.square(means - targets).sum((1, 2)).argmin()))
    return tested[chosen].mean(0)
