"""Read NIfTI files and DICOM series, as slices x H x W x C."""

import zlib
from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

from chimera.errors import import_extra
from chimera.runtime.dicom import (
    dicom_errors,
    dicom_placement,
    has_dicom_mark,
    read_frames,
    slice_position,
)
from chimera.runtime.limits import NOWHERE, Array, Placement, check_size
from chimera.runtime.volumes import nifti_placement, nifti_voxels

NIFTI, DICOM = (".nii", ".nii.gz"), (".dcm", ".dicom", ".ima")


def read_nifti(path: Path) -> Array:
    nibabel = import_extra("nibabel", "medical")
    try:
        return nifti_voxels(nibabel.load(path))
    except (nibabel.filebasedimages.ImageFileError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a complete NIfTI file ({error})") from error


def may_be_dicom(name: str) -> bool:
    """Scanners give their files no extension, or end their names with a number."""
    return "." not in name or name.rpartition(".")[2].isdigit()


def is_dicom_name(file: str) -> bool:
    """For a file that is known to be an image."""
    return file.lower().endswith(DICOM) or may_be_dicom(file.rpartition("/")[2])


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return has_dicom_mark(file.read(132))


def read_dicom(path: Path, version: int) -> Array:
    import_extra("pydicom", "medical")
    return read_frames(path.read_bytes(), version)


def read_series(paths: Sequence[Path], version: int) -> Array:
    """One series, ordered by position. Each slice is rescaled by its own tags."""
    pydicom = import_extra("pydicom", "medical")
    paths = [path for path in paths if path.suffix.lower() in DICOM or is_dicom(path)]
    if not paths:
        raise ValueError("it is a folder with no DICOM files")
    with dicom_errors():
        headers = {path: pydicom.dcmread(path, stop_before_pixels=True) for path in paths}
        kinds = {(h.get("SeriesInstanceUID"), h.Rows, h.Columns) for h in headers.values()}
        frames = sum(int(header.get("NumberOfFrames") or 1) for header in headers.values())
        check_size(frames, headers[paths[0]].Rows, headers[paths[0]].Columns)
        paths = sorted(paths, key=lambda path: slice_position(headers[path]))
    if len(kinds) > 1:
        raise ValueError("it holds several DICOM series; give each a folder of its own")
    return np.concatenate([read_dicom(path, version) for path in paths])


def read_subjects(root: Path, files: Sequence[str], unreadable: Container[int]) -> Array | None:
    """A number for each file's patient, and one for its series, if any of the files is DICOM."""
    subjects = np.arange(len(files)).repeat(2).reshape(-1, 2)
    firsts: dict[tuple[str, str], int] = {}
    for item, file in enumerate(files):
        if is_dicom_name(file) and item not in unreadable and is_dicom(root / file):
            tags = ["PatientID", "SeriesInstanceUID"]
            header = import_extra("pydicom", "medical").dcmread(root / file, specific_tags=tags)
            patient, series = ((tag, str(header.get(tag) or "")) for tag in tags)
            for column, key in enumerate((patient if patient[1] else series, series)):
                subjects[item, column] = firsts.setdefault(key, item) if key[1] else item
    return subjects if firsts else None


def read_placement(path: Path) -> Placement:
    """What the header of a readable volume says of its axes and its voxels."""
    if path.name.lower().endswith(NIFTI):
        return nifti_placement(import_extra("nibabel", "medical").load(path).header)
    if not path.is_dir() and path.suffix.lower() not in DICOM and not is_dicom(path):
        return NOWHERE
    files = filter(is_dicom, path.iterdir()) if path.is_dir() else [path]
    read = import_extra("pydicom", "medical").dcmread
    return dicom_placement([read(file, stop_before_pixels=True) for file in files])
