"""Find image and volume files, and read one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from chimera.data import volumes
from chimera.data.listing import Listing
from chimera.runtime.images import Array, decode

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


def walk(root: Path, whole_series: bool = False) -> Iterator[str]:
    """The images under a folder, relative to it and in order.

    With `whole_series`, a folder of DICOM files is one entry.
    """

    def visit(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in above:  # a link that leads in a circle
            return
        with os.scandir(folder) as entries:
            found = sorted((e.name, e.is_dir()) for e in entries if not is_litter(e.name))
        names = [name for name, is_folder in found if not is_folder]
        if whole_series and any(volumes.is_dicom(Path(folder, name)) for name in names[:8]):
            yield prefix
            return
        yield from (prefix + name for name in names if name.lower().endswith(SUFFIXES))
        for name in (name for name, is_folder in found if is_folder):
            yield from visit(f"{folder}/{name}", f"{prefix}{name}/", (*above, real))

    return visit(str(root), "", ())


def read_file(path: Path) -> Array:
    """An image, a volume or a folder of DICOM slices, as slices x H x W x C."""
    name = path.name.lower()
    if name.endswith(volumes.NIFTI):
        return volumes.read_nifti(path)
    if path.is_dir():
        return volumes.read_dicom([p for p in sorted(path.iterdir()) if not is_litter(p.name)])
    if name.endswith(volumes.DICOM):
        return volumes.read_dicom([path])
    if path.stat().st_size > MOST_BYTES:
        raise ValueError("it is past the limit of 1 GiB for an image file")
    return decode(path.read_bytes())


def list_files(root: Path, files: Sequence[str]) -> Listing:
    return Listing(
        len(files),
        lambda item: str(root / files[item]),
        lambda: files,
        lambda file: read_file(root / file),
        root=root,
        files=files,
        loose=True,
    )
