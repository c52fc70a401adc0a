"""Write a user's output whole, or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chimera.errors import ChimeraError, InputError, disk_is_full


@contextmanager
def whole(output: Path) -> Iterator[Path]:
    """Gives where to write the file or folder, which then takes the place of `output`.

    Files that are written beside that draft move too, and before it.
    """
    try:
        if output.exists() and not (output.is_file() or output.is_dir()):
            yield output  # a pipe or a device, which holds nothing to lose
            return
        place = output.resolve()  # a link stays one
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft", dir=place.parent) as scratch:
            yield (draft := Path(scratch, place.name))
            _flush(Path(scratch))
            for entry in sorted(Path(scratch).iterdir(), key=lambda entry: entry == draft):
                _move(entry, place.with_name(entry.name))
    except OSError as error:
        if disk_is_full(error):
            raise ChimeraError(
                f"{output} was not written, because the disk is full. Nothing there has changed. "
                "Free some space, or give another path."
            ) from error
        reason = error.strerror or error
        raise InputError(f"{output} cannot be written: {reason}. Give another path.") from error


def _flush(folder: Path) -> None:
    """A network disk may report only now that it is full."""
    for path in folder.rglob("*"):
        if path.is_file() and os.access(path, os.W_OK):
            with path.open("r+b") as file:  # Windows flushes only what is open for writing
                os.fsync(file.fileno())


def _move(draft: Path, place: Path) -> None:
    if place.is_file():
        shutil.copymode(place, draft)
    elif place.is_dir() and draft.is_dir():
        place.rmdir()  # Windows replaces no folder, not even an empty one
    draft.replace(place)
