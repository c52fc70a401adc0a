"""Read a TIFF by the axes that it states."""

import io
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tifffile

from .background import is_transparency, on_white, without_nan
from .limits import Array, Decoded, check_size, unreadable_as
from .pictures import WHITES, render, upright

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a bad file gets one message, ours
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY, _RGB, _JPEG, _UNNAMED, _PREMULTIPLIED = 1, 2, (6, 7), 0, 1  # values of tags


def read_tiff(encoded: bytes) -> Decoded:
    """Writers call a fourth band alpha by default, so its values decide whether it is."""
    if (samples := read_samples(encoded, is_coded)) is None:
        rendered = render(encoded)
        return Decoded(rendered, WHITES.get(rendered.dtype))
    pixels, page = without_nan(samples[0]), samples[1]
    white = WHITES.get(pixels.dtype)
    if has_alpha(page) and pixels.shape[3] == page.samplesperpixel and is_transparency(pixels):
        if pixels[..., -1].min() == pixels[..., -1].max():
            return Decoded(pixels[..., :-1], white, with_alpha=pixels)
        shown = on_white(pixels, premultiplied=_PREMULTIPLIED in page.extrasamples)
        return Decoded(shown, white, with_alpha=pixels)
    return Decoded(pixels, white)


def read_samples(encoded: bytes, coded: Callable[[Any], bool]) -> tuple[Array, Any] | None:
    """S x H x W x C values as stored, and the first page's tags. None for a `coded` series.

    Samples and channels make C. All other axes, such as depth, time or pages, make S.
    """
    # The options stop tifffile from opening other files that the metadata names.
    with (
        unreadable_as("it is a damaged TIFF"),
        tifffile.TiffFile(
            io.BytesIO(encoded), _multifile=False, is_mmstack=False, is_ndtiff=False
        ) as file,
    ):
        first = file.series[0]
        if coded(first):
            return None
        parts = [series for series in file.series if _plane(series) == _plane(first)]
        height, width, _ = _plane(first)
        values = sum(math.prod(series.shape) for series in parts)
        check_size(math.ceil(values / (height * width * 3)), height, width)
        check_size(math.prod(first.keyframe.chunks) // 3, 1, 1)
        pixels = np.concatenate([_arranged(series) for series in parts])
    if pixels.dtype.kind not in "buif" or not pixels.size:
        raise ValueError(f"it holds no plain numbers, but {pixels.size} of {pixels.dtype}")
    check_size(*pixels.shape[:3])
    return pixels, first.keyframe


def has_alpha(page: Any) -> bool:
    """One sample more than the colours need, unless the file calls it a band like the others."""
    colours = {_GREY: 1, _RGB: 3}.get(page.photometric)
    return page.samplesperpixel - 1 == colours and _UNNAMED not in page.extrasamples


def is_coded(series: Any) -> bool:
    """Whether it holds a palette, inks, JPEG or packed bits, which a viewer has to render."""
    page = series.keyframe
    planar = page.planarconfig == 2 and page.samplesperpixel > 1 and page.bitspersample > 8
    if "C" in series.axes or planar or page.samplesperpixel > 5 or _UNNAMED in page.extrasamples:
        return False
    if page.bitspersample == 8 and has_alpha(page):
        return False
    return bool(
        page.photometric not in (_GREY, _RGB)
        or page.compression in _JPEG
        or page.bitspersample not in (8, 16, 32, 64)
    )


def _axes(series: Any) -> str:
    """A writer may name the axes freely. The last ones are always those of a page."""
    stated = series.keyframe.axes
    return series.axes if {"Y", "X"} <= set(series.axes) else stated.rjust(len(series.shape), "Q")


def _plane(series: Any) -> tuple[int, int, int]:
    sizes = list(zip(_axes(series), series.shape, strict=True))
    height, width, channels = (
        math.prod(size for axis, size in sizes if axis in names) for names in ("Y", "X", "CS")
    )
    return height, width, channels


def _arranged(series: Any) -> Array:
    axes, page, values = _axes(series), series.keyframe, series.asarray(maxworkers=1)
    order = sorted(range(len(axes)), key=lambda at: "YXCS".find(axes[at]))
    pixels = values.reshape(series.shape).transpose(order).reshape(-1, *_plane(series))
    return upright(pixels, page.tags.valueof("Orientation"))
