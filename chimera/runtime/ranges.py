"""Remember the range of a model's training values, and notice input in another unit."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np

from .limits import Array

log = logging.getLogger(__name__)
# The lowest and the highest value, and the largest magnitude that a dim image reaches.
ValueRange = tuple[float, float, float]
_DIM_SHARE, _FAINTER = 0.05, 8


def value_range(images: Iterable[Array]) -> ValueRange:
    ends = np.array([(image.min(), image.max()) for image in images], float)
    dim = np.quantile(np.abs(ends).max(1), _DIM_SHARE)
    return float(ends.min()), float(ends.max()), float(dim)


class RangeWatch:
    """Counts the inputs that overshoot the range by its own width, or are far dimmer than any."""

    def __init__(self, trained: ValueRange | None) -> None:
        self._trained, self._count = trained, 0
        self._low, self._high = np.inf, -np.inf

    def passing(self, inputs: Iterable[Array]) -> Iterator[Array]:
        for pixels in inputs:
            if self._trained:
                self._see(float(pixels.min()), float(pixels.max()), *self._trained)
            yield pixels

    def _see(self, least: float, most: float, low: float, high: float, dim: float) -> None:
        beyond = least < low - (high - low) or most > high + (high - low)
        if beyond or 0 < max(-least, most) < dim / _FAINTER:
            self._count += 1
            self._low, self._high = min(self._low, least), max(self._high, most)

    def warn(self) -> list[str]:
        """Logs the warning, if there is cause, and also gives it."""
        if not (self._trained and self._count):
            return []
        message = (
            f"{self._count:,} of the inputs have values from {self._low:g} to {self._high:g}, but "
            f"the model trained on {self._trained[0]:g} to {self._trained[1]:g}. Their predictions "
            "are likely wrong. Convert them to the range of the training images."
        )
        log.warning(message)
        return [message]
