"""Errors that the command line reports as one message, without a traceback."""

import importlib
from typing import Any


class ChimeraError(Exception):
    """A job could not produce a result."""

    exit_code = 1


class InputError(ChimeraError, ValueError):
    """The user's data or settings are wrong. The message names the cause and the fix."""

    exit_code = 2


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, from the extra '{extra}'. "
            f"In Chimera's folder, run: pip install '.[{extra}]'"
        ) from error
