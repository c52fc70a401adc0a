"""Read a NIfTI file."""

import gzip
import io
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from .background import without_nan
from .limits import NOWHERE, Array, Decoded, Placement, check_size, import_medical, unreadable_as

_GZIP = b"\x1f\x8b"
_DAMAGED = "it is not a complete NIfTI file"


def has_nifti_mark(encoded: bytes) -> bool:
    return encoded.startswith(_GZIP) or encoded[344:348] == b"n+1\0" or encoded[4:8] == b"n+2\0"


def read_nifti(source: Path | bytes) -> Decoded:
    voxels, header = read_voxels(source)
    return Decoded(without_nan(voxels), placement=nifti_placement(header))


def read_voxels(source: Path | bytes) -> tuple[Array, Any]:
    """The voxels and the header. Slices run along the third axis, and a fourth holds channels."""
    nibabel = import_medical("nibabel")
    with unreadable_as(_DAMAGED):
        image = nibabel.load(source) if isinstance(source, Path) else _from_bytes(nibabel, source)
        width, height, *others = image.shape
        check_size(prod(others), height, width)
        voxels = np.asarray(image.dataobj)
    if voxels.dtype.kind not in "buif" or not voxels.size:
        raise ValueError(f"it holds no plain numbers, but {voxels.size} of {voxels.dtype}")
    return voxels.reshape(width, height, prod(others[:1]), -1).transpose(2, 1, 0, 3), image.header


def _from_bytes(nibabel: Any, encoded: bytes) -> Any:
    stream: Any = io.BytesIO(encoded)
    if encoded.startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=stream)
    kind = nibabel.Nifti2Image if stream.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Image
    stream.seek(0)
    return kind.from_stream(stream)


def nifti_placement(header: Any) -> Placement:
    with unreadable_as("its NIfTI header has an unknown unit or no valid orientation"):
        unit = {"meter": 1e3, "micron": 1e-3}.get(header.get_xyzt_units()[0], 1)
        steps = header.get_best_affine()[:3, :3] * unit
    spacing = np.linalg.norm(steps, axis=0)
    if not (np.isfinite(spacing) & (spacing > 0)).all():
        return NOWHERE
    return (steps / spacing if header["sform_code"] or header["qform_code"] else None), spacing
