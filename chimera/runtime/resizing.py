"""Resize and pad images and volumes."""

import itertools
from collections.abc import Sequence

import numpy as np

from .limits import Array
from .pictures import cv2

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_LARGEST = float(np.finfo(np.float32).max)
_CHANNELS = 4  # the most that OpenCV averages at once
ALIKE = 1.02  # proportions that differ by less than this factor count as the same


def same_proportions(size: Sequence[int], other: Sequence[int]) -> bool:
    ratios = [side / its for side, its in zip(size, other, strict=True)]
    return max(ratios) < ALIKE * min(ratios)


def fitted(
    size: Sequence[int], canvas: Sequence[int], proportions: Sequence[int] | None
) -> tuple[int, ...]:
    """The size that an image takes on the canvas, if it is first padded to these proportions."""
    if proportions is None or same_proportions(size, proportions):
        return tuple(canvas)
    ratios = np.divide(size, proportions)
    return tuple((ratios / ratios.max() * canvas).round().clip(1).astype(int).tolist())


def zoomed(size: Sequence[int], zoom: float) -> tuple[int, ...]:
    return tuple(max(round(side * zoom), 1) for side in size)


def centred(size: Sequence[int], canvas: Sequence[int]) -> tuple[slice, ...]:
    """Where an image of this size lies on the canvas."""
    starts = [(room - side) // 2 for side, room in zip(size, canvas, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, size, strict=True))


def padded(images: Array, canvas: Sequence[int]) -> Array:
    """N x H x W x C images, each in the middle of a canvas in the median colour of its border."""
    if images.shape[1:3] == tuple(canvas):
        return images
    border = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1)
    result = np.empty((len(images), *canvas, images.shape[3]), np.float32)
    result[:] = np.median(border.astype(np.float32), axis=1)[:, None, None]
    rows, columns = centred(images.shape[1:3], canvas)
    result[:, rows, columns] = images
    return result


def conform(images: Array, shape: tuple[int, ...]) -> Array:
    """N x H x W x C images, stretched to the channels and size of `shape`, which is (C, H, W)."""
    channels, height, width = shape
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise ValueError("it holds NaN or infinite values")
    if (
        images.dtype.kind == "f"
        and images.itemsize > 4
        and np.abs(images).max(initial=0) > _LARGEST
    ):
        raise ValueError(f"it holds values past {_LARGEST:.1e}, the most that float32 can hold")
    given_channels = images.shape[3]
    if given_channels != channels and {given_channels, channels} != {1, 3}:
        raise ValueError(f"the model needs images with {channels} channels, not {given_channels}")
    if images.shape[1:3] != (height, width):
        resized = np.empty((len(images), height, width, given_channels), np.float32)
        for row, first in itertools.product(
            range(len(images)), range(0, given_channels, _CHANNELS)
        ):
            part = np.s_[row, :, :, first : first + _CHANNELS]
            resized[part] = _resize(images[part], height, width)
        images = resized
    if given_channels != channels:
        images = images.repeat(3, axis=3) if given_channels == 1 else (images @ _LUMA)[..., None]
    return images


def _resize(image: Array, height: int, width: int) -> Array:
    """Stretch: an axis that shrinks is averaged, and one that grows is interpolated."""
    size, smaller = (width, height), (min(width, image.shape[1]), min(height, image.shape[0]))
    image = cv2.resize(image.astype(np.float32, order="C"), smaller, interpolation=cv2.INTER_AREA)
    if smaller == size:
        return np.atleast_3d(image)
    planes = cv2.split(image)  # OpenCV interpolates several at once with another rounding
    return np.dstack([cv2.resize(plane, size, interpolation=cv2.INTER_LINEAR) for plane in planes])


def nearest(maps: Array, size: Sequence[int]) -> Array:
    """... x H x W maps at another size. Each pixel gets the value that lies under its centre."""
    for axis, new in zip((-2, -1), size, strict=True):
        maps = maps.take(np.arange(1, 2 * new, 2) * maps.shape[axis] // (2 * new), axis)
    return maps


def resampled(voxels: Array, grid: Sequence[int], steps: Array) -> Array:
    """D x H x W x C voxels on a grid with the same centre, whose steps are so many voxels long.

    Outside the volume, the grid has its lowest value.
    """
    if voxels.shape[:3] == tuple(grid) and np.allclose(steps, 1):
        return voxels
    lowest = voxels.min((0, 1, 2)).astype(np.float32)
    voxels = voxels.astype(np.float32, order="C") - lowest
    for axis, (size, step) in enumerate(zip(grid, steps, strict=True)):
        weights = _resampling(voxels.shape[axis], size, step)
        voxels = np.moveaxis(np.tensordot(weights, voxels, (1, axis)), 0, axis)
    return voxels + lowest


def _resampling(length: int, size: int, step: float) -> Array:
    """Size x length weights. A coarser grid averages, and what lies outside gets nothing."""
    places = (np.arange(size) - (size - 1) / 2) * step + (length - 1) / 2
    weights = (1 - np.abs(places[:, None] - np.arange(length)) / max(step, 1)).clip(0)
    inside = np.abs(places - (length - 1) / 2) <= length / 2
    return (weights * (inside / weights.sum(1).clip(1e-9))[:, None]).astype(np.float32)
