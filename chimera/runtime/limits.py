"""What the readers share: the types that describe an input, its limits, and their errors."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# Unit vectors along the columns, rows and slices (a matrix's columns, in RAS), and the steps in mm.
Placement = tuple[Array | None, Array | None]
NOWHERE: Placement = None, None

MOST_PIXELS = 8192**2  # in one image
MOST_VOXELS = 2**28  # in one volume
TOO_MANY_PIXELS = f"it is past the limit of {MOST_PIXELS:,} pixels in an image (8192 x 8192)"


@dataclass(frozen=True)
class Decoded:
    """The pixels of an image or a volume, and what its file states about them."""

    pixels: Array  # slices x H x W x C
    # The value of white at the file's bit depth. Values with a unit, or of no depth, have none.
    white: int | None = None
    placement: Placement = NOWHERE
    # The channels as stored, if the last was taken for transparency and is not in `pixels`.
    with_alpha: Array | None = None


class TooLarge(ValueError):
    """The input may be sound, but it is past a limit."""


def check_size(slices: int, height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise TooLarge(TOO_MANY_PIXELS)
    if slices * height * width > MOST_VOXELS:
        raise TooLarge(f"it is past the limit of {MOST_VOXELS:,} voxels in a volume")


@contextmanager
def unreadable_as(problem: str) -> Iterator[None]:
    """Turn a library's failure into a ValueError. A damaged header can raise nearly anything."""
    try:
        yield
    except (TooLarge, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{problem} ({error})") from error


def import_medical(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(f"it needs {name}, from the extra 'medical'") from error
