"""What a model reads of a volume: the densest square of the slices that show the most.

Most of a scan is air, and the arcs come from bone. Simulation and estimation share this code.
"""

import cv2
import numpy as np

from chimera.runtime.images import Array

_LEAST_SHARE = 0.15  # of the fullest slice's content
_QUANTILES = (0.3, 0.997)
_TOP = 220  # the grey level of the upper quantile


def density(slices: Array) -> Array:
    """Squared height above the background, so that bone outweighs soft tissue."""
    background = np.median(slices[:: max(1, len(slices) // 16), ::2, ::2])
    return np.square(np.maximum(slices.astype(np.float32) - background, 0))


def fullest_slices(contents: Array, count: int, phase: float = 0.5) -> Array:
    """Pick `count` slices, evenly among those with enough content. They may repeat."""
    full = np.flatnonzero(contents >= _LEAST_SHARE * np.quantile(contents, 0.9, method="higher"))
    return full[((np.arange(count) + phase) * len(full) / count).astype(int)]


def densest_point(dense: Array, window: float) -> tuple[int, int]:
    """The row and column about which a window of this many cells holds the most."""
    blurred = cv2.GaussianBlur(dense, (0, 0), window / 4, borderType=cv2.BORDER_CONSTANT)
    return divmod(int(blurred.argmax()), dense.shape[1])


def normalised(windows: Array) -> Array:
    """Scale each window to bytes by its own range, so that the scan's unit makes no difference.

    The lowest values are cut, since many scanners store nothing below air.
    """
    low, high = np.quantile(windows, _QUANTILES, axis=(1, 2), keepdims=True)
    reach = np.maximum(high - low, max((high - low).max() / 10, 1e-30))  # air must stay dark
    return (_TOP * (windows - low) / reach).clip(0, 255).round().astype(np.uint8)
