"""Augment whole batches of images or volumes on their device, with a draw for each image."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_WARPED = 0.5  # of the images in training


def _flip(images: Tensor, axis: int) -> Tensor:
    """Axes count from the end. One that an image lacks is left alone."""
    return images.flip(axis) if images.ndim + axis > 1 else images


def _transpose(images: Tensor, axis: int) -> Tensor:
    able = images.ndim + axis > 1 and images.shape[axis] == images.shape[axis + 1]
    return images.transpose(axis, axis + 1) if able else images


def _per_image(values: Tensor, images: Tensor) -> Tensor:
    return values.view(-1, *[1] * (images.ndim - 1))


def _shift(images: Tensor, share: float) -> Tensor:
    """Move by up to `share` of the shorter side. Edges repeat, so nothing appears mirrored."""
    count, _, *size = images.shape
    reach = max(1, round(share * min(size)))
    windows = F.pad(images, (reach,) * 2 * len(size), "replicate")
    for axis, side in enumerate(size, 2):
        windows = windows.unfold(axis, side, 1)
    corner = torch.randint(2 * reach + 1, (len(size), count), device=images.device)
    chosen: list[Any] = [torch.arange(count, device=images.device), slice(None), *corner]
    return windows[tuple(chosen)]


def _warp(images: Tensor) -> Tensor:
    """Turn by up to 15 degrees and zoom by up to 12%. Nearest pixels keep the noise's texture."""
    count, _, *size = images.shape
    planes, sides = list(itertools.combinations(range(len(size)), 2)), size[::-1]
    *angles, zoom = 2 * torch.rand(len(planes) + 1, count, device=images.device) - 1
    unit = torch.eye(len(size), device=images.device).expand(count, -1, -1)
    matrix = unit * (1 + 0.12 * zoom)[:, None, None]
    for (x, y), angle in zip(planes, angles, strict=True):
        ratio, turn = sides[y] / sides[x], unit.clone()
        angle = angle * 0.26 * min(ratio, 1 / ratio)
        turn[:, x, x] = turn[:, y, y] = angle.cos()
        turn[:, x, y], turn[:, y, x] = -angle.sin() * ratio, angle.sin() / ratio
        matrix = matrix @ turn
    grid = F.affine_grid(F.pad(matrix, (0, 1)), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "nearest", "border", align_corners=False)


def _box(images: Tensor, reaches: list[Tensor] | list[float]) -> Tensor:
    """A mask for each image, around a random centre, that reaches so far along each axis."""
    count, _, *size = images.shape
    box = torch.ones(count, 1, dtype=torch.bool, device=images.device)
    centres = torch.rand(len(size), count, 1, device=images.device)
    for side, centre, reach in zip(size, centres, reaches, strict=True):
        near = (torch.arange(side, device=images.device) - side * centre).abs() < reach
        box = box[..., None] & near.view(count, *[1] * (box.ndim - 1), side)
    return box


def _cutout(images: Tensor) -> Tensor:
    """Fill a square or a cube, 3/8 of the shorter side, with the image's mean."""
    hole = _box(images, [3 / 16 * min(images.shape[2:])] * (images.ndim - 2))
    return torch.where(hole, images.mean(tuple(range(2, images.ndim)), keepdim=True), images)


def _noise(images: Tensor) -> Tensor:
    """Add Gaussian noise of up to 60% of the batch's spread."""
    strength = 0.6 * _per_image(torch.rand(len(images), device=images.device), images)
    spread = images.std((0, *range(2, images.ndim)), keepdim=True)
    return images + torch.randn_like(images) * strength * spread


# In training, each of these applies to half of the images.
MIRRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "hflip": partial(_flip, axis=-1),
    "vflip": partial(_flip, axis=-2),
    "transpose": partial(_transpose, axis=-2),
    "dflip": partial(_flip, axis=-3),
    "dtranspose": partial(_transpose, axis=-3),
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
                changed = torch.where(_per_image(turns % 2 == 1, images), changed, images)
                turns = turns // 2
            elif name == "warp":  # resampling roughens an image, and new images will be smooth
                drawn = torch.rand(len(images), device=images.device) < _WARPED
                changed = torch.where(_per_image(drawn, images), changed, images)
            images = changed
    return images
