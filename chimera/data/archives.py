"""Unpack a zip archive into the cache."""

import hashlib
import lzma
import os
import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from chimera.data.cache import cache_folder, clear_unused
from chimera.data.decoding import with_progress
from chimera.data.files import is_litter
from chimera.data.listing import MOST_ROWS
from chimera.errors import ChimeraError, InputError

# An archive may expand to this many times its size, or to this many bytes.
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 2**28
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1  # bits of a member's flags
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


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
                    with zipfile.ZipFile(file) as archive:
                        _unpack(archive, _members(archive, path), home / "draft")
                    (home / "draft").rename(folder)
        except InputError:
            raise
        except (*_DAMAGE, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            raise InputError(
                f"{path} cannot be read as a zip archive ({error}). Download it again, or unpack "
                "it yourself and give --data the folder."
            ) from error
        except OSError as error:
            raise ChimeraError(
                f"{path} cannot be unpacked into {home} ({error.strerror or error}). Set "
                "CHIMERA_CACHE to a folder with more room, or unpack it yourself."
            ) from error
    return folder


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """The files by name. All are checked before one is written."""
    members, instead = {}, "If you trust it, unpack it yourself and give --data the folder."
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _UTF8_NAME:  # the name's bytes, as unzip takes them
            name = os.fsdecode(name.encode("cp437"))
        place = PureWindowsPath(name)  # which parts at either slash
        if place.anchor or ".." in place.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{name!r} in {path} is a link, or leaves the archive. {instead}")
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{path} needs a password. {instead}")
        if member.header_offset < 0:
            raise zipfile.BadZipFile("its start is missing")
        if place.parts and not name.endswith(("/", "\\")) and not any(map(is_litter, place.parts)):
            members["/".join(place.parts)] = member
    size = sum(member.file_size for member in members.values())
    if size > max(_MOST_GROWTH * path.stat().st_size, _ALWAYS_ALLOWED):
        raise InputError(
            f"{path} expands to {size:,} bytes, past the limit of {_MOST_GROWTH} times its size. "
            + instead
        )
    if len(members) > MOST_ROWS:
        raise InputError(f"{path} is past the limit of {MOST_ROWS:,} files. Use a part of it.")
    return members


def _unpack(archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], folder: Path) -> None:
    """zipfile reads no more of a member than its stated size."""
    try:
        for inner in {name.rpartition("/")[0] for name in members} | {""}:
            (folder / inner).mkdir(parents=True, exist_ok=True)
        for name, member in with_progress(members.items(), len(members), "Unpacking"):
            with archive.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
