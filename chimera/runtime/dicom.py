"""Read one DICOM file through pydicom's pixel pipeline."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .limits import Array, Placement, TooLarge, check_size


def has_dicom_mark(start: bytes) -> bool:
    return start[128:132] == b"DICM"


@contextmanager
def dicom_errors() -> Iterator[None]:
    try:
        yield
    except (TooLarge, FileNotFoundError):
        raise
    except Exception as error:  # a damaged header can raise nearly anything
        raise ValueError(f"it is not readable DICOM ({error})") from error


def read_frames(encoded: bytes, version: int) -> Array:
    """Frames x H x W x C in the modality's unit, with bright for high values.

    Version 1 applies only the rescaling that is stated for the whole file, and inflates none.
    """
    try:
        import pydicom
    except ImportError as error:
        raise ValueError("it is DICOM, which needs pydicom, from the extra 'medical'") from error
    with dicom_errors():
        file = pydicom.dcmread(io.BytesIO(encoded))
        check_size(int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns)
        source = io.BytesIO(encoded) if version == 1 else file
        stored = pydicom.pixels.pixel_array(source, decoding_plugin=_plugin(pydicom, file))
        frames = stored.reshape(-1, file.Rows, file.Columns, file.SamplesPerPixel)
        if version == 1:
            return pydicom.pixels.apply_modality_lut(frames, file).astype(np.float32)
        if file.PhotometricInterpretation == "PALETTE COLOR":
            colours = pydicom.pixels.apply_color_lut(frames[..., 0], file)[..., :3]
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.float32)
        return np.stack([_values(pydicom, file, at, frame) for at, frame in enumerate(frames)])


def _plugin(pydicom: Any, file: Any) -> str:
    """Decoders round lossy JPEG differently, so the pixels must not depend on which are there."""
    plugins = pydicom.pixels.get_decoder(file.file_meta.TransferSyntaxUID).available_plugins
    return "pillow" if "pillow" in plugins and file.BitsAllocated == 8 else ""


def _values(pydicom: Any, file: Any, at: int, frame: Array) -> Array:
    groups = [
        *file.get("PerFrameFunctionalGroupsSequence", [])[at : at + 1],
        *file.get("SharedFunctionalGroupsSequence", []),
    ]
    scales = [item for g in groups for item in g.get("PixelValueTransformationSequence", [])]
    scale = scales[0] if scales else file
    values = pydicom.pixels.apply_modality_lut(frame, scale)
    if file.PhotometricInterpretation == "MONOCHROME1":  # mirrored within what the bits can hold
        lowest = -(2 ** (file.BitsStored - 1)) if file.PixelRepresentation else 0
        ends = np.array([lowest, lowest + 2**file.BitsStored - 1])
        values = pydicom.pixels.apply_modality_lut(ends, scale).sum(dtype=float) - values
    return values.astype(np.float32)


def dicom_placement(headers: list[Any]) -> Placement:
    first, directions, spacing = headers[0], None, None
    if axes := first.get("ImageOrientationPatient"):
        along, down = np.array(axes, float).reshape(2, 3)
        directions = np.column_stack([along, down, np.cross(along, down)]) * [[-1], [-1], [1]]
    if pixel := first.get("PixelSpacing"):
        step = first.get("SpacingBetweenSlices") or first.get("SliceThickness") or pixel[0]
        if "ImagePositionPatient" in first and len(headers) > 1:
            step = np.ptp(list(map(slice_position, headers))) / (len(headers) - 1) or step
        spacing = np.abs(np.array([pixel[1], pixel[0], step], float))
    return directions, spacing


def slice_position(header: Any) -> float:
    """Along the slices' normal, or else by their number."""
    if "ImagePositionPatient" not in header:
        return float(header.get("SliceLocation") or header.get("InstanceNumber") or 0)
    axes = np.array(header.get("ImageOrientationPatient") or (1, 0, 0, 0, 1, 0), float)
    return float(np.cross(axes[:3], axes[3:]) @ np.array(header.ImagePositionPatient, float))
