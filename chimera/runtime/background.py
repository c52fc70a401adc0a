"""Fill the parts of an image that hold nothing: transparent ones, and those that are NaN."""

import numpy as np

from .limits import Array


def _opaque(pixels: Array) -> int:
    """The alpha of an opaque pixel. Floats and wide integers show it only by their values."""
    if pixels.dtype.name in ("uint8", "uint16"):
        return int(np.iinfo(pixels.dtype).max)
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        return 1
    return 255 if pixels.max() <= 255 else 65535


def is_transparency(pixels: Array) -> bool:
    """Whether the last channel is constant or marks a transparent area, and is not a band."""
    colours, alpha = pixels[..., :-1], pixels[..., -1]
    if alpha.min() == alpha.max() or _is_plain(colours):
        return True
    clear, opaque = alpha == 0, alpha == _opaque(pixels)
    partial = alpha.size - clear.sum() - opaque.sum()
    if not clear.any() or 2 * partial > alpha.size:
        return False
    return bool(opaque.sum() > partial) or _is_plain(colours[clear])


def _is_plain(colours: Array) -> bool:
    return bool((colours == colours[(0,) * (colours.ndim - 1)]).all())


def on_white(pixels: Array, premultiplied: bool = False, white: int | None = None) -> Array:
    """The colours as a viewer shows them on white. The last channel is alpha."""
    colours, alpha, white = pixels[..., :-1], pixels[..., -1:], white or _opaque(pixels)
    if alpha.min() == white:
        return colours
    cover = alpha.astype(np.float32) / white
    shown = ((colours if premultiplied else colours * cover) + white * (1 - cover)).clip(max=white)
    if pixels.dtype.kind != "f":
        shown = shown.round()
    if shown.min() == white and alpha.min() < alpha.max():
        raise ValueError(
            "it is white on a transparent ground, so it is blank on white; save it on a dark one"
        )
    return shown.astype(pixels.dtype)


def without_nan(pixels: Array) -> Array:
    """NaN becomes 0, or the lowest value if that is negative, as air is in CT."""
    if pixels.dtype.kind != "f" or not (missing := np.isnan(pixels)).any():
        return pixels
    if missing.all():
        raise ValueError("all its values are NaN")
    return np.where(missing, min(np.nanmin(pixels), 0), pixels)
