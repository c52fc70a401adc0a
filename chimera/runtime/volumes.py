"""Bring a volume to the orientation, the spacing and the grid that a model was trained on."""

import gzip
import io
import itertools
import logging
import zlib
from functools import cache
from math import prod
from typing import Any

import numpy as np

from .dicom import dicom_errors, dicom_placement, has_dicom_mark
from .images import conform, decode
from .limits import NOWHERE, Array, Placement, check_size

_GZIP = b"\x1f\x8b"
_LEAST_KEPT = 0.5  # of a volume


def nifti_voxels(image: Any) -> Array:
    """Slices run along the third axis, as stored, and a fourth axis holds channels."""
    width, height, *others = image.shape
    check_size(prod(others), height, width)
    voxels = np.asarray(image.dataobj)
    if voxels.dtype.kind not in "buif":
        raise ValueError(f"its voxels are {voxels.dtype}, not plain numbers")
    return voxels.reshape(width, height, prod(others[:1]), -1).transpose(2, 1, 0, 3)


def nifti_placement(header: Any) -> Placement:
    unit = {"meter": 1e3, "micron": 1e-3}.get(header.get_xyzt_units()[0], 1)
    steps = header.get_best_affine()[:3, :3] * unit
    spacing = np.linalg.norm(steps, axis=0)
    if not (np.isfinite(spacing) & (spacing > 0)).all():
        return NOWHERE
    return (steps / spacing if header["sform_code"] or header["qform_code"] else None), spacing


def decode_scan(encoded: bytes, version: int) -> tuple[Array, Placement]:
    """As `decode`, but it also reads NIfTI, and says where the voxels lie."""
    if encoded.startswith(_GZIP) or encoded[344:347] == b"n+1":
        return _decode_nifti(encoded)
    voxels = decode(encoded, version)
    if not has_dicom_mark(encoded):
        return voxels, NOWHERE
    import pydicom

    with dicom_errors():
        header = pydicom.dcmread(io.BytesIO(encoded), stop_before_pixels=True)
        return voxels, dicom_placement([header])


def _decode_nifti(encoded: bytes) -> tuple[Array, Placement]:
    try:
        import nibabel
    except ImportError as error:
        raise ValueError("it is NIfTI, which needs nibabel, from the extra 'medical'") from error
    stream: Any = io.BytesIO(encoded)
    faults = nibabel.spatialimages.HeaderDataError, nibabel.wrapstruct.WrapStructError
    try:
        image = nibabel.Nifti1Image.from_stream(
            gzip.GzipFile(fileobj=stream) if encoded.startswith(_GZIP) else stream
        )
        return nifti_voxels(image), nifti_placement(image.header)
    except (*faults, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a complete NIfTI-1 file ({error})") from error


def one_volume(voxels: Array) -> Array:
    """D x H x W x C. Of four axes, the shorter end holds the channels."""
    if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "buif" or not voxels.size:
        raise ValueError(
            "a volume must be numbers in a D x H x W or D x H x W x C array, "
            f"not {voxels.dtype} of shape {voxels.shape}"
        )
    if voxels.ndim == 3:
        voxels = voxels[..., None]
    elif voxels.shape[0] < voxels.shape[3]:
        voxels = np.moveaxis(voxels, 0, 3)
    check_size(*voxels.shape[:3])
    return voxels


def oriented(voxels: Array, placement: Placement) -> tuple[Array, Array | None]:
    """Its axes, the nearest to those, run up, forwards and to the right. Also their steps in mm."""
    directions, spacing = placement
    if spacing is not None:
        spacing = spacing[::-1] if (np.isfinite(spacing) & (spacing > 0)).all() else None
    if directions is None:
        return voxels, spacing
    cosines = directions[::-1, ::-1]  # the body's axes x the array's
    order = list(
        max(itertools.permutations(range(3)), key=lambda o: np.abs(cosines[range(3), o]).sum())
    )
    backwards = tuple(np.flatnonzero(cosines[range(3), order] < 0).tolist())
    turned = np.flip(voxels.transpose(*order, 3), backwards)
    return turned, None if spacing is None else spacing[order]


def to_rows(
    pixels: Array, placement: Placement, shape: tuple[int, ...], spacing: tuple[float, ...] | None
) -> Array:
    """An item's rows: its slices for a `shape` of (C, H, W), or one volume for (C, D, H, W).

    If it and the model both have a spacing, it keeps its scale, and is cut or padded around its
    centre. Otherwise it is stretched.
    """
    if len(shape) == 3:
        return conform(pixels, shape)
    if len(pixels) == 1:
        raise ValueError("it has one slice, and a model of three dimensions needs a volume")
    if pixels.shape[3] not in (1, shape[0]):
        raise ValueError(f"it has {pixels.shape[3]} channels or frames, and the model {shape[0]}")
    voxels, own = oriented(conform(pixels, (shape[0], *pixels.shape[1:3])), placement)
    stretched = np.divide(voxels.shape[:3], shape[1:])
    steps = stretched if own is None or spacing is None else np.divide(spacing, own)
    if voxels.shape[:3] == shape[1:] and np.allclose(steps, 1):
        return voxels[None]
    if spacing is not None and own is None:
        _warn(
            "Some volumes state no voxel spacing, so they are stretched, and may be out of scale."
        )
    elif (steps / stretched).clip(max=1).prod() < _LEAST_KEPT:
        _warn("Some volumes are far larger than the training ones, so only their centres are read.")
    lowest = voxels.min((0, 1, 2)).astype(np.float32)
    voxels = voxels.astype(np.float32, order="C") - lowest
    for axis, (size, step) in enumerate(zip(shape[1:], steps, strict=True)):
        weights = _resampling(voxels.shape[axis], size, step)
        voxels = np.moveaxis(np.tensordot(weights, voxels, (1, axis)), 0, axis)
    return (voxels + lowest)[None]


@cache  # so each appears once
def _warn(text: str) -> None:
    logging.getLogger(__name__).warning(text)


def _resampling(length: int, size: int, step: float) -> Array:
    """Size x length weights. A coarser grid averages, and what lies outside gets nothing."""
    places = (np.arange(size) - (size - 1) / 2) * step + (length - 1) / 2
    weights = (1 - np.abs(places[:, None] - np.arange(length)) / max(step, 1)).clip(0)
    inside = np.abs(places - (length - 1) / 2) <= length / 2
    return (weights * (inside / weights.sum(1).clip(1e-9))[:, None]).astype(np.float32)
