"""Let Ctrl-C and SIGTERM stop a job's training, but never a write to the store."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from chimera.core.trials import Stop

log = logging.getLogger(__name__)


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._training = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Python gives signals to the main thread alone."""
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A signal, now or earlier, ends what is inside with `Stop`."""
        try:
            self._training = True
            if self.received:
                raise Stop
            yield
        except KeyboardInterrupt:
            raise Stop from None
        finally:
            self._training = False

    def _handle(self, number: int, _frame: object) -> None:
        insists = self.received == number == signal.SIGINT
        self.received = number
        if self._training or insists:
            self._training = False
            raise KeyboardInterrupt
