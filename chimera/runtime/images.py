"""Decode image files, and bring pixels to the layout that a model was trained on."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Array = NDArray[Any]

# Naming the formats halves the time to open a small file, and keeps out those that run a program.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA")
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


def decode(encoded: bytes) -> Array:
    """One file as upright H x W x C pixels, grey or RGB. Alpha is dropped and depth is kept."""
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode not in _DEEP_MODES:
            image = image.convert("L" if image.mode in _GREY_MODES else "RGB")
        return np.atleast_3d(np.asarray(image))
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"not an image in one of these formats: {', '.join(FORMATS)}") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"unreadable image: {error}") from error


def conform(image: Array, shape: tuple[int, int, int]) -> Array:
    """One H x W x C image with the channels and size of `shape`, which is (C, H, W)."""
    channels, height, width = shape
    found = image.shape[2]
    if found == 4 and channels in (1, 3):
        image, found = image[..., :3], 3
    if (found, channels) == (1, 3):
        image = image.repeat(3, axis=2)
    elif (found, channels) == (3, 1):
        image = (image @ _LUMA)[..., None]
    elif found != channels:
        raise ValueError(f"the model needs images with {channels} channels, not {found}")
    if image.shape[:2] == (height, width):
        return image
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image.astype(np.float32), 2, 0)]
    return np.dstack(
        [np.asarray(p.resize((width, height), Image.Resampling.BILINEAR)) for p in planes]
    )


def conform_batch(images: Array, shape: tuple[int, int, int]) -> Array:
    """An N x H x W, N x H x W x C or N x C x H x W array as N x H x W x C of `shape`."""
    channels, height, width = shape
    if images.ndim not in (3, 4) or images.dtype.kind not in "buif" or 0 in images.shape[1:]:
        raise ValueError(
            "images must be numbers in an N x H x W or N x H x W x C array, "
            f"not {images.dtype} of shape {images.shape}"
        )
    if images.shape == (height, width, channels) and images.shape[1:] != (height, width):
        raise ValueError("this looks like one image; add a first axis, as in image[None]")
    if not np.isfinite(images).all():
        raise ValueError("the images hold NaN or infinite values")
    if images.ndim == 3:
        images = images[..., None]
    if images.shape[1:] == (height, width, channels):
        return images
    if images.shape[1:] == shape:
        return images.transpose(0, 2, 3, 1)
    conformed = [conform(image, shape) for image in images]
    return np.array(conformed, np.float32).reshape(-1, height, width, channels)
