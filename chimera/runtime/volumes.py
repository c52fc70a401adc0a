"""Arrange a volume's axes."""

from dataclasses import replace

import numpy as np

from .limits import Array, Decoded, check_size, import_medical
from .resizing import conform

RAS = "RAS"
_THICK = 3  # slices that lie so many pixels apart cannot be cut in another plane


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


def checked_volume(image: Decoded, channels: int) -> Decoded:
    """Give a volume the channels of a model of three dimensions, or refuse it."""
    slices, height, width, present = image.pixels.shape
    if slices == 1:
        raise ValueError("it has one slice, and a model of three dimensions needs a volume")
    if present not in (1, channels):
        raise ValueError(f"it has {present} channels or frames, and the model {channels}")
    return replace(image, pixels=conform(image.pixels, (channels, height, width)))


def axis_codes(image: Decoded) -> str | None:
    """Where in the body its columns, rows and slices advance, such as RAS, if its header says."""
    directions, _ = image.placement
    if directions is None or not np.isfinite(directions).all():
        return None
    affine = np.eye(4)
    affine[:3, :3] = directions
    codes = import_medical("nibabel.orientations").aff2axcodes(affine)
    return None if None in codes else "".join(codes)


def voxel_steps(image: Decoded) -> Array | None:
    """The steps between its slices, rows and columns in mm, if its header says."""
    _, spacing = image.placement
    if spacing is None or not (np.isfinite(spacing) & (spacing > 0)).all():
        return None
    return spacing[::-1]


def has_thick_slices(image: Decoded) -> bool:
    steps = voxel_steps(image)
    return steps is not None and bool(steps[0] > _THICK * steps[1:].max())


def turned(image: Decoded, codes: str | None, for_slicing: bool = False) -> Decoded:
    """Swap and flip a volume's axes to the nearest of these axis codes.

    `for_slicing` leaves a single slice, or thick slices, of another plane as they are.
    """
    stated = axis_codes(image) if codes else None
    if stated is None or stated == codes:
        return image
    orientations = import_medical("nibabel.orientations")
    change = orientations.ornt_transform(*map(orientations.axcodes2ornt, (stated, codes)))
    if for_slicing and change[2, 0] != 2 and (len(image.pixels) == 1 or has_thick_slices(image)):
        return image
    # nibabel has the columns first.
    pixels = orientations.apply_orientation(image.pixels.swapaxes(0, 2), change).swapaxes(0, 2)
    (directions, spacing), order = image.placement, change[:, 0].argsort()
    placement = (directions * change[:, 1])[:, order], None if spacing is None else spacing[order]
    return replace(image, pixels=pixels, placement=placement)
