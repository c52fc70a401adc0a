"""Bring a decoded image or volume to a model's channels, depth, orientation and size."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np

from . import legacy
from .background import is_transparency, on_white
from .limits import Array, Decoded
from .ranges import check_range
from .resizing import centred, conform, fitted, padded, resampled, zoomed
from .task import READING_VERSION, Task
from .volumes import RAS, checked_volume, turned, voxel_steps

_LEAST_KEPT = 0.75  # of a volume that is larger than the grid


class RowLayout(Protocol):
    """The fields of a task that say what its rows are like."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def spacing(self) -> tuple[float, ...] | None: ...
    @property
    def white(self) -> int | None: ...
    @property
    def proportions(self) -> tuple[int, ...] | None: ...
    @property
    def orientation(self) -> str | None: ...
    @property
    def zoom(self) -> float | None: ...


class PastTheGrid(ValueError):
    """Too much of a volume lies outside the grid."""


def as_decoded(image: Decoded | Array) -> Decoded:
    """An array states nothing about its values."""
    return image if isinstance(image, Decoded) else Decoded(image)


def at_own_size(image: Decoded, task: Task) -> Task:
    """The task whose rows have this image's size."""
    size = turned(image, task.orientation, for_slicing=True).pixels.shape[1:3]
    return replace(task, shape=(task.shape[0], *size), zoom=1)


def model_rows(image: Decoded | Array, task: Task) -> Array:
    """The rows of a new input, made as the model's training rows were, and in their range."""
    decoded = as_decoded(image)
    if task.scanner and decoded.pixels.shape[1:3] != task.shape[1:]:
        raise ValueError("a CT model takes a reconstructed volume through `chimera ct estimate`")
    if task.segments:  # the image keeps its size
        if len(decoded.pixels) > 1:
            raise ValueError("it has several slices, and masks are for single images")
        task = at_own_size(decoded, replace(task, orientation=None))
    if task.reading_version < READING_VERSION:
        rows = legacy.to_rows(decoded, task)
    else:
        is_rgba = decoded is not image and task.dims == 2 and decoded.pixels.shape[3] == 4
        if is_rgba and task.shape[0] in (1, 3) and is_transparency(decoded.pixels):
            white = None if decoded.pixels.any() else task.white  # zeros show no range
            decoded = Decoded(on_white(decoded.pixels, white=white))
        rows = to_rows(decoded, task)
    check_range(decoded, rows, task)
    return rows


def to_rows(image: Decoded, layout: RowLayout) -> Array:
    """An item's slices for a shape of (C, H, W), or one volume for (C, D, H, W)."""
    channels, *canvas = layout.shape
    if image.with_alpha is not None and image.with_alpha.shape[3] == channels:
        image = replace(image, pixels=image.with_alpha)  # in this data, that channel is a band
    if len(canvas) == 3:
        rows = _on_grid(image, layout)[None]
    else:
        pixels = turned(image, layout.orientation, for_slicing=True).pixels
        own, zoom = pixels.shape[1:3], layout.zoom
        size = zoomed(own, zoom) if zoom else fitted(own, canvas, layout.proportions)
        rows = padded(conform(pixels, (channels, *size)), canvas)
    if image.white and layout.white and image.white != layout.white:
        return (rows.astype(float) * layout.white / image.white).astype(np.float32)
    return rows


def _on_grid(image: Decoded, layout: RowLayout) -> Array:
    """Where the grid has a spacing, the volume keeps its size in mm. Otherwise it is fitted in."""
    channels, *grid = layout.shape
    image = turned(checked_volume(image, channels), RAS)
    voxels, own = image.pixels, voxel_steps(image)
    size = voxels.shape[:3]
    if layout.spacing is None:
        return resampled(voxels, grid, np.divide(size, fitted(size, grid, layout.proportions)))
    if own is None and size == tuple(grid):
        return voxels
    if own is None:
        raise ValueError(
            f"it states no voxel spacing, and the grid has one of {_sides(layout.spacing)} mm; "
            f"give it as NIfTI or DICOM, or resample it to that grid's {_sides(grid)} voxels"
        )
    steps = np.divide(layout.spacing, own)
    kept = np.minimum(np.ceil(steps * grid), size).astype(int).tolist()
    if np.divide(kept, size).prod() < _LEAST_KEPT and not _is_blank_outside(voxels, kept):
        raise PastTheGrid(
            f"it measures {_sides(own * size)} mm, and the model reads only "
            f"{_sides(np.multiply(layout.spacing, grid))} mm; crop it to the part that matters"
        )
    return resampled(voxels, grid, steps)


def _is_blank_outside(voxels: Array, kept: list[int]) -> bool:
    content = voxels > voxels.min((0, 1, 2))
    content[centred(kept, voxels.shape[:3])] = False
    return not content.any()


def _sides(lengths: Iterable[float]) -> str:
    return " x ".join(f"{length:.4g}" for length in lengths)
