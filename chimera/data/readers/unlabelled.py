"""List the inputs of `predict`, which need no labels."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import FILTERS, LABELLING, LOCATING, Reading
from chimera.data.readers.archives import is_archive, unpacked
from chimera.data.readers.files import list_files, walk
from chimera.data.readers.filters import wanted
from chimera.data.readers.layouts import is_data_set, list_path, shown_as
from chimera.errors import InputError

_FILES_PER_LISTING = 1024


def needs_reader(path: Path, reading: Reading) -> bool:
    """Whether this is more than an image or a folder of them. A folder with neither is refused."""
    folder, others = unpacked(path) if is_archive(path) else path, list[str]()
    if is_data_set(folder) or not folder.is_dir():
        return is_data_set(folder)
    if any(map(wanted(reading), walk(folder, True, others))):
        return False
    inner = {(folder / file).parent for file in others}
    if any(map(is_data_set, inner)) or any(file.lower().endswith(".npz") for file in others):
        return True
    chosen = " that --include and --exclude leave" * bool(reading.include or reading.exclude)
    raise InputError(printable(f"There are no image files in {path}{chosen}."))


def list_inputs(inputs: Sequence[Path], reading: Reading, volumes: bool) -> Iterator[Listing]:
    """Folders are walked as they are needed, so no list of all their files is ever held."""

    def files_of(path: Path) -> Iterator[str]:
        inside = filter(wanted(reading), walk(path, volumes)) if path.is_dir() else [""]
        return (str(path / file) for file in inside)

    def apart(path: Path) -> bool:
        return is_archive(path) or needs_reader(path, reading)

    _check_options(inputs, reading)
    for is_apart, paths in itertools.groupby(inputs, apart):
        if not is_apart:
            yield from _in_parts(file for path in paths for file in files_of(path))
            continue
        for path in paths:
            if needs_reader(path, reading):
                yield list_path(path, reading, labelled=False)
            else:
                folder = unpacked(path)
                yield from (shown_as(part, folder, path) for part in _in_parts(files_of(folder)))


def _check_options(inputs: Sequence[Path], reading: Reading) -> None:
    """Refuse an option that applies to none of the inputs."""
    if not any(getattr(reading, name) for name in LOCATING):
        return
    applied = set(LABELLING)  # a file of settings may serve training too
    for path in inputs:
        if needs_reader(path, reading):
            applied |= list_path(path, reading, labelled=False).options
        elif path.is_dir() or is_archive(path):
            applied |= FILTERS
    reading.check_applied(applied, "any of the inputs")


def _in_parts(files: Iterator[str]) -> Iterator[Listing]:
    while some := list(itertools.islice(files, _FILES_PER_LISTING)):
        yield list_files(Path(), some)
