"""Decode a file's bytes, whatever its format, and bring an array to the same layout."""

import io

from . import legacy
from .dicom import has_dicom_mark, read_dicom
from .limits import Array, Decoded, check_size
from .nifti import has_nifti_mark, read_nifti
from .pictures import read_picture
from .task import READING_VERSION
from .tiff import TIFF_MARKS, read_tiff


def decode(encoded: bytes, version: int = READING_VERSION) -> Decoded:
    """One file as upright pixels, as a model of this reading version expects them."""
    if version < READING_VERSION:
        return legacy.decode(encoded, version)
    if has_dicom_mark(encoded):
        return read_dicom([io.BytesIO(encoded)])
    if has_nifti_mark(encoded):
        return read_nifti(encoded)
    if encoded.startswith(TIFF_MARKS):
        return read_tiff(encoded)
    return read_picture(encoded)


def as_batch(images: Array, shape: tuple[int, ...]) -> Array:
    """An N x H x W, N x H x W x C or N x C x H x W array as N x H x W x C."""
    channels, height, width = shape
    if images.ndim not in (3, 4) or images.dtype.kind not in "buif" or 0 in images.shape[1:]:
        raise ValueError(
            "images must be numbers in an N x H x W or N x H x W x C array, "
            f"not {images.dtype} of shape {images.shape}"
        )
    narrow = images.ndim == 3 and images.shape[2] <= 4 < width
    if (narrow or images.shape == (height, width, channels)) and images.shape[1:] != (
        height,
        width,
    ):
        raise ValueError("this looks like one image; add a first axis, as in image[None]")
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] == channels != images.shape[3] and images.shape[3] >= min(width, 5):
        images = images.transpose(0, 2, 3, 1)
    check_size(1, *images.shape[1:3])
    return images
