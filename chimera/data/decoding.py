"""Decode a listing's items in parallel, to one size and one type."""

import hashlib
import itertools
import math
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from chimera.data.listing import Listing, check_count
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.limits import NOWHERE, check_size
from chimera.runtime.task import Task
from chimera.runtime.volumes import oriented, to_rows

MISSING = "there is no such file"
TRAITS = ("file size", "file format", "image size")
T = TypeVar("T")
_THREADS = min(os.cpu_count() or 1, 16)
_SAMPLED = 64
# Threads that share the interpreter's lock halve the speed on items that take less than this.
_QUICK_SECONDS, _TIMED = 4e-4, 5
# Unless a size is given, images shrink until all fit in so many bytes, but not below _SMALL pixels.
_DEFAULT_BYTES, _SMALL, _LARGE = 4 * 2**30, 256**2, 2048**2
_SMALL_VOLUME, _LARGE_VOLUME = 64**3, 128**3


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]  # as a task's
    dtype: str
    slices: int = 1  # in a typical item
    spacing: tuple[float, ...] | None = None

    def holding(self, pixels: Array) -> "Layout":
        """The same size, with enough channels and depth for these pixels too."""
        wide = np.result_type(self.dtype, pixels.dtype)
        dtype = wide.name if wide.name in ("uint8", "uint16", "int16") else "float32"
        return replace(
            self, shape=(max(self.shape[0], pixels.shape[3]), *self.shape[1:]), dtype=dtype
        )


@dataclass(frozen=True)
class Index:
    """What a pass found. An item with a problem has no rows."""

    layout: Layout
    sizes: Array
    hashes: Array
    identities: Array  # hashes of the pixels as they were decoded, before any resizing
    traits: Array  # items x TRAITS, as numbers
    problems: dict[int, str]
    depths: list[str]  # the types that the files have
    subjects: Array | None = None  # of loose DICOM files: items x (patient, series)


def each(work: Callable[[Any], T], contents: Iterable[Any], values: int) -> Iterator[T | str]:
    """Each item's result in order, or what is wrong with it. An item has about so many values."""

    def attempt(content: Any) -> T | str:
        try:
            return work(content)
        except InputError:  # a missing extra is no fault of the file's
            raise
        except FileNotFoundError:
            return MISSING
        except (ValueError, OSError) as error:
            return " ".join(str(error).split())

    remaining, step = iter(contents), min(max(2**20 // values, 1), 256)
    for content in itertools.islice(remaining, _TIMED):
        start, result = time.monotonic(), attempt(content)
        quick = time.monotonic() - start < _QUICK_SECONDS
        yield result
        if quick and not isinstance(result, str):
            yield from map(attempt, remaining)
    chunks = iter(lambda: list(itertools.islice(remaining, step)), [])
    with ThreadPoolExecutor(_THREADS) as pool:
        while wave := list(itertools.islice(chunks, 2 * _THREADS)):
            for results in pool.map(lambda chunk: list(map(attempt, chunk)), wave):
                yield from results


def with_progress(items: Iterable[T], count: int, title: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(
        items, title, count, console=console, transient=True, disable=not console.is_terminal
    )


def choose_layout(listing: Listing, size: tuple[int, ...] | None) -> Layout:
    """From a sample of the items: their median size, unless that would be too much to keep."""

    def outline(content: Any) -> tuple[tuple[int, ...], Array, Array | None]:
        pixels, spacing = listing.pixels(content), None
        if listing.dims == 3:
            pixels, spacing = oriented(pixels, listing.placement(content))
        return pixels.shape[:3], pixels[:1, :1, :1].copy(), spacing

    step = max(1, listing.count // _SAMPLED)
    sample = itertools.islice(listing.contents(), 0, 1 if listing.uniform else None, step)
    found = [result for result in each(outline, sample, 2**20) if not isinstance(result, str)]
    shapes = np.array([shape for shape, _, _ in found] or [(listing.dims - 1, 32, 32)])
    slices, height, width = np.quantile(shapes, 0.5, axis=0, method="higher").tolist()
    layout = Layout((1, height, width), "uint8", slices)
    for _, corner, _ in found:
        layout = layout.holding(corner)
    room = _DEFAULT_BYTES / (listing.count * layout.shape[0] * np.dtype(layout.dtype).itemsize)
    if listing.dims == 3:
        placed = [(shape, steps) for shape, _, steps in found if steps is not None]
        return _of_volumes(layout, np.array(placed), size, room)
    if size is None:
        scale = math.sqrt(min(max(room / slices, _SMALL), _LARGE) / (height * width))
        size = (max(1, round(height * min(scale, 1))), max(1, round(width * min(scale, 1))))
    elif size[2:]:
        raise InputError("An --image-size of three sides is for volumes. Give --dims 3.")
    return replace(layout, shape=(layout.shape[0], *size))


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
    return Layout((usual.shape[0], *sides), usual.dtype, 1, spacing)


def conformed(listing: Listing, content: Any, pixels: Array, layout: Layout | Task) -> Array:
    """The rows of one decoded item."""
    placement = listing.placement(content) if len(layout.shape) > 3 else NOWHERE
    return to_rows(pixels, placement, layout.shape, layout.spacing)


def as_stored(rows: Array, dtype: str) -> tuple[Array, int]:
    """An item's conformed pixels in the data's type, and the hash that identifies them."""
    if rows.dtype.kind == "f" and dtype != "float32":
        rows = rows.round()
    rows = np.ascontiguousarray(rows, dtype)
    return rows, _hashed(rows)


def _hashed(pixels: Array) -> int:
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:8])


def write_pixels(listing: Listing, layout: Layout, file: IO[bytes]) -> Index:
    """Write every item's rows. One that needs more channels or depth starts the pass again."""
    known: dict[tuple[Any, int], Layout] = {}

    def convert(content: Any) -> tuple[Array, int, int, tuple[int, ...], np.dtype[Any]] | Layout:
        pixels = listing.pixels(content)
        if (kind := (pixels.dtype, pixels.shape[3])) not in known:
            known[kind] = layout.holding(pixels)
        if known[kind] != layout:
            return known[kind]
        rows, stored = as_stored(conformed(listing, content, pixels, layout), layout.dtype)
        same = rows.shape == pixels.shape and rows.dtype == pixels.dtype
        (size, suffix), (_, height, width, _) = listing.file_of(content), pixels.shape
        traits = size, zlib.crc32(suffix), height * width * 2**14 + height
        return rows, stored, stored if same else _hashed(pixels), traits, pixels.dtype

    file.seek(0)
    file.truncate()
    sizes, hashes = np.zeros(listing.count, np.int32), np.zeros(listing.count, np.uint64)
    identities, traits = hashes.copy(), np.zeros((listing.count, len(TRAITS)), np.int64)
    problems, depths, total = {}, set(), 0
    results = each(convert, listing.contents(), layout.slices * math.prod(layout.shape))
    for item, result in enumerate(with_progress(results, listing.count, "Decoding")):
        if isinstance(result, Layout):
            return write_pixels(listing, result, file)
        if isinstance(result, str):
            problems[item] = result
            continue
        rows, hashes[item], identities[item], traits[item], depth = result
        sizes[item], total = len(rows), total + len(rows)
        check_count(total, "The data")
        depths.add(depth)
        file.write(rows.data)
    names = sorted({depth.name for depth in depths})
    return Index(layout, sizes, hashes, identities, traits, problems, names)
