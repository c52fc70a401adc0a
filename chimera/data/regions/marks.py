"""One image's annotation as a picture of numbers, from a mask's file or from drawn shapes."""

import io
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageOps

from chimera.runtime.images import Array
from chimera.runtime.limits import check_size, unreadable_as
from chimera.runtime.tiff import TIFF_MARKS

Size = tuple[int, int]  # height and width
COLOUR = 2**30  # added to a packed colour, so that no grey level has its number
_MIDDLE = 0.7  # of a box's sides, which the ellipse that marks it spans
_FRACTION_BITS = 4  # of the coordinates that OpenCV draws with


@dataclass(frozen=True)
class Marks:
    """A mask's own values, or for shapes a number for each object, from 1."""

    numbers: Array
    names: dict[int, str] | None = None  # each object's class
    boxes: bool = False  # most of the objects have no outline
    palette: dict[int, int] = field(default_factory=dict)  # each value's index in the file
    lossy: bool = False


Marker = Callable[[Size], Marks]  # given the image's size. It raises a ValueError that says why not


@dataclass(frozen=True)
class Shape:
    """One object, with coordinates as x and y: its outlines, its pixels, or else its box."""

    name: str
    box: Array | None = None  # two opposite corners
    polygons: Sequence[Array] = ()
    pixels: Callable[[], Array] | None = None

    @property
    def extent(self) -> float:
        corners = np.concatenate(self.polygons) if self.polygons else self.box
        return 0 if corners is None else float(np.ptp(corners, axis=0).prod())


def drawn(shapes: Sequence[Shape], size: Size, stated: Size | None = None) -> Marks:
    """Smaller objects lie on larger ones. `stated` is the size that the annotation was made for."""
    if stated and all(stated):
        check_same(list(map(int, stated)), size, "its annotation is for an image of")
    numbers, names = np.zeros(size, np.int32), {}
    for number, shape in enumerate(sorted(shapes, key=lambda shape: -shape.extent), 1):
        names[number] = unicodedata.normalize("NFC", shape.name).strip()
        if not names[number]:
            raise ValueError("an object has no class")
        if shape.pixels:
            check_same((pixels := shape.pixels()).shape, size, "an object's mask has")
            numbers[pixels > 0] = number
        for polygon in shape.polygons or ([] if shape.pixels else [ellipse(shape.box, _MIDDLE)]):
            if not np.isfinite(polygon).all():
                raise ValueError(f"an object of the class {shape.name!r} has no finite place")
            points = (polygon.clip(-1e6, 1e6) - 0.5) * 2**_FRACTION_BITS  # to pixels' centres
            cv2.fillPoly(numbers, [points.round().astype(np.int32)], number, shift=_FRACTION_BITS)
    outlined = sum(bool(shape.polygons or shape.pixels) for shape in shapes)
    return Marks(numbers, names, boxes=2 * outlined < len(shapes))


def ellipse(box: Array | None, share: float = 1) -> Array:
    """The polygon of an ellipse that spans this share of a box."""
    assert box is not None
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return box.mean(0) + circle * np.ptp(box, axis=0) * share / 2


def check_same(given: Sequence[int], size: Size, subject: str) -> None:
    if tuple(given) != size:
        raise ValueError(
            f"{subject} {given[1]} x {given[0]} pixels, and the image has {size[1]} x {size[0]}"
        )


def read_masks(files: Sequence[tuple[str, bytes]], size: Size) -> Marks:
    """An image's mask, from each file's name and content. Later files paint over earlier ones."""
    masks = []
    for name, content in files:
        with unreadable_as(f"its mask {name} cannot be decoded"):
            masks.append(_decoded(content))
        check_same(masks[-1].numbers.shape, size, f"its mask {name} has")
        np.copyto(masks[0].numbers, masks[-1].numbers, where=masks[-1].numbers != 0)
    return masks[0]


def _decoded(content: bytes) -> Marks:
    try:
        picture = Image.open(io.BytesIO(content))
    except OSError:  # Pillow lacks some types of TIFF, such as 64-bit integers
        if not content.startswith(TIFF_MARKS):
            raise
        return Marks(_packed(tifffile.imread(io.BytesIO(content), key=0)))
    check_size(1, *picture.size)
    lossy, upright = picture.format == "JPEG", ImageOps.exif_transpose(picture)
    if upright.mode == "P" and "transparency" not in upright.info:
        colours = _packed(np.resize(np.array(upright.getpalette(), np.uint8), (1, 256, 3)))[0]
        indices = np.asarray(upright)
        used = np.flatnonzero(np.bincount(indices.ravel()))
        return Marks(
            colours[indices], palette=dict(zip(colours[used].tolist(), used.tolist(), strict=True))
        )
    if upright.has_transparency_data:  # what is not painted is background, even under black paint
        values = np.array(upright.convert("RGBA"))
        painted, numbers = values[..., 3] > 127, _packed(values[..., :3])
        return Marks(painted * (numbers if painted.all() or numbers[painted].any() else 255))
    plain = upright.convert(
        {"1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(upright.mode, upright.mode)
    )
    return Marks(_packed(np.asarray(plain)), lossy=lossy)


def _packed(values: Array) -> Array:
    """One number for each pixel: its grey level, or `COLOUR` and its three bytes."""
    if values.ndim == 2:
        if values.min() < 0 or values.max() >= COLOUR or (values != values.round()).any():
            raise ValueError("its values are no whole numbers from 0")
        return values.astype(np.int32)
    red, green, blue = np.moveaxis(values.astype(np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, COLOUR | red << 16 | green << 8 | blue)


def unpacked(numbers: Array) -> Array:
    """The ... x 3 colours of packed numbers."""
    channels = np.stack([numbers >> shift & 255 for shift in (16, 8, 0)], -1)
    return np.where(numbers[..., None] >= COLOUR, channels, numbers[..., None])
