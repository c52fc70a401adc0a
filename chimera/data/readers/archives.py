"""Unpack a zip or tar archive into the cache."""

import gzip
import hashlib
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, NamedTuple

from filelock import FileLock

from chimera.data.decoding.cache import cache_folder, clear_unused
from chimera.data.decoding.decode import with_progress
from chimera.data.listing import MOST_ROWS
from chimera.data.readers.files import is_litter
from chimera.errors import ChimeraError, InputError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# An archive may expand to this many times its size, or to this many bytes.
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 2**28
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1  # bits of a zip member's flags
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, RuntimeError, NotADirectoryError, IsADirectoryError),
)
_INSTEAD = "If you trust it, unpack it yourself and give --data the folder."


class _Member(NamedTuple):
    name: str  # a folder's ends with a slash
    size: int
    is_link: bool  # or a device, or anything else that is no file or folder
    open: Callable[[], Any]  # it reads no more than `size` bytes


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def unpacked(path: Path) -> Path:
    """The folder with the archive's files. It is made again when the archive changes."""
    key = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    home, about = cache_folder() / "unpacked" / key, path.stat()
    folder = home / f"{about.st_size:x}-{about.st_mtime_ns:x}-{about.st_ctime_ns:x}"
    with path.open("rb") as file:
        try:
            home.mkdir(parents=True, exist_ok=True)
            with FileLock(home / "lock"):
                home.touch()
                if not folder.is_dir():
                    clear_unused(home.parent)
                    for stale in filter(Path.is_dir, list(home.iterdir())):
                        shutil.rmtree(stale)
                    members = _zip(file, path) if path.suffix.lower() == ".zip" else _tar(file)
                    _unpack(_checked(members, path), home / "draft")
                    (home / "draft").rename(folder)
        except InputError:
            raise
        except FileExistsError as error:
            name = os.path.relpath(error.filename, home / "draft")
            raise InputError(
                f"{name!r} in {path} would overwrite another member. If their names differ only in "
                "case, set CHIMERA_CACHE to a folder on a disk that tells them apart."
            ) from error
        except _DAMAGE as error:
            raise InputError(
                f"{path} cannot be read as an archive ({error}). Download it again, or unpack "
                "it yourself and give --data the folder."
            ) from error
        except OSError as error:
            raise ChimeraError(
                f"{path} cannot be unpacked into {home} ({error.strerror or error}). Set "
                "CHIMERA_CACHE to a folder with more room, or unpack it yourself."
            ) from error
    return folder


def _zip(file: IO[bytes], path: Path) -> Iterator[_Member]:
    archive = zipfile.ZipFile(file)
    for member in archive.infolist():
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{path} needs a password. {_INSTEAD}")
        if member.header_offset < 0:
            raise zipfile.BadZipFile("its start is missing")
        name = member.filename
        if not member.flag_bits & _UTF8_NAME:
            with suppress(UnicodeError):  # macOS and Linux write UTF-8 and do not say so
                name = name.encode("cp437").decode()
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        yield _Member(name, member.file_size, is_link, partial(archive.open, member))


def _tar(file: IO[bytes]) -> Iterator[_Member]:
    archive = tarfile.open(fileobj=file)  # noqa: SIM115 - the caller closes the file
    for member in archive:
        name = f"{member.name}/" if member.isdir() else member.name
        is_link = not (member.isfile() or member.isdir())
        yield _Member(name, member.size, is_link, partial(archive.extractfile, member))


def _checked(members: Iterable[_Member], path: Path) -> dict[str, _Member]:
    """The files by name. All are checked before one is written."""
    files, size = {}, 0
    most_bytes = max(_MOST_GROWTH * path.stat().st_size, _ALWAYS_ALLOWED)
    for count, member in enumerate(members, 1):
        place = PureWindowsPath(member.name)  # which parts at either slash
        if place.anchor or ".." in place.parts or member.is_link:
            raise InputError(
                f"{member.name!r} in {path} is a link, or leaves the archive. {_INSTEAD}"
            )
        size += max(member.size, 0)
        if size > most_bytes:
            raise InputError(
                f"{path} expands to {size:,} bytes or more, past the limit of {_MOST_GROWTH} times "
                f"its size. {_INSTEAD}"
            )
        if count > MOST_ROWS:
            raise InputError(f"{path} is past the limit of {MOST_ROWS:,} files. Use a part of it.")
        is_file = place.parts and not member.name.endswith(("/", "\\"))
        if is_file and not any(map(is_litter, place.parts)):
            files["/".join(place.parts)] = member
    return files


def _unpack(files: dict[str, _Member], folder: Path) -> None:
    """Each folder and file must be new, since some disks take `a.png` for `A.png`."""
    parents = {parent for name in files for parent in PurePosixPath(name).parents}
    try:
        for parent in sorted(parents | {PurePosixPath()}):
            (folder / parent).mkdir()
        for name, member in with_progress(files.items(), len(files), "Unpacking"):
            with member.open() as source, (folder / name).open("xb") as target:
                shutil.copyfileobj(source, target)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
