"""Read a volume into the scanner's axes, and cut a model's windows from it."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from chimera.ct.windows import densest_point, density, fullest_slices, normalised
from chimera.data.readers.files import read_file
from chimera.errors import InputError
from chimera.runtime.limits import Array, Decoded

_LETTERS = ("RL", "AP", "SI")  # the two directions of x, y and z
_MOST_TILT = 5  # degrees
_MOST_COARSER = 2.1
_MOST_SLICES = 96


@dataclass(frozen=True)
class Scan:
    """Z x Y x X voxels. The columns of `steps` are one step along X, Y and Z, in mm."""

    name: str
    voxels: Array
    steps: Array

    @property
    def spacing(self) -> Array:
        return np.linalg.norm(self.steps, axis=0)


def parse_axes(axes: str) -> Array:
    """Where the columns, rows and slices advance, from letters such as RAS."""
    signs = [[(c == ends[0]) - (c == ends[1]) for c in axes.upper()] for ends in _LETTERS]
    if len(axes) != 3 or not np.abs(signs).sum(1).all():
        raise InputError(
            f"--axes {axes} is not three letters such as RAS or LPS: one of R and L, one of A and "
            "P, and one of S and I."
        )
    return np.array(signs, float)


def read_volume(path: Path) -> Decoded:
    try:
        return read_file(path)
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def read_scan(path: Path, axes: str | None = None, voxel: float | None = None) -> Scan:
    """Read a CT scan with its geometry.

    `axes` and `voxel` override the header. Where neither says, the scan is refused.
    """
    directions = parse_axes(axes) if axes else None
    image = read_volume(path)
    pixels, (stored, spacing) = image.pixels, image.placement
    if pixels.shape[3] > 1 or not np.isfinite(pixels).all() or pixels.min() == pixels.max():
        raise InputError(f"{path} is no CT volume: it needs one channel of finite, varied values.")
    directions = stored if directions is None else directions
    spacing = np.full(3, voxel) if voxel else spacing
    missing = ["--axes"] * (directions is None) + ["--voxel"] * (spacing is None)
    if directions is None or spacing is None:
        raise InputError(
            f"{path} does not record its axes or its voxel size, and a guess could reverse the "
            f"sign. Give {' and '.join(missing)}, as in --axes RAS --voxel 0.125: the columns "
            "advance to the right, the rows to anterior, and the slices to superior."
        )
    steps = directions * spacing
    order = np.abs(directions).argmax(1)  # the stored axis nearest to x, to y and to z
    if len(set(order)) < 3:
        raise InputError(f"{path} lies diagonally to the scanner's axes. Give --axes.")
    signs = np.where(steps[range(3), order] < 0, -1, 1)
    voxels = pixels[..., 0].T.transpose(order)[:: signs[0], :: signs[1], :: signs[2]].T
    return Scan(str(path), voxels, steps[:, order] * signs)


def windows_of(scan: Scan, voxel: float, window: int) -> Array:
    """Slices x window x window bytes, at a model's voxel size."""
    if np.abs(scan.steps[2, :2] / scan.spacing[:2]).max() > np.sin(np.radians(_MOST_TILT)):
        raise InputError(
            f"The slices of {scan.name} are tilted from the rotation axis. Give the volume as it "
            "was reconstructed, or --axes."
        )
    fine, coarse = sorted(scan.spacing[:2])
    if coarse > _MOST_COARSER * voxel or fine * min(scan.voxels.shape[1:]) < window * voxel / 2:
        raise InputError(
            f"{scan.name} has {scan.voxels.shape[2]} x {scan.voxels.shape[1]} voxels of "
            f"{coarse:.3g} mm across the rotation axis, and the model reads {window} x {window} of "
            f"{voxel:.3g} mm. Check --voxel and --axes, or simulate this scanner with --geometry."
        )
    step = max(1, min(scan.voxels.shape[1:]) // 256)
    contents = density(scan.voxels[:, ::step, ::step]).sum((1, 2))
    chosen = np.unique(fullest_slices(contents, _MOST_SLICES))
    planes = np.stack([_resampled(scan.voxels[at], scan.steps, voxel, window) for at in chosen])
    windows = []
    for plane, dense in zip(planes, density(planes), strict=True):
        centre = np.array(densest_point(dense, window))
        top, left = (centre - window // 2).clip(0, np.array(plane.shape) - window)
        windows.append(plane[top : top + window, left : left + window])
    return normalised(np.stack(windows))


def _resampled(plane: Array, steps: Array, voxel: float, least: int) -> Array:
    """On square cells along x and y, about the same middle."""
    plane, stored = plane.astype(np.float32), np.array(plane.shape[::-1])
    to_cells = steps[:2, :2] / voxel
    if (finer := 1 / np.linalg.norm(to_cells, axis=0)).max() > 1.2:  # or its noise would alias
        plane = cv2.GaussianBlur(plane, (0, 0), 0.35 * finer[0], None, 0.35 * finer[1])
    size = np.maximum((np.abs(to_cells) @ stored).round().astype(int), least)
    shift = (size - 1) / 2 - to_cells @ (stored - 1) / 2
    matrix = np.column_stack([to_cells, shift])
    return cv2.warpAffine(plane, matrix, size.tolist(), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
