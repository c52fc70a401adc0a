"""Make Ctrl-C exit with 130 at every moment. A job in progress puts its own handler on top."""

import itertools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

INTERRUPTED = 128 + signal.SIGINT


@contextmanager
def exit_on_interrupt(owns_process: bool) -> Iterator[None]:
    """Whatever a library turns the interrupt into, and even if it swallows it."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        if owns_process and _loading_command(frame):
            _leave(number, frame)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except BaseException:
        if not pressed:
            raise
    finally:  # Python takes a second to unload torch, and ignores an exception meanwhile
        signal.signal(signal.SIGINT, _leave if owns_process else signal.default_int_handler)
    if pressed:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)


def was_interrupted(error: BaseException | None) -> bool:
    """Whether this error arose from Ctrl-C."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _loading_command(frame: FrameType | None) -> bool:
    """There is nothing to clear up yet, and an exception in torch's import can abort Python."""
    modules = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frame)][::-1]
    return any(
        caller.startswith(("chimera.cli.", "chimera.commands.models")) and "importlib" in callee
        for caller, callee in itertools.pairwise(modules)
    )


def _leave(number: int, frame: FrameType | None) -> None:
    os.write(2, b"Interrupted.\n")
    os._exit(INTERRUPTED)
