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


def _position(header: Any) -> float:
    """Along the slices' normal, or else by their number."""
    if "ImagePositionPatient" not in header:
        return float(header.get("SliceLocation") or header.get("InstanceNumber") or 0)
    axes = np.array(header.get("ImageOrientationPatient") or (1, 0, 0, 0, 1, 0), float)
    return float(np.cross(axes[:3], axes[3:]) @ np.array(header.ImagePositionPatient, float))
