"""Decode the formats that hold a picture, such as PNG, JPEG and HEIC, as a viewer shows them."""

import io
import os
import re

import numpy as np
from PIL import ExifTags, Image

from .background import on_white
from .limits import (
    MOST_PIXELS,
    MOST_VOXELS,
    TOO_MANY_PIXELS,
    Array,
    Decoded,
    TooLarge,
    check_size,
    unreadable_as,
)

# OpenCV reads these when it is imported. It then refuses a larger image by its header.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MOST_PIXELS))
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2  # Pillow would cut 16-bit colour to 8 bits

WHITES = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}
_WITHOUT_ALPHA = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR  # which also obeys EXIF
_JPEG, _PNG, _BMP = b"\xff\xd8", b"\x89PNG", b"BM"
_HEIC = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_PNM_MAXIMUM = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+(\d+)){3}")
# For each value of the orientation tag: whether to transpose, and then which axes to flip.
_UPRIGHT = {
    2: (False, (2,)),
    3: (False, (1, 2)),
    4: (False, (1,)),
    5: (True, ()),
    6: (True, (2,)),
    7: (True, (1, 2)),
    8: (True, (1,)),
}


def read_picture(encoded: bytes) -> Decoded:
    """Decode a picture: in grey or RGB, upright, at its own depth, and with transparent parts on
    white.
    """
    if is_heic(encoded):
        pixels = _read_heic(encoded)
    elif _may_have_alpha(encoded):
        pixels = upright(_with_alpha(encoded), _exif_orientation(encoded))
    else:
        pixels = render(encoded)
    white = _white(encoded, pixels)
    if pixels.shape[3] in (1, 3):
        return Decoded(pixels, white)
    if pixels.shape[3] == 4 and pixels[..., 3].min() == white:  # OpenCV copies it much faster
        return Decoded(cv2.cvtColor(pixels[0], cv2.COLOR_RGBA2RGB)[None], white, with_alpha=pixels)
    return Decoded(on_white(pixels, white=white), white, with_alpha=pixels)


def upright(pixels: Array, orientation: int) -> Array:
    """S x H x W x C pixels, turned as a TIFF or EXIF orientation tag says."""
    transposed, flipped = _UPRIGHT.get(orientation, (False, ()))
    return np.flip(pixels.swapaxes(1, 2) if transposed else pixels, flipped)


def render(encoded: bytes) -> Array:
    """Pages x H x W x C, in grey or RGB and with no alpha."""
    pages = _pages(encoded, 2 if encoded[:2] in (b"II", b"MM") else 1, _WITHOUT_ALPHA)
    height, width = pages[0].shape[:2]
    if len(pages) > 1:
        pages = _pages(encoded, MOST_VOXELS // (height * width) + 1, _WITHOUT_ALPHA)
    check_size(len(pages), height, width)
    if len(pages) == 1 and pages[0].ndim == 3 and pages[0].dtype in WHITES:  # the fast way
        return cv2.cvtColor(pages[0], cv2.COLOR_BGR2RGB)[None]
    pixels = np.stack(pages)
    return pixels[..., None] if pixels.ndim == 3 else pixels[..., 2::-1]


def _pages(encoded: bytes, most: int, flags: int) -> list[Array]:
    try:
        read, pages = cv2.imdecodemulti(np.frombuffer(encoded, np.uint8), flags, (), (0, most))
    except cv2.error as error:
        if "MAX_IMAGE" in str(error):
            raise TooLarge(TOO_MANY_PIXELS) from error
        read = False
    if not read:
        raise ValueError("it is damaged, or is in no image format that can be read")
    return [page for page in pages if page.shape == pages[0].shape]  # the others are previews


def _png_chunk(encoded: bytes, name: bytes) -> bytes:
    """The content of a chunk that comes before the pixels, or nothing."""
    at = 8
    while (chunk := encoded[at + 4 : at + 8]) not in (b"IDAT", b""):
        end = at + 8 + int.from_bytes(encoded[at : at + 4])
        if chunk == name:
            return encoded[at + 8 : end]
        at = end + 4
    return b""


def _may_have_alpha(encoded: bytes) -> bool:
    if encoded.startswith(_PNG):
        return encoded[25:26] in (b"\4", b"\6") or bool(_png_chunk(encoded, b"tRNS"))
    return not encoded.startswith(_JPEG)


def _with_alpha(encoded: bytes) -> Array:
    """1 x H x W x C as stored: grey or RGB, and then alpha if the file has any."""
    [page] = _pages(encoded, 1, cv2.IMREAD_UNCHANGED)
    check_size(1, *page.shape[:2])
    if page.ndim == 2 and encoded.startswith(_PNG):  # OpenCV ignores a transparent grey level
        white = np.iinfo(page.dtype).max
        level = int.from_bytes(_png_chunk(encoded, b"tRNS")) * white // (2 ** encoded[24] - 1)
        return np.dstack([page, np.where(page == level, 0, white).astype(page.dtype)])[None]
    if page.ndim == 2 or page.shape[2] == 2:
        return np.atleast_3d(page)[None]
    if page.shape[2] == 3 or (encoded.startswith(_BMP) and not page[..., 3].any()):  # unused
        return page[None, ..., 2::-1]
    return cv2.cvtColor(page, cv2.COLOR_BGRA2RGBA)[None]


def _exif_orientation(encoded: bytes) -> int:
    """As PNG, WebP and AVIF state it."""
    if b"avif" not in encoded[:32] and b"eXIf" not in encoded and b"EXIF" not in encoded:
        return 1
    try:
        with Image.open(io.BytesIO(encoded)) as image:
            return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers show a picture whose metadata is damaged
        return 1


def _white(encoded: bytes, pixels: Array) -> int | None:
    """PNM, JPEG 2000 and AVIF may state a depth between 8 and 16 bits, which OpenCV keeps."""
    if pixels.dtype == np.uint16:
        start = encoded[:1024]
        if stated := _PNM_MAXIMUM.match(start):
            return int(stated[1])
        if start[4:6] == b"jP" and (stated := re.search(rb"(?s)ihdr.{10}([\x08-\x0f])", start)):
            return 2 ** (ord(stated[1]) + 1) - 1
        if b"avif" in start[:32] and (stated := re.search(rb"(?s)pixi.{5}([\x09-\x10])", start)):
            return 2 ** ord(stated[1]) - 1
    return WHITES.get(pixels.dtype)


def is_heic(encoded: bytes) -> bool:
    return encoded[4:11] in _HEIC and b"avif" not in encoded[:32]


def _read_heic(encoded: bytes) -> Array:
    """The primary image. libheif turns it upright, and scales 10 or 12 bits to 16."""
    import pillow_heif

    with unreadable_as("it is a damaged HEIC photo"):
        photo = pillow_heif.open_heif(io.BytesIO(encoded), convert_hdr_to_8bit=False)
        check_size(1, *photo.size)
        return np.atleast_3d(np.array(photo))[None]
