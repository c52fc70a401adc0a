"""Leave to other programs the cores that they keep busy.

torch's threads wait for each other after every operation. If one has to share its core, all
wait for the scheduler, and training is many times slower than with fewer threads.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

_LEAST_SECONDS = 0.5  # the system counts time in hundredths of a second


def _others_seconds() -> float:
    """The CPU time of all other processes, but for those that run at a low priority."""
    times = psutil.cpu_times()
    return times.user + times.system - time.process_time()


class Threads:
    def __init__(self) -> None:
        self._free = float(psutil.cpu_count() or 1)
        self._since, self._others = time.monotonic(), _others_seconds()

    @contextmanager
    def on_free_cores(self) -> Iterator[None]:
        """Use as many threads as there were free cores since the load was last measured."""
        now, others, most = time.monotonic(), _others_seconds(), torch.get_num_threads()
        if now - self._since >= _LEAST_SECONDS:
            self._free = (psutil.cpu_count() or 1) - (others - self._others) / (now - self._since)
            self._since, self._others = now, others
        torch.set_num_threads(min(max(round(self._free), 1), most))
        try:
            yield
        finally:
            torch.set_num_threads(most)
