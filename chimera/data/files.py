"""Find image and volume files, and read one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from chimera.data import volumes
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.runtime.images import Array, decode
from chimera.runtime.task import READING_VERSION

MOST_BYTES = 2**30
# The last three cannot be decoded. They are listed so that they are refused and not passed over.
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif", *volumes.NIFTI, *volumes.DICOM),
    *(".heic", ".heif", ".jxl"),
)


def is_litter(name: str) -> bool:
    """What file managers, archivers and notebooks leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem_of(file: str) -> str:
    """Without the extension, if that is an image's."""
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
            found = sorted((e.name, _is_folder(e)) for e in entries if not is_litter(e.name))
        names = [name for name, is_folder in found if not is_folder]
        if whole_series and any(volumes.is_dicom(Path(folder, name)) for name in names[:8]):
            yield prefix
            return
        for name in names:
            if is_image_name(name) or (
                volumes.may_be_dicom(name) and volumes.is_dicom(Path(folder, name))
            ):
                yield prefix + name
            elif others is not None:
                others.append(prefix + name)
        for name in (name for name, is_folder in found if is_folder):
            yield from visit(f"{folder}/{name}", f"{prefix}{name}/", (*above, real))

    return visit(str(root), "", ())


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def read_file(path: Path, version: int = READING_VERSION) -> Array:
    """An image, a volume or a folder of DICOM slices, as slices x H x W x C."""
    name = path.name.lower()
    if name.endswith(volumes.NIFTI):
        return volumes.read_nifti(path)
    if path.is_dir():
        inside = [file for file in sorted(path.iterdir()) if not is_litter(file.name)]
        return volumes.read_series(inside, version)
    if path.stat().st_size > MOST_BYTES:
        raise ValueError("it is past the limit of 1 GiB for an image file")
    if name.endswith(volumes.DICOM) or (volumes.may_be_dicom(name) and volumes.is_dicom(path)):
        return volumes.read_dicom(path, version)
    return decode(path.read_bytes(), version)


def _size_and_format(path: str) -> tuple[int, bytes]:
    """pathlib would double the time."""
    return os.stat(path).st_size, os.fsencode(os.path.splitext(path)[1].lower())  # noqa: PTH116, PTH122


def list_files(root: Path, files: Sequence[str]) -> Listing:
    return Listing(
        len(files),
        lambda item: printable(str(root / files[item])),
        lambda: files,
        lambda file, version: read_file(root / file, version),
        placement=lambda file: volumes.read_placement(root / file),
        file_of=lambda file: _size_and_format(os.path.join(root, file)),  # noqa: PTH118
        root=root,
        files=files,
        loose=True,
    )
