"""Find DICOM files and series, and say whose they are."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chimera.errors import import_extra
from chimera.runtime.dicom import UNREADABLE, frame_count, has_dicom_mark
from chimera.runtime.limits import Array, unreadable_as

NIFTI, DICOM = (".nii", ".nii.gz"), (".dcm", ".dicom", ".ima")
_LOOKED_AT = 8  # of a folder's files, to tell whether it holds a series


def may_be_dicom(name: str) -> bool:
    """Scanners give their files no extension, or end their names with a number."""
    return "." not in name or name.rpartition(".")[2].isdigit()


def is_dicom_name(file: str) -> bool:
    """Whether a file that is known to be an image is DICOM, by its name."""
    return file.lower().endswith(DICOM) or may_be_dicom(file.rpartition("/")[2])


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return has_dicom_mark(file.read(132))


def is_series(folder: Path, names: Sequence[str]) -> bool:
    """Whether a folder's files are the slices of one volume, and not each a volume of its own."""
    files = [folder / name for name in names[:_LOOKED_AT] if is_dicom(folder / name)]
    if len(files) > 1:
        with contextlib.suppress(ValueError):  # reading the series will name the damage
            return any(frame_count(_header(file, "NumberOfFrames")) == 1 for file in files)
    return bool(files)


def series_files(folder: Path) -> Iterator[Path]:
    """The DICOM files in a folder, in order of name."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and (path.suffix.lower() in DICOM or is_dicom(path)):
            yield path


def _header(path: Path, *tags: str) -> Any:
    pydicom = import_extra("pydicom", "medical")
    with unreadable_as(UNREADABLE):
        return pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(tags))


def read_subjects(root: Path, files: Sequence[str], unreadable: Container[int]) -> Array | None:
    """Number the patient and the series of each DICOM file, or folder of a series.

    Any other item has numbers of its own. None if no item is DICOM.
    """
    subjects = np.arange(len(files)).repeat(2).reshape(-1, 2)
    firsts: dict[tuple[str, str], int] = {}
    tags = "PatientID", "SeriesInstanceUID"
    for item, file in enumerate(files):
        if item not in unreadable and (path := _first_dicom(root, file)):
            try:
                header = _header(path, *tags)
            except ValueError:  # decoding it will name the damage
                continue
            patient, series = ((tag, str(header.get(tag) or "")) for tag in tags)
            for column, key in enumerate((patient if patient[1] else series, series)):
                subjects[item, column] = firsts.setdefault(key, item) if key[1] else item
    return subjects if firsts else None


def _first_dicom(root: Path, file: str) -> Path | None:
    if file.lower().endswith((".png", ".jpg", ".jpeg")):  # most files need no look at the disk
        return None
    if (root / file).is_dir():
        return next(series_files(root / file), None)
    return root / file if is_dicom_name(file) and is_dicom(root / file) else None
