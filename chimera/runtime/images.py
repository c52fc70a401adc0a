"""Decode image files, and bring pixels to the layout that a model was trained on."""

import os

import numpy as np

from .dicom import has_dicom_mark, read_frames
from .limits import MOST_PIXELS, MOST_VOXELS, TOO_MANY_PIXELS, Array, TooLarge, check_size
from .task import READING_VERSION
from .tiff import read_measurements

# OpenCV reads these when it is imported. It then refuses a larger image by its header.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MOST_PIXELS))
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2  # Pillow would cut 16-bit colour to 8 bits

_AS_STORED = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_LARGEST = float(np.finfo(np.float32).max)


def decode(encoded: bytes, version: int = READING_VERSION) -> Array:
    """One file as upright S x H x W x C pixels. Alpha is dropped and depth is kept.

    S is 1, except for a TIFF or DICOM file with several slices. Version 1 renders every TIFF.
    """
    if has_dicom_mark(encoded):
        return read_frames(encoded, version)
    measured = read_measurements(encoded) if version > 1 and encoded.startswith(_TIFF) else None
    return _rendered(encoded) if measured is None else measured


def _rendered(encoded: bytes) -> Array:
    """In grey or RGB."""
    pages = _pages(encoded, 2 if encoded[:2] in (b"II", b"MM") else 1)
    height, width = pages[0].shape[:2]
    if len(pages) > 1:
        pages = _pages(encoded, MOST_VOXELS // (height * width) + 1)
    check_size(len(pages), height, width)
    pixels = np.stack(pages) if len(pages) > 1 else pages[0][None]
    return pixels[..., None] if pixels.ndim == 3 else pixels[..., 2::-1]


def _pages(encoded: bytes, most: int) -> list[Array]:
    try:
        read, pages = cv2.imdecodemulti(np.frombuffer(encoded, np.uint8), _AS_STORED, (), (0, most))
    except cv2.error as error:
        if "MAX_IMAGE" in str(error):
            raise TooLarge(TOO_MANY_PIXELS) from error
        read = False
    if not read and encoded[4:11] in _HEIC:
        raise ValueError("it is a HEIC photo, which cannot be decoded; convert it to JPEG or PNG")
    if not read:
        raise ValueError("it is damaged, or is no PNG, JPEG, WebP, TIFF, BMP, GIF or PNM image")
    return [page for page in pages if page.shape == pages[0].shape]  # the others are previews


def conform(images: Array, shape: tuple[int, ...]) -> Array:
    """N x H x W x C images with the channels and size of `shape`, which is (C, H, W)."""
    channels, height, width = shape
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise ValueError("it holds NaN or infinite values")
    if (
        images.dtype.kind == "f"
        and images.itemsize > 4
        and np.abs(images).max(initial=0) > _LARGEST
    ):
        raise ValueError(f"it holds values past {_LARGEST:.1e}, the most that float32 can hold")
    found = images.shape[3]
    if found == 4 and channels in (1, 3):
        images, found = images[..., :3], 3
    if found != channels and {found, channels} != {1, 3}:
        raise ValueError(f"the model needs images with {channels} channels, not {found}")
    if images.shape[1:3] != (height, width):
        resized = np.empty((len(images), height, width, found), np.float32)
        for row, channel in np.ndindex(len(images), found):
            resized[row, :, :, channel] = _resize(images[row, :, :, channel], height, width)
        images = resized
    if found != channels:
        images = images.repeat(3, axis=3) if found == 1 else (images @ _LUMA)[..., None]
    return images


def _resize(plane: Array, height: int, width: int) -> Array:
    """Stretch: an axis that shrinks is averaged, and one that grows is interpolated."""
    smaller = (min(width, plane.shape[1]), min(height, plane.shape[0]))
    plane = cv2.resize(plane.astype(np.float32), smaller, interpolation=cv2.INTER_AREA)
    return cv2.resize(plane, (width, height), interpolation=cv2.INTER_LINEAR)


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
