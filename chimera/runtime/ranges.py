"""Remember the range of a model's training values, and refuse input in another unit."""

from collections.abc import Iterable

import numpy as np

from .limits import Array, Decoded
from .task import Task, ValueRange

_OVERSHOOT = 0.25  # of white, as sharp resampling may add
_FAR = 3  # widths of the training range
# This share of an image's values may lie that far out, as metal does in CT. So may a few of a tiny
# image's, as when a scaler has magnified a pixel that was nearly constant.
_OUTLIERS, _FEW = 0.01, 3
_STANDARDISED = 8  # the largest magnitude of an image that was scaled to a deviation of 1
_FAINTER = 8


def value_range(images: Iterable[Array]) -> ValueRange:
    ends = np.array([(image.min(), image.max()) for image in images], float)
    magnitudes = np.abs(ends).max(1)
    dimmest = magnitudes[magnitudes > 0].min(initial=magnitudes.max())
    return float(ends.min()), float(ends.max()), float(dimmest)


def check_range(image: Decoded, rows: Array, task: Task) -> None:
    """Refuse an image whose values are not in the model's unit. `rows` are its conformed pixels."""
    if task.value_range is None:
        return
    if image.white and task.white in (image.white, 255):  # its depth settles its range
        return
    least, most = float(image.pixels.min()), float(image.pixels.max())
    scaled = bool(image.white and task.white)
    faint = not scaled and _is_faint(image.pixels.dtype, least, most, task)
    if faint or _overshoots(rows, task, scaled):
        low, high, _ = task.value_range
        at_depth = f" ({rows.min():g} to {rows.max():g} at the model's depth)" if scaled else ""
        raise ValueError(
            f"its values run from {least:g} to {most:g}{at_depth}, but the model trained on "
            f"{low:g} to {high:g}; convert it to the range of the training images"
        )


def _overshoots(rows: Array, task: Task, scaled: bool) -> bool:
    assert task.value_range
    low, high = min(task.value_range[0], 0), max(task.value_range[1], 0)
    if white := task.white or (255 if task.dtype == "uint8" else None):
        margin = _OVERSHOOT * white
        if rows.min() < low - margin or rows.max() > max(high, white) + margin:
            return True
    if task.white and not scaled:
        return False
    margin = _FAR * (high - low)
    far = np.count_nonzero((rows < low - margin) | (rows > high + margin))
    return bool(far > max(_OUTLIERS * rows.size, _FEW))


def _is_faint(dtype: np.dtype, least: float, most: float, task: Task) -> bool:
    """Whether these are normalised or 8-bit values, for a model of much larger ones."""
    assert task.value_range
    (_, high, dimmest), magnitude = task.value_range, max(-least, most)
    if magnitude == 0:
        return False
    if dtype.kind == "f" and magnitude <= (_STANDARDISED if least < 0 else 1):
        whole_numbers = task.white or task.dtype != "float32"
        return (high if whole_numbers else dimmest) > _FAINTER * max(magnitude, 1)
    eight_bits = dtype.name in ("uint8", "int64") and least >= 0 and most <= 255  # int64 is JSON's
    return eight_bits and dimmest > 2 * 255
