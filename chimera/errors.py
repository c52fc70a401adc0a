"""Errors that the command line reports as one message, without a traceback."""


class ChimeraError(Exception):
    """A job could not produce a result."""

    exit_code = 1


class InputError(ChimeraError, ValueError):
    """The user's data or settings are wrong. The message names the cause and the fix."""

    exit_code = 2
