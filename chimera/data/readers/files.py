"""Find image and volume files, and read one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from chimera.data import volumes
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.errors import import_extra
from chimera.runtime import legacy
from chimera.runtime.dicom import UNREADABLE, has_dicom_mark, read_dicom
from chimera.runtime.images import decode
from chimera.runtime.limits import Decoded
from chimera.runtime.nifti import read_nifti
from chimera.runtime.task import READING_VERSION

MOST_BYTES = 2**30
# These cannot be decoded. They are listed so that they are named, and not passed over.
_UNREAD_VOLUMES = (".mha", ".mhd", ".nrrd", ".nhdr", ".mgh", ".mgz", ".mnc")
_UNREAD_IMAGES = (".jxl", ".czi", ".nd2", ".lif", ".svs", ".ndpi")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif"),
    *(*volumes.NIFTI, *volumes.DICOM, *_UNREAD_VOLUMES, *_UNREAD_IMAGES),
)


def is_litter(name: str) -> bool:
    """What file managers, archivers and notebooks leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem_of(file: str) -> str:
    """The file's name without its extension, if that is an image's."""
    if not is_image_name(file):
        return file
    return file[:-7] if file[-3:].lower() == ".gz" else file.rpartition(".")[0]


def walk(root: Path, whole_series: bool = False, others: list[str] | None = None) -> Iterator[str]:
    """The images under a folder, relative to it and in order. Other files go to `others`.

    With `whole_series`, a folder of DICOM files is one entry.
    """

    def visit(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in above:  # a link that leads in a circle
            return
        with os.scandir(folder) as entries:
            children = sorted((e.name, _is_folder(e)) for e in entries if not is_litter(e.name))
        names = [name for name, is_folder in children if not is_folder]
        if whole_series and volumes.is_series(Path(folder), names):
            yield prefix
            return
        for name in names:
            if is_image_name(name) or (
                volumes.may_be_dicom(name) and volumes.is_dicom(Path(folder, name))
            ):
                yield prefix + name
            elif others is not None:
                others.append(prefix + name)
        for name in (name for name, is_folder in children if is_folder):
            yield from visit(f"{folder}/{name}", f"{prefix}{name}/", (*above, real))

    return visit(str(root), "", ())


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def read_file(path: Path, version: int = READING_VERSION) -> Decoded:
    """An image, a volume, or a folder of DICOM slices."""
    name, is_current = path.name.lower(), version == READING_VERSION
    if path.is_dir():
        if not (slices := list(volumes.series_files(path))):
            raise ValueError("it is a folder with no DICOM files")
        import_extra("pydicom", "medical")
        return read_dicom(slices) if is_current else legacy.read_dicom(slices, version)
    if name.endswith(volumes.NIFTI):
        import_extra("nibabel", "medical")
        return read_nifti(path) if is_current else legacy.read_nifti(path)
    if path.stat().st_size > MOST_BYTES:
        raise ValueError("it is past the limit of 1 GiB for an image file")
    if name.endswith(_UNREAD_VOLUMES + _UNREAD_IMAGES):
        other = "NIfTI" if name.endswith(_UNREAD_VOLUMES) else "TIFF or PNG"
        raise ValueError(f"{path.suffix} files are not read; convert it to {other}")
    encoded = path.read_bytes()
    if has_dicom_mark(encoded):
        import_extra("pydicom", "medical")
    elif name.endswith(volumes.DICOM):
        raise ValueError(f"{UNREADABLE} (it lacks the mark DICM)")
    return decode(encoded, version)


def _size_and_format(path: str) -> tuple[int, bytes]:
    """pathlib would double the time."""
    return os.stat(path).st_size, os.fsencode(os.path.splitext(path)[1].lower())  # noqa: PTH116, PTH122


def list_files(root: Path, files: Sequence[str]) -> Listing:
    return Listing(
        len(files),
        lambda item: printable(str(root / files[item])),
        lambda: files,
        lambda file, version: read_file(root / file, version),
        file_of=lambda file: _size_and_format(os.path.join(root, file)),  # noqa: PTH118
        root=root,
        files=files,
        loose=True,
    )
