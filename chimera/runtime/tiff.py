"""Read a TIFF by the axes that it states."""

import io
import logging
import math
from typing import Any

import numpy as np
import tifffile

from .limits import Array, TooLarge, check_size

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a bad file gets one message, ours
_GREY, _RGB, _JPEG, _UNNAMED = 1, 2, (6, 7), 0  # values of tags
# For each value of the orientation tag: whether to transpose, and then which axes to flip.
_UPRIGHT = {
    2: (False, (2,)),
    3: (False, (1, 2)),
    4: (False, (1,)),
    5: (True, ()),
    6: (True, (2,)),
    7: (True, (1, 2)),
    8: (True, (1,)),
}


def read_measurements(encoded: bytes) -> Array | None:
    """S x H x W x C values as stored, or None if they are codes that stand for colours.

    Samples and channels make C. All other axes, such as depth, time or pages, make S.
    """
    try:
        # The options stop tifffile from opening other files that the metadata names.
        with tifffile.TiffFile(
            io.BytesIO(encoded), _multifile=False, is_mmstack=False, is_ndtiff=False
        ) as file:
            first = file.series[0]
            if _is_coded(first):
                return None
            parts = [series for series in file.series if _plane(series) == _plane(first)]
            height, width, _ = _plane(first)
            values = sum(math.prod(series.shape) for series in parts)
            check_size(math.ceil(values / (height * width * 3)), height, width)
            check_size(math.prod(first.keyframe.chunks) // 3, 1, 1)
            pixels = np.concatenate([_arranged(series) for series in parts])
    except TooLarge:
        raise
    except Exception as error:  # a damaged header can raise nearly anything
        raise ValueError(f"it is a damaged TIFF ({error})") from error
    if pixels.dtype.kind not in "buif" or not pixels.size:
        raise ValueError(f"it holds no plain numbers, but {pixels.size} of {pixels.dtype}")
    check_size(*pixels.shape[:3])
    return pixels


def _has_alpha(page: Any) -> bool:
    """One sample more than the colours need, unless the file calls it a band like the others."""
    colours = {_GREY: 1, _RGB: 3}.get(page.photometric)
    return page.samplesperpixel - 1 == colours and _UNNAMED not in page.extrasamples


def _is_coded(series: Any) -> bool:
    """Palettes, inks, JPEG, packed bits and 8-bit transparency, which a viewer has to render."""
    page = series.keyframe
    planar = page.planarconfig == 2 and page.samplesperpixel > 1 and page.bitspersample > 8
    if "C" in series.axes or planar or page.samplesperpixel > 5 or _UNNAMED in page.extrasamples:
        return False
    return bool(
        page.photometric not in (_GREY, _RGB)
        or page.compression in _JPEG
        or page.bitspersample not in (8, 16, 32, 64)
        or (page.bitspersample == 8 and _has_alpha(page))
    )


def _axes(series: Any) -> str:
    """A writer may name the axes freely. The last ones are always those of a page."""
    own = series.keyframe.axes
    return series.axes if {"Y", "X"} <= set(series.axes) else own.rjust(len(series.shape), "Q")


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
    if _has_alpha(page):
        pixels = np.delete(pixels, np.s_[page.samplesperpixel - 1 :: page.samplesperpixel], 3)
    transposed, flipped = _UPRIGHT.get(page.tags.valueof("Orientation"), (False, ()))
    return np.flip(pixels.swapaxes(1, 2) if transposed else pixels, flipped)
