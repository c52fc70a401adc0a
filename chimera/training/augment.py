"""Augment whole N x C x H x W batches on their device, with a draw for each image."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F


def _transpose(images: Tensor) -> Tensor:
    return images.transpose(2, 3) if images.shape[2] == images.shape[3] else images


def _shift(images: Tensor, share: float) -> Tensor:
    """Move by up to `share` of the shorter side. Edges repeat, so nothing appears mirrored."""
    count, _, height, width = images.shape
    reach = max(1, round(share * min(height, width)))
    windows = F.pad(images, (reach,) * 4, "replicate").unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * reach + 1, (2, count), device=images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def _warp(images: Tensor) -> Tensor:
    """Turn by up to 15 degrees and zoom by up to 12%. Nearest pixels keep the noise's texture."""
    count, _, height, width = images.shape
    angle, zoom = 2 * torch.rand(2, count, device=images.device) - 1
    angle, zoom = angle * 0.26 * min(height, width) / max(height, width), 1 + 0.12 * zoom
    cos, sin, zero = zoom * angle.cos(), zoom * angle.sin(), torch.zeros_like(zoom)
    matrix = torch.stack([cos, -sin * height / width, zero, sin * width / height, cos, zero], 1)
    grid = F.affine_grid(matrix.view(count, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "nearest", "border", align_corners=False)


def _cutout(images: Tensor) -> Tensor:
    """Fill a square, 3/8 of the shorter side, with the image's mean."""
    count, _, height, width = images.shape
    reach = 3 / 16 * min(height, width)
    rows, columns = (
        (torch.arange(side, device=images.device) - side * centre).abs() < reach
        for side, centre in zip(
            (height, width), torch.rand(2, count, 1, device=images.device), strict=True
        )
    )
    hole = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(hole, images.mean((2, 3), keepdim=True), images)


def _noise(images: Tensor) -> Tensor:
    """Add Gaussian noise of up to 60% of the batch's spread."""
    strength = 0.6 * torch.rand(len(images), 1, 1, 1, device=images.device)
    return images + torch.randn_like(images) * strength * images.std((0, 2, 3), keepdim=True)


# In training, each of these applies to half of the images.
MIRRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "hflip": partial(torch.flip, dims=[3]),
    "vflip": partial(torch.flip, dims=[2]),
    "transpose": _transpose,
}
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = MIRRORS | {
    "warp": _warp,
    "shift": partial(_shift, share=1 / 16),
    "far-shift": partial(_shift, share=1 / 8),
    "cutout": _cutout,
    "noise": _noise,
}


def augment(images: Tensor, names: tuple[str, ...], turns: Tensor) -> Tensor:
    """Apply the named augmentations. `far-shift` replaces `shift`.

    The bits of an image's turn choose its mirrors. Counting turns up by one each epoch shows
    every mirrored view before any comes again (Jordan, 2024).
    """
    for name, transform in TRANSFORMS.items():
        if name in names and not (name == "shift" and "far-shift" in names):
            changed = transform(images.float())
            if name in MIRRORS:
                changed = torch.where((turns % 2 == 1).view(-1, 1, 1, 1), changed, images)
                turns = turns // 2
            images = changed
    return images
