"""Remember the range of a model's training values, and notice input in another unit."""

import logging
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .limits import Array

log = logging.getLogger(__name__)
# The lowest and the highest value, and the largest magnitude that a dim image reaches.
ValueRange = tuple[float, float, float]
_DIM_SHARE, _FAINTER, _NAMED = 0.05, 8, 3


def value_range(images: Iterable[Array]) -> ValueRange:
    ends = np.array([(image.min(), image.max()) for image in images], float)
    dim = np.quantile(np.abs(ends).max(1), _DIM_SHARE)
    return float(ends.min()), float(ends.max()), float(dim)


class RangeWatch:
    """Counts the inputs that overshoot the range by its own width, or are far dimmer than any."""

    def __init__(self, trained: ValueRange | None) -> None:
        self._trained, self._count = trained, 0
        self._low, self._high = np.inf, -np.inf
        self._names: list[str] = []

    def passing(
        self, inputs: Iterable[Array], name: Callable[[], str] | None = None
    ) -> Iterator[Array]:
        """`name` gives that of the latest input."""
        for pixels in inputs:
            odd = self._trained and self._see(
                float(pixels.min()), float(pixels.max()), *self._trained
            )
            if odd and name and len(self._names) < _NAMED:
                self._names.append(name())
            yield pixels

    def _see(self, least: float, most: float, low: float, high: float, dim: float) -> bool:
        beyond = least < low - (high - low) or most > high + (high - low)
        if odd := beyond or 0 < max(-least, most) < dim / _FAINTER:
            self._count += 1
            self._low, self._high = min(self._low, least), max(self._high, most)
        return odd

    def warn(self) -> list[str]:
        """Logs the warning, if there is cause, and also gives it."""
        if not (self._trained and self._count):
            return []
        message = (
            f"{self._count:,} of the inputs have values from {self._low:g} to {self._high:g}, but "
            f"the model trained on {self._trained[0]:g} to {self._trained[1]:g}. Their predictions "
            "are likely wrong. Convert them to the range of the training images."
        )
        if self._names:
            more = self._count - len(self._names)
            message += f" They are: {', '.join(self._names)}" + f" and {more:,} more" * bool(more)
        log.warning(message)
        return [message]
