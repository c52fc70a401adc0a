"""Read the rows of a large mapped file without keeping all that were read in memory."""

import mmap
from collections.abc import Iterable, Iterator

import numpy as np

from chimera.runtime.limits import Array

_LARGE_BYTES = 2**28


def release(images: Array) -> None:
    """Unmap the pages that were read, if this is a view of a large file. The system caches them."""
    owner: object = images
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and len(owner) > _LARGE_BYTES and hasattr(owner, "madvise"):
        owner.madvise(mmap.MADV_DONTNEED)


def each_row(images: Array, rows: Iterable[int]) -> Iterator[Array]:
    """Yield these rows in turn. Each is released when the next is asked for."""
    for row in rows:
        yield images[row]
        release(images)
