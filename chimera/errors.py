"""Errors that the command line reports as one message, without a traceback."""

import errno
import importlib
import re
from typing import Any

_FULL = re.compile(
    "No space left|disk is full|quota exceeded|File too large|not enough space on the disk"
)


class ChimeraError(Exception):
    """A job could not produce a result."""

    exit_code = 1


class InputError(ChimeraError, ValueError):
    """The user's data or settings are wrong. The message names the cause and the fix."""

    exit_code = 2


class ChangedData(InputError):
    """The data, as it is read and split now, is not what a stored job had."""


class Interrupted(ChimeraError):
    """A signal ended a job early. `result` is its best ensemble so far, if it has one."""

    def __init__(self, message: str, signal: int, result: Any) -> None:
        super().__init__(message)
        self.exit_code, self.result = 128 + signal, result


def disk_is_full(error: Exception) -> bool:
    """Whether an error means a full disk.

    Its text counts too, since libraries wrap the system's error in their own.
    """
    return getattr(error, "errno", None) == errno.ENOSPC or bool(_FULL.search(str(error)))


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, from the extra '{extra}'. "
            f"In Chimera's folder, run: pip install '.[{extra}]'"
        ) from error
