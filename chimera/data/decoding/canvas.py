"""Choose the one size, type, depth and orientation in which a data set's pixels are kept."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chimera.data.decoding.parallel import each
from chimera.data.listing import Listing
from chimera.errors import InputError
from chimera.runtime.limits import Array, Decoded, check_size
from chimera.runtime.resizing import same_proportions
from chimera.runtime.rows import as_decoded
from chimera.runtime.task import READING_VERSION
from chimera.runtime.volumes import RAS, axis_codes, has_thick_slices, turned, voxel_steps

_SAMPLED = 64
_COVERED = 0.9  # the share of the images whose shapes the default canvas makes room for
# Unless a size is given, images shrink until all fit in so many bytes, but not below _SMALL pixels.
_DEFAULT_BYTES, _SMALL, _LARGE = 4 * 2**30, 256**2, 2048**2
_DETAILED = 448  # the largest side that the portfolio reads
_SMALL_VOLUME, _LARGE_VOLUME = 64**3, 128**3


@dataclass(frozen=True)
class Layout:
    """What all rows are like. Its fields but `slices` mean what those of a `Task` do."""

    shape: tuple[int, ...]
    dtype: str
    slices: int = 1  # in a typical item
    spacing: tuple[float, ...] | None = None
    white: int | None = None
    proportions: tuple[int, ...] | None = None
    orientation: str | None = None
    zoom: float | None = None

    def holding(self, image: Decoded) -> "Layout":
        """The same size, with the channels, depth and proportions that suit this image too."""
        channels, *canvas = self.shape
        wide = np.result_type(self.dtype, image.pixels.dtype).name
        orientation = (self.orientation or axis_codes(image)) if len(canvas) == 2 else None
        orientation = None if self.zoom else orientation  # a mask is drawn on the pixels as stored
        size, proportions = _size(image, len(canvas), orientation), self.proportions
        if proportions and not same_proportions(size, proportions):
            proportions = tuple(canvas)
        return replace(
            self,
            shape=(max(channels, image.pixels.shape[3]), *canvas),
            dtype=wide if wide in ("uint8", "uint16", "int16") else "float32",
            white=max(self.white or 0, image.white or 0) or None,
            proportions=proportions,
            orientation=orientation,
        )


def _upright(image: Decoded, dims: int, orientation: str | None) -> Decoded:
    return turned(image, RAS) if dims == 3 else turned(image, orientation, for_slicing=True)


def _size(image: Decoded, dims: int, orientation: str | None) -> tuple[int, ...]:
    return _upright(image, dims, orientation).pixels.shape[3 - dims : 3]


def choose_layout(listing: Listing, size: tuple[int, ...] | None, sampled: bool = True) -> Layout:
    """Choose the layout from the items, or a sample: their usual size, unless that is too much to
    keep.
    """
    dims, sample = listing.dims, _outlines(listing, sampled)
    if listing.canvas:
        layout = Layout((1, *listing.canvas[1:]), "uint8", zoom=listing.canvas[0])
        return functools.reduce(Layout.holding, sample, layout)
    orientation = _usual_orientation(sample) if dims == 2 else None
    sample = [_upright(image, dims, orientation) for image in sample]
    shapes = np.array([image.pixels.shape[:3] for image in sample] or [(dims - 1, 32, 32)])
    sizes, usual = shapes[:, 3 - dims :], np.quantile(shapes, 0.5, axis=0, method="higher")
    proportions = tuple(usual[3 - dims :].tolist())
    if not all(same_proportions(own, proportions) for own in sizes):
        usual[3 - dims :] = _canvas(sizes)
    if dims == 2:
        usual[1:] = _with_room_for_detail(usual[1:], sizes)
    slices, height, width = usual.tolist()
    layout = Layout((1, height, width), "uint8", slices, orientation=orientation)
    for image in sample:
        layout = layout.holding(replace(image, placement=(None, None)))
    room = _DEFAULT_BYTES / (listing.count * layout.shape[0] * np.dtype(layout.dtype).itemsize)
    if dims == 3:
        steps = [(image.pixels.shape[:3], voxel_steps(image)) for image in sample]
        layout = _of_volumes(layout, np.array([s for s in steps if s[1] is not None]), size, room)
    else:
        layout = _of_images(layout, size, room)
    if layout.spacing is None:
        layout = replace(layout, proportions=proportions)
    for image in sample:
        layout = layout.holding(image)
    return layout


def _outlines(listing: Listing, sampled: bool) -> list[Decoded]:
    """Sampled items with their shapes and types, whose pixels take no memory."""

    def outline(content: Any) -> Decoded:
        image = as_decoded(listing.decode(content, READING_VERSION))
        blank = np.broadcast_to(np.zeros((), image.pixels.dtype), image.pixels.shape)
        return Decoded(blank, image.white, image.placement)

    step = max(1, listing.count // _SAMPLED) if sampled else 1
    contents = itertools.islice(listing.contents(), 0, 1 if listing.uniform else None, step)
    return [image for image in each(outline, contents, 2**20) if not isinstance(image, str)]


def _usual_orientation(sample: Sequence[Decoded]) -> str | None:
    """The most common one. Volumes that were scanned in thick slices decide, if there are any."""
    thick = [image for image in sample if has_thick_slices(image)]
    counts = Counter(filter(None, map(axis_codes, thick or sample)))
    return max(counts, key=lambda codes: (counts[codes], codes == RAS, codes), default=None)


def _canvas(sizes: Array) -> Array:
    """For mixed shapes: room for most of them, when each has the median's longest side."""
    longest = sizes.max(1, keepdims=True)
    scaled = sizes * np.quantile(longest, 0.5, method="higher") / longest
    wanted, original = (np.quantile(s, _COVERED, axis=0, method="higher") for s in (scaled, sizes))
    return np.minimum(wanted, original).round().clip(1)


def _with_room_for_detail(canvas: Array, sizes: Array) -> Array:
    """Enlarge a canvas that would shrink many images to below a size that a backbone may read."""
    scale = np.quantile((sizes / canvas).max(1), _COVERED, method="lower")
    return (canvas * max(min(scale, _DETAILED / math.sqrt(canvas.prod())), 1)).round()


def _of_images(usual: Layout, size: tuple[int, ...] | None, room: float) -> Layout:
    channels, height, width = usual.shape
    if size is None:
        scale = math.sqrt(min(max(room / usual.slices, _SMALL), _LARGE) / (height * width))
        size = (max(1, round(height * min(scale, 1))), max(1, round(width * min(scale, 1))))
    elif size[2:]:
        raise InputError("An --image-size of three sides is for volumes. Give --dims 3.")
    return replace(usual, shape=(channels, *size))


def _of_volumes(usual: Layout, placed: Array, size: tuple[int, ...] | None, room: float) -> Layout:
    """The grid covers the largest of the `placed` volumes, at their median spacing.

    Each has its shape and its steps. Where there is not the room, the finest axes coarsen first.
    """
    grid, steps = np.array([usual.slices, *usual.shape[1:]]), np.ones(3)
    if grid.min() == 1:
        raise InputError("--dims 3 is for volumes, and these images have one slice each.")
    if len(placed):
        steps = np.median(placed[:, 1], 0)
        grid = placed.prod(1).max(0) / steps
    extent, least = grid * steps, steps.min()
    while (extent / steps.clip(least)).round().prod() > min(
        max(room, _SMALL_VOLUME), _LARGE_VOLUME
    ):
        least *= 1.01
    sides = (extent / steps.clip(least)).round().clip(2).astype(int).tolist()
    if size:
        sides = [*size[:1] * 3] if len(set(size)) == 1 else [*sides[: 3 - len(size)], *size]
        try:
            check_size(*sides)
        except ValueError as error:
            raise InputError(f"--image-size is too large: {error}.") from error
    spacing = tuple((extent / sides).tolist()) if len(placed) else None
    return replace(usual, shape=(usual.shape[0], *sides), slices=1, spacing=spacing)
