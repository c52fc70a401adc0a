"""Decode and resize as reading versions 1 and 2 did, for the models that were trained so.

Alpha is dropped, depths and windows are ignored, and images are stretched. Version 1 also renders
every TIFF, and applies to DICOM only the rescaling that is stated for the whole file.
"""

import contextlib
import io
import itertools
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import dicom, nifti, tiff
from .limits import NOWHERE, Array, Decoded, import_medical, unreadable_as
from .pictures import is_heic, read_picture, render
from .resizing import conform, resampled
from .series import dicom_placement, slice_position
from .task import Task
from .volumes import RAS, checked_volume, turned, voxel_steps


def decode(encoded: bytes, version: int) -> Decoded:
    if dicom.has_dicom_mark(encoded):
        return read_dicom([io.BytesIO(encoded)], version)
    if nifti.has_nifti_mark(encoded):
        return read_nifti(encoded)
    if is_heic(encoded):
        return Decoded(read_picture(encoded).pixels)
    is_tiff = version > 1 and encoded.startswith(tiff.TIFF_MARKS)
    if not is_tiff or (samples := tiff.read_samples(encoded, _is_rendered)) is None:
        return Decoded(render(encoded))
    pixels, page = samples
    if tiff.has_alpha(page):
        pixels = np.delete(pixels, np.s_[page.samplesperpixel - 1 :: page.samplesperpixel], 3)
    return Decoded(pixels)


def _is_rendered(series: Any) -> bool:
    transparent = series.keyframe.bitspersample == 8 and tiff.has_alpha(series.keyframe)
    return tiff.is_coded(series) or (transparent and "C" not in series.axes)


def read_nifti(source: Path | bytes) -> Decoded:
    (voxels, header), placement = nifti.read_voxels(source), NOWHERE
    with contextlib.suppress(ValueError):
        placement = nifti.nifti_placement(header)
    return Decoded(voxels, placement=placement)


def read_dicom(sources: Sequence[Path | IO[bytes]], version: int) -> Decoded:
    files, frames = dicom.open_series(sources), list[Array]()
    with unreadable_as(dicom.UNREADABLE):
        for file in sorted(files, key=slice_position):
            stored = dicom.stored_frames(file)
            if version == 1:
                frames.extend(import_medical("pydicom.pixels").apply_modality_lut(stored, file))
            elif file.PhotometricInterpretation == "PALETTE COLOR":
                frames.extend(dicom.modality_values(stored, file))
            else:
                frames.extend(map(dicom.modality_values, stored, dicom.frame_headers(file)))
        return Decoded(np.array(frames, np.float32), placement=dicom_placement(files))


def to_rows(image: Decoded, task: Task) -> Array:
    channels, *grid = task.shape
    if task.dims == 2:
        has_alpha = image.pixels.shape[3] == 4 and channels in (1, 3)
        return conform(image.pixels[..., :3] if has_alpha else image.pixels, task.shape)
    directions, spacing = image.placement
    if directions is not None:  # the nearest axes have the largest sum of cosines
        swaps = [np.eye(3)[list(order)][::-1, ::-1] for order in itertools.permutations(range(3))]
        nearest = max(swaps, key=lambda swap: np.abs(swap * directions).sum())
        image = Decoded(image.pixels, None, (np.where(directions < 0, -nearest, nearest), spacing))
    image = turned(checked_volume(image, channels), RAS)
    stretched, own = np.divide(image.pixels.shape[:3], grid), voxel_steps(image)
    steps = stretched if own is None or task.spacing is None else np.divide(task.spacing, own)
    if task.spacing and own is None and (stretched != 1).any():
        _warn("Some volumes state no voxel spacing, and this older model stretches them.")
    elif (steps / stretched).clip(max=1).prod() < 0.5:
        _warn("Some volumes are so large that this older model reads only their centres.")
    return resampled(image.pixels, grid, steps)[None]


@cache  # so each appears once
def _warn(text: str) -> None:
    logging.getLogger(__name__).warning(text)
