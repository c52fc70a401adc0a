"""Keep decoded pixels on disk, so that they are decoded once and need not fit in memory."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import stat
import time
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from chimera.data.decoding.canvas import Layout
from chimera.data.decoding.decode import Index, write_pixels
from chimera.data.listing import Listing
from chimera.data.names import expanded
from chimera.data.options import Reading
from chimera.data.volumes import read_subjects
from chimera.errors import ChimeraError
from chimera.runtime.images import Array
from chimera.runtime.task import READING_VERSION

_KEPT_DAYS = 30
_ARRAYS = ("sizes", "hashes", "identities", "traits")  # of an index
_PARTS = ("decoded", "unpacked", "features", "problems", "locks")  # the cache's own folders
_DOWNLOADS = ("cifar-10-batches-py", "cifar-10-python.tar.gz", "FashionMNIST")
_ENTRY = re.compile(r"[0-9a-f]{16,}")  # the name of anything in one of the parts
_PRIVATE = 0o700


def cache_folder() -> Path:
    """The cache, which only its owner can read. A folder with other uses gets one inside it."""
    named = os.environ.get("CHIMERA_CACHE")
    folder = Path(named or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"))
    if not named:
        folder /= "chimera"
    with contextlib.suppress(OSError):  # whoever writes there will report it, and some never do
        folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
    if os.name != "posix" or not os.path.isdir(folder):  # noqa: PTH112 - it never raises
        return folder
    about = folder.stat()
    if about.st_uid == os.getuid():
        if stat.S_IMODE(about.st_mode) == _PRIVATE:
            return folder
        is_shared = about.st_mode & stat.S_ISVTX  # as /tmp is
        with contextlib.suppress(OSError):
            if not is_shared and (not named or all(map(_is_cached, folder.iterdir()))):
                folder.chmod(stat.S_IMODE(about.st_mode) & _PRIVATE)
                return folder
    return _private_inside(folder)


def _is_cached(path: Path) -> bool:
    """Whether Chimera made this file or folder."""
    if path.name not in _PARTS or path.is_symlink() or not path.is_dir():
        return path.name in _DOWNLOADS
    return all(_ENTRY.fullmatch(entry.name) for entry in path.iterdir())


def _private_inside(shared: Path) -> Path:
    folder = shared / f"chimera-{os.getuid()}"
    for part in (shared / name for name in _PARTS):  # an earlier release kept these there
        with contextlib.suppress(OSError):
            if _is_cached(part) and any(part.iterdir()) and part.stat().st_uid == os.getuid():
                part.chmod(_PRIVATE)
    try:
        folder.mkdir(_PRIVATE, exist_ok=True)
        about = folder.lstat()
    except OSError:
        return folder
    if about.st_uid != os.getuid() or not stat.S_ISDIR(about.st_mode):
        raise ChimeraError(
            f"{folder} is a link or another user's, so the cache cannot be private there. "
            "Set CHIMERA_CACHE to a folder of your own."
        )
    with contextlib.suppress(OSError):  # a read-only disk
        folder.chmod(_PRIVATE)
    return folder


def clear_unused(folder: Path) -> None:
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):  # another job may be clearing up too
            unused = entry.stat().st_mtime < time.time() - _KEPT_DAYS * 86_400
            if unused and _ENTRY.fullmatch(entry.name):
                shutil.rmtree(entry)


def decoded(listing: Listing, data: str, reading: Reading) -> tuple[Array, Index]:
    """The rows' pixels. They are mapped from the cache, unless the listing was in memory."""
    size = reading.image_size
    if not listing.files:
        whole = write_pixels(listing, size, buffer := io.BytesIO())
        return np.frombuffer(buffer.getbuffer(), whole.layout.dtype).reshape(_shape(whole)), whole
    key = hashlib.sha256(repr((READING_VERSION, expanded(data).resolve(), size)).encode())
    key.update(b"volumes" * (listing.dims == 3))
    key.update(repr(listing.canvas).encode() * bool(listing.canvas))
    folder, state = cache_folder() / "decoded" / key.hexdigest()[:16], _fingerprint(listing)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            index = _stored(folder, state)
            if not index or (index.problems and not reading.skip_bad):  # they may have passed
                index = _build(folder, state, listing, size)
            folder.touch()
            if not index.sizes.any():
                return np.empty(_shape(index), index.layout.dtype), index
            return np.memmap(folder / "pixels", index.layout.dtype, "r", 0, _shape(index)), index
    except OSError as error:
        raise ChimeraError(
            f"The decoded images cannot be kept in {folder} ({error.strerror}). "
            "Set CHIMERA_CACHE to a folder with more room, or lower --image-size."
        ) from error


def _shape(index: Index) -> tuple[int, ...]:
    channels, *size = index.layout.shape
    return int(index.sizes.sum()), *size, channels


def _fingerprint(listing: Listing) -> str:
    """The change time is part of it, since copying tools restore the modification time."""
    digest, root = hashlib.sha256(repr(_ARRAYS).encode() + listing.chosen), str(listing.root)

    def add(path: str) -> None:
        try:
            about = os.stat(path)  # noqa: PTH116 - pathlib would double the time
        except (OSError, ValueError):
            return
        digest.update(b"%d %d %d" % (about.st_size, about.st_mtime_ns, about.st_ctime_ns))
        if stat.S_ISDIR(about.st_mode):  # a DICOM series
            for inner in sorted(Path(path).glob("*")):
                if inner.is_file():
                    add(str(inner))

    for file in listing.files:
        digest.update(os.fsencode(file) + b"\0")
        add(os.path.join(root, file))  # noqa: PTH118
    return digest.hexdigest()


def _stored(folder: Path, state: str) -> Index | None:
    if not (folder / "index.npz").exists() or not (folder / "pixels").exists():
        return None
    with np.load(folder / "index.npz") as stored:
        if (about := json.loads(stored["about"].item()))["state"] != state:
            return None
        arrays = {name: stored[name] for name in stored.files if name != "about"}
    fields: list[Any] = [tuple(v) if isinstance(v, list) else v for v in about["layout"]]
    layout = Layout(*fields)
    index = Index(layout, problems=dict(about["problems"]), depths=about["depths"], **arrays)
    whole = (folder / "pixels").stat().st_size == np.prod(_shape(index)) * np.dtype(
        layout.dtype
    ).itemsize
    return index if whole else None


def _build(folder: Path, state: str, listing: Listing, size: tuple[int, ...] | None) -> Index:
    """The index is written last. A job that has the old pixels mapped keeps them."""
    folder.touch()
    clear_unused(folder.parent)
    for name in ("index.npz", "pixels"):
        (folder / name).unlink(missing_ok=True)
    try:
        with (folder / "pixels").open("wb") as file:
            index = write_pixels(listing, size, file)
    except BaseException:
        (folder / "pixels").unlink(missing_ok=True)
        raise
    about = {
        "state": state,
        "layout": astuple(index.layout),
        "problems": list(index.problems.items()),
        "depths": index.depths,
    }
    arrays: dict[str, Any] = {name: getattr(index, name) for name in _ARRAYS}
    if listing.loose:
        index = replace(index, subjects=read_subjects(listing.root, listing.files, index.problems))
        arrays |= {} if index.subjects is None else {"subjects": index.subjects}
    np.savez(folder / "draft.npz", about=json.dumps(about), **arrays)
    (folder / "draft.npz").replace(folder / "index.npz")
    return index
