"""Read NIfTI files and DICOM series, as slices x H x W x C."""

import zlib
from collections.abc import Container, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from chimera.errors import import_extra
from chimera.runtime.dicom import dicom_errors, has_dicom_mark, read_frames
from chimera.runtime.limits import Array, check_size

NIFTI, DICOM = (".nii", ".nii.gz"), (".dcm", ".dicom", ".ima")
# Unit vectors along the columns, rows and slices (a matrix's columns, in RAS), and the steps in mm.
Placement = tuple[Array | None, Array | None]


def read_nifti(path: Path) -> Array:
    """Slices run along the third axis, as stored, and a fourth axis holds channels."""
    nibabel = import_extra("nibabel", "medical")
    try:
        image = nibabel.load(path)
        width, height, *others = image.shape
        check_size(prod(others), height, width)
        voxels = np.asarray(image.dataobj)
    except (nibabel.filebasedimages.ImageFileError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a complete NIfTI file ({error})") from error
    if voxels.dtype.kind not in "buif":
        raise ValueError(f"its voxels are {voxels.dtype}, not plain numbers")
    return voxels.reshape(width, height, prod(others[:1]), -1).transpose(2, 1, 0, 3)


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
        paths = sorted(paths, key=lambda path: _position(headers[path]))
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
        header = import_extra("nibabel", "medical").load(path).header
        unit = {"meter": 1e3, "micron": 1e-3}.get(header.get_xyzt_units()[0], 1)
        steps = header.get_best_affine()[:3, :3] * unit
        spacing = np.linalg.norm(steps, axis=0)
        if not (np.isfinite(spacing) & (spacing > 0)).all():
            return None, None
        return (steps / spacing if header["sform_code"] or header["qform_code"] else None), spacing
    if not path.is_dir() and path.suffix.lower() not in DICOM and not is_dicom(path):
        return None, None
    files = filter(is_dicom, path.iterdir()) if path.is_dir() else [path]
    read = import_extra("pydicom", "medical").dcmread
    return _dicom_placement([read(file, stop_before_pixels=True) for file in files])


def _dicom_placement(headers: list[Any]) -> Placement:
    first, directions, spacing = headers[0], None, None
    if axes := first.get("ImageOrientationPatient"):
        along, down = np.array(axes, float).reshape(2, 3)
        directions = np.column_stack([along, down, np.cross(along, down)]) * [[-1], [-1], [1]]
    if pixel := first.get("PixelSpacing"):
        step = first.get("SpacingBetweenSlices") or first.get("SliceThickness") or pixel[0]
        if "ImagePositionPatient" in first and len(headers) > 1:
            step = np.ptp(list(map(_position, headers))) / (len(headers) - 1) or step
        spacing = np.abs(np.array([pixel[1], pixel[0], step], float))
    return directions, spacing


def _position(header: Any) -> float:
    """Along the slices' normal, or else by their number."""
    if "ImagePositionPatient" not in header:
        return float(header.get("SliceLocation") or header.get("InstanceNumber") or 0)
    axes = np.array(header.get("ImageOrientationPatient") or (1, 0, 0, 0, 1, 0), float)
    return float(np.cross(axes[:3], axes[3:]) @ np.array(header.ImagePositionPatient, float))
