"""Take the padding off stored images, since its edges make unrelated images look like twins."""

import math

import cv2
import numpy as np

from chimera.data.decoding.decode import image_sizes
from chimera.data.mapped import each_row
from chimera.runtime.limits import Array
from chimera.runtime.resizing import same_proportions

_SIDE, _MOST_VALUES = 48, 2**28  # of one thumbnail, and in all of them


def without_padding(images: Array, traits: Array | None) -> Array:
    """Grey squares of what N x H x W x C images show. Data of one shape is given back as it is.

    `traits` are those of the data set's readable items.
    """
    sizes = [] if traits is None else image_sizes(np.unique(traits[:, 2])).tolist()
    if all(same_proportions(size, sizes[0]) for size in sizes):
        return images
    side = min(_SIDE, math.isqrt(_MOST_VALUES // len(images)))
    squares = np.empty((len(images), side, side, 1), np.float32)
    for row, image in enumerate(each_row(images, range(len(images)))):
        grey = image.mean(2, np.float32)
        shown = grey != grey[0, 0]
        inside = grey[_between_bars(shown.any(1)), _between_bars(shown.any(0))]
        squares[row, ..., 0] = cv2.resize(inside, (side, side), interpolation=cv2.INTER_AREA)
    return squares


def _between_bars(shown: Array) -> slice:
    """Padding is equally wide on both sides, but for one pixel more at the end."""
    first, last = int(shown.argmax()), int(shown[::-1].argmax())
    return slice(min(first, last), len(shown) - min(first + 1, last))
