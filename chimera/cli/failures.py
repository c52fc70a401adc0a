"""Turn what the machine or the store did to a command into one message."""

import sys

from chimera.errors import ChimeraError, disk_is_full


def explained(error: Exception) -> ChimeraError | None:
    """None for a bug, whose traceback is what a report of it needs."""
    if isinstance(error, ChimeraError):
        return error
    if isinstance(error, BrokenPipeError):  # as after `| head`, which click ends quietly
        return None
    from chimera.runtime.memory import ran_out
    from chimera.workers import memory

    if ran_out(error):
        return ChimeraError(f"The memory ran out. {memory.ADVICE}")
    store = sys.modules.get("chimera.store.failures")  # else no store was opened
    if store and store.raised_by_store(error):
        return store.store_failure(error, "Then run the command again.")
    if disk_is_full(error):
        return ChimeraError(
            "The disk is full. Free some space, also in the temporary folder, and try again."
        )
    if isinstance(error, OSError) and error.filename:
        return ChimeraError(
            f"{error.filename} cannot be used: {error.strerror}. Check that path, and try again."
        )
    return None
