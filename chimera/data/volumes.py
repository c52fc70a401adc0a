"""Read NIfTI files and DICOM series, as slices x H x W x C."""

import zlib
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from chimera.errors import import_extra
from chimera.runtime.images import Array, check_size

NIFTI, DICOM = (".nii", ".nii.gz"), (".dcm", ".dicom")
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


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dicom(paths: Sequence[Path]) -> Array:
    """One series, ordered by position. Each slice is rescaled by its own tags."""
    pydicom = import_extra("pydicom", "medical")
    paths = [path for path in paths if path.suffix.lower() in DICOM or is_dicom(path)]
    if not paths:
        raise ValueError("it is a folder with no DICOM files")
    try:
        headers = {path: pydicom.dcmread(path, stop_before_pixels=True) for path in paths}
        if len({(h.get("SeriesInstanceUID"), h.Rows, h.Columns) for h in headers.values()}) > 1:
            raise ValueError("it holds several DICOM series; give each a folder of its own")
        first = headers[paths[0]]
        frames = sum(int(header.get("NumberOfFrames") or 1) for header in headers.values())
        check_size(frames, first.Rows, first.Columns)
        slices = []
        for path in sorted(paths, key=lambda path: _position(headers[path])):
            pixels = pydicom.pixels.apply_modality_lut(
                pydicom.pixels.pixel_array(path), headers[path]
            )
            shape = (-1, first.Rows, first.Columns, first.SamplesPerPixel)
            slices.append(pixels.astype(np.float32).reshape(shape))
    except (pydicom.errors.InvalidDicomError, AttributeError, RuntimeError, EOFError) as error:
        raise ValueError(f"it is not readable DICOM ({error})") from error
    return np.concatenate(slices)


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
    if not path.is_dir() and path.suffix.lower() not in DICOM:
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
