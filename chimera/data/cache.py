"""Keep decoded pixels on disk, so that they are decoded once and need not fit in memory."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import stat
import time
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from chimera.data.decoding import Index, Layout, choose_layout, write_pixels
from chimera.data.listing import Listing
from chimera.data.names import expanded
from chimera.data.options import Reading
from chimera.data.volumes import read_subjects
from chimera.errors import ChimeraError
from chimera.runtime.images import Array
from chimera.runtime.task import READING_VERSION

_KEPT_DAYS = 30
_ARRAYS = ("sizes", "hashes", "identities", "traits")  # of an index


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CHIMERA_CACHE") or shared / "chimera")


def clear_unused(folder: Path) -> None:
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):  # another job may be clearing up too
            if entry.stat().st_mtime < time.time() - _KEPT_DAYS * 86_400:
                shutil.rmtree(entry)


def decoded(listing: Listing, data: str, reading: Reading) -> tuple[Array, Index]:
    """The rows' pixels. They are mapped from the cache, unless the listing was in memory."""
    size = reading.image_size
    if not listing.files:
        whole = write_pixels(listing, choose_layout(listing, size), buffer := io.BytesIO())
        return np.frombuffer(buffer.getbuffer(), whole.layout.dtype).reshape(_shape(whole)), whole
    key = hashlib.sha256(repr((READING_VERSION, expanded(data).resolve(), size)).encode())
    key.update(b"volumes" * (listing.dims == 3))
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
    shape, dtype, slices, spacing = about["layout"]
    layout = Layout(tuple(shape), dtype, slices, spacing and tuple(spacing))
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
            index = write_pixels(listing, choose_layout(listing, size), file)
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
