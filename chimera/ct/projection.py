"""The cone-beam projector."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.ct.geometry import Geometry

_MARGIN = 1.1  # of the animal's radius, for a detector that is sized to it


def centred(count: int, step: float, device: torch.device) -> Tensor:
    """The coordinates of so many cells about zero."""
    return (torch.arange(count, device=device) - (count - 1) / 2) * step


def view_chunks(geometry: Geometry, values: int, device: torch.device) -> tuple[Tensor, ...]:
    """The views' angles in radians, in as many parts as suit work of `values` for each view."""
    most = 2**26 if device.type == "cuda" else 2**20
    step = max(most // values, torch.get_num_threads())
    return torch.tensor(geometry.angles, device=device).deg2rad().split(step)


def project(volume: Tensor, voxel: float, geometry: Geometry, offset: float = 0.0) -> Tensor:
    """Line integrals, views x rows x columns, through a Z x Y x X volume about the origin.

    The rays of one detector column lie in one upright plane, so that plane is interpolated once,
    for all heights together. It is summed in slabs, so thin that no ray climbs a voxel within one.
    """
    device, (height, depth, width) = volume.device, volume.shape
    near, far = geometry.source_to_axis, geometry.source_to_detector
    table = F.pad(volume, (1, 2, 1, 2)).permute(1, 2, 0).contiguous()
    filled = table.any(2)
    distance = torch.hypot(centred(depth, voxel, device)[:, None], centred(width, voxel, device))
    radius = float((distance * filled[1:-2, 1:-2]).max()) + 2 * voxel
    pixels = 2 * far / (near - radius) / geometry.pixel  # across the shadow, for 1 mm of radius
    columns = geometry.columns or math.ceil(
        pixels * _MARGIN * radius + 2 * abs(offset) / geometry.pixel
    )
    rows = geometry.rows or math.ceil(pixels * (height + 1) * voxel / 2)
    u, v = centred(columns, geometry.pixel, device) + offset, centred(rows, geometry.pixel, device)

    slabs = math.ceil(radius * height / near)
    along = centred(slabs * math.ceil(2 * radius / voxel / slabs), 1, device)  # in voxels
    across = u[:, None] * (near / voxel + along) / far
    levels = (near / voxel + along.view(slabs, 1, -1).mean(2, keepdim=True)) * v / far
    climb = (1 - (levels - centred(height, 1, device)[:, None]).abs()).clamp(min=0).flatten(0, 1)

    useful = F.max_pool2d(F.pad(filled[None].float(), (0, 1, 0, 1)), 2, 1).bool().flatten()
    parts = []
    for angles in view_chunks(geometry, across.numel(), device):
        cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
        x = (across * cos + ((width + 1) / 2 - along * sin)).clamp_(0, width + 1)
        y = (across * sin + ((depth + 1) / 2 + along * cos)).clamp_(0, depth + 1)
        sums = _sums(table, useful, *(c.view(-1, len(along) // slabs) for c in (x, y)))
        parts.append((sums.view(len(angles), columns, -1) @ climb).transpose(1, 2))
    return torch.cat(parts) * (voxel / far * (far**2 + u**2 + v[:, None] ** 2).sqrt())


def _sums(table: Tensor, useful: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """For each row of points, the sum of a Y x X x Z table's bilinear samples. Air is skipped."""
    width = table.shape[1]
    cells = y.int() * width + x.int()
    kept = useful.index_select(0, cells.flatten())
    counts, points = kept.view(cells.shape).sum(1), kept.nonzero()[:, 0]
    right, up = (c.flatten().index_select(0, points).frac_() for c in (x, y))
    left, down, first = 1 - right, 1 - up, cells.flatten().index_select(0, points)
    return F.embedding_bag(
        torch.stack([first, first + 1, first + width, first + (width + 1)], 1).flatten(),
        table.flatten(0, 1),
        (4 * (counts.cumsum(0) - counts)).int(),
        mode="sum",
        per_sample_weights=torch.stack(
            [left * down, right * down, left * up, right * up], 1
        ).flatten(),
    )


def noise(projections: Tensor, photons: float, generator: torch.Generator) -> Tensor:
    """What counting so many photons adds to line integrals, in the normal approximation."""
    drawn = torch.randn(projections.shape, generator=generator, device=projections.device)
    return drawn * (projections - math.log(photons)).clamp_(max=0).div_(2).exp_()
