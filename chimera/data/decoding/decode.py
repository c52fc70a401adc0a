"""Decode a listing's items in parallel, to one size and one type."""

import hashlib
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from chimera.data.decoding.canvas import Layout, choose_layout
from chimera.data.decoding.parallel import each
from chimera.data.listing import Listing, check_count
from chimera.runtime.limits import Array, Decoded
from chimera.runtime.rows import PastTheGrid, as_decoded, to_rows
from chimera.runtime.task import READING_VERSION

TRAITS = ("file size", "file format", "image size")
T = TypeVar("T")
_TALL = 2**14  # the trait "image size" is the area times this, plus the height
_EXAMPLES = 16  # of each type


@dataclass(frozen=True)
class Index:
    """What a pass found. An item with a problem has no rows."""

    layout: Layout
    sizes: Array
    hashes: Array
    identities: Array  # hashes of the pixels as they were decoded, before any resizing
    traits: Array  # items x TRAITS, as numbers
    problems: dict[int, str]
    depths: dict[str, list[int]]  # the first items of each depth, such as "8-bit" or "float32"
    subjects: Array | None = None  # of DICOM files and series: items x (patient, series)


class _Converted(NamedTuple):
    rows: Array
    hash: int
    identity: int
    traits: tuple[int, ...]
    depth: str


def with_progress(items: Iterable[T], count: int, title: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(
        items, title, count, console=console, transient=True, disable=not console.is_terminal
    )


def as_stored(rows: Array, dtype: str) -> tuple[Array, int]:
    """An item's conformed pixels in the data's type, and the hash that identifies them."""
    if rows.dtype.kind == "f" and dtype != "float32":
        rows = rows.round()
    rows = np.ascontiguousarray(rows, dtype)
    return rows, _hashed(rows)


def _hashed(pixels: Array) -> int:
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:8])


def image_sizes(trait: Array) -> Array:
    """Heights and widths, from values of the trait "image size"."""
    areas, heights = np.divmod(trait, _TALL)
    return np.column_stack([heights.clip(1), areas / heights.clip(1)])


def _depth(image: Decoded) -> str:
    return f"{image.white.bit_length()}-bit" if image.white else image.pixels.dtype.name


def write_pixels(listing: Listing, size: tuple[int, ...] | None, file: IO[bytes]) -> Index:
    """Write every item's rows. An item that the layout does not suit starts the pass again."""
    result: Index | Layout = choose_layout(listing, size)
    while isinstance(result, Layout):
        result = _write(listing, result, size, file)
    return result


def _write(
    listing: Listing, layout: Layout, size: tuple[int, ...] | None, file: IO[bytes]
) -> Index | Layout:
    """One pass. It ends early with a better layout, if an item needs one."""
    suited: dict[tuple[Any, ...], str] = {}  # the kinds of item that fit, and their depths

    def convert(content: Any) -> _Converted | Layout | PastTheGrid:
        image = as_decoded(listing.decode(content, READING_VERSION))
        pixels = image.pixels
        kind = pixels.dtype, pixels.shape, image.white
        if kind not in suited or image.placement[0] is not None:
            if (wider := layout.holding(image)) != layout:
                return wider
            suited[kind] = _depth(image)
        try:
            rows, stored = as_stored(conformed := to_rows(image, layout), layout.dtype)
        except PastTheGrid as error:
            return error
        same = conformed is pixels and rows.dtype == pixels.dtype
        (length, suffix), (_, height, width, _) = listing.file_of(content), pixels.shape
        traits = length, zlib.crc32(suffix), height * width * _TALL + height
        return _Converted(rows, stored, stored if same else _hashed(pixels), traits, suited[kind])

    file.seek(0)
    file.truncate()
    sizes, hashes = np.zeros(listing.count, np.int32), np.zeros(listing.count, np.uint64)
    identities, traits = hashes.copy(), np.zeros((listing.count, len(TRAITS)), np.int64)
    problems, depths, total = dict[int, str](), dict[str, list[int]](), 0
    results = each(convert, listing.contents(), layout.slices * math.prod(layout.shape))
    for item, result in enumerate(with_progress(results, listing.count, "Decoding")):
        if isinstance(result, PastTheGrid):  # the sample missed the largest volumes
            whole = choose_layout(listing, size, sampled=False)
            result = whole if whole != layout else str(result)
        if isinstance(result, Layout):
            return result
        if isinstance(result, str):
            problems[item] = result
            continue
        rows, hashes[item], identities[item], traits[item], depth = result
        sizes[item], total = len(rows), total + len(rows)
        check_count(total, "The data")
        if len(examples := depths.setdefault(depth, [])) < _EXAMPLES:
            examples.append(item)
        file.write(rows.data)
    return Index(layout, sizes, hashes, identities, traits, problems, depths)
