"""Recognise that memory ran out, and try again with fewer rows."""

import errno
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_RAN_OUT = re.compile(
    "|".join(
        (
            "DefaultCPUAllocator",  # "can't allocate memory", or on Windows "not enough memory"
            "could not create a primitive(?! descriptor)",  # oneDNN; a descriptor is another matter
            "out of memory|ALLOC(ATION)?_FAILED",  # CUDA, cuBLAS and cuDNN
            "std::bad_alloc|bad allocation",  # C++, and on Windows
            "Insufficient memory",  # OpenCV
            "failed to map segment|paging file is too small",  # a library cannot be loaded
        )
    )
)


def ran_out(error: Exception) -> bool:
    """Whether an error is for lack of memory. Most libraries raise a plain RuntimeError."""
    known = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return known or bool(_RAN_OUT.search(str(error)))


def halving(run: Callable[[Any], T], batch: Any) -> Iterator[T]:
    """Yield the result for a batch, or if memory runs out, the results for its halves."""
    try:
        result = run(batch)
    except (RuntimeError, MemoryError) as error:
        if len(batch) == 1 or not ran_out(error):
            raise
    else:
        yield result
        return
    for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):  # the error held tensors
        yield from halving(run, half)
