"""How large an input may be, and the types that describe one."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# Unit vectors along the columns, rows and slices (a matrix's columns, in RAS), and the steps in mm.
Placement = tuple[Array | None, Array | None]
NOWHERE: Placement = None, None

MOST_PIXELS = 8192**2  # in one image
MOST_VOXELS = 2**28  # in one volume
TOO_MANY_PIXELS = f"it is past the limit of {MOST_PIXELS:,} pixels in an image (8192 x 8192)"


class TooLarge(ValueError):
    """The input may be sound, but it is past a limit."""


def check_size(slices: int, height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise TooLarge(TOO_MANY_PIXELS)
    if slices * height * width > MOST_VOXELS:
        raise TooLarge(f"it is past the limit of {MOST_VOXELS:,} voxels in a volume")
