"""Work on many items in parallel."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from chimera.errors import InputError

MISSING = "there is no such file"
T = TypeVar("T")
_THREADS = min(os.cpu_count() or 1, 16)
# Threads that share the interpreter's lock halve the speed on items that take less than this.
_QUICK_SECONDS, _TIMED = 4e-4, 5


def each(work: Callable[[Any], T], contents: Iterable[Any], values: int) -> Iterator[T | str]:
    """Each item's result in order, or what is wrong with it. An item has about so many values."""

    def attempt(content: Any) -> T | str:
        try:
            return work(content)
        except InputError:  # a missing extra is no fault of the file's
            raise
        except FileNotFoundError:
            return MISSING
        except (ValueError, OSError) as error:
            return " ".join(str(error).split())

    remaining, step = iter(contents), min(max(2**20 // values, 1), 256)
    for content in itertools.islice(remaining, _TIMED):
        start, result = time.monotonic(), attempt(content)
        quick = time.monotonic() - start < _QUICK_SECONDS
        yield result
        if quick and not isinstance(result, str):
            yield from map(attempt, remaining)
    chunks = iter(lambda: list(itertools.islice(remaining, step)), [])
    with ThreadPoolExecutor(_THREADS) as pool:
        while wave := list(itertools.islice(chunks, 2 * _THREADS)):
            for results in pool.map(lambda chunk: list(map(attempt, chunk)), wave):
                yield from results
