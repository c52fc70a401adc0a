"""Reconstruction after Feldkamp, Davis and Kress (1984), one slice at a time."""

import math
from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional as F

from chimera.ct.geometry import Geometry
from chimera.ct.projection import centred, view_chunks


def ramp_filtered(projections: Tensor, geometry: Geometry) -> Tensor:
    """Weighted and filtered. The detector comes back wider, with the filter's tails."""
    (_, rows, columns), device = projections.shape, projections.device
    u, v = centred(columns, geometry.pixel, device), centred(rows, geometry.pixel, device)
    far = geometry.source_to_detector
    weights = far / (far**2 + u**2 + v[:, None] ** 2).sqrt()
    length = next_fast_len(2 * columns, real=True)
    gaps = torch.fft.fftfreq(length, 1 / length, device=device).round()
    kernel = torch.where(gaps % 2 == 1, -1 / (math.pi * gaps) ** 2, (gaps == 0) / 4)
    ramp = torch.fft.rfft(kernel).real * geometry.magnification / geometry.pixel
    margin = (length - columns) // 2
    parts = []
    for views in projections.split(8):
        padded = F.pad(views * weights, (margin, length - columns - margin))
        parts.append(torch.fft.irfft(torch.fft.rfft(padded) * ramp, length))
    return torch.cat(parts)[..., : columns + 2 * margin]


def backproject(
    filtered: Tensor,
    geometry: Geometry,
    centre: Sequence[float],
    size: int,
    offsets: Sequence[float] = (0.0,),
) -> Tensor:
    """The square slice about `centre` (x, y, z), as each misalignment would show it: K x Y x X.

    A detector that has moved by an offset records at u what a true one has at u + offset, so one
    set of projections serves for all. Views weigh the same: on half a turn, Parker's weights
    would give streaks.
    """
    (_, rows, columns), device = filtered.shape, filtered.device
    near, cells = geometry.source_to_axis, centred(size, geometry.voxel_size, device)
    x, y = (centre[0] + cells).repeat(size), (centre[1] + cells).repeat_interleave(size)
    to_u, to_v = (2 / (count * geometry.pixel) for count in (columns, rows))
    shifts = torch.tensor([(offset * to_u, 0) for offset in offsets], device=device)
    shifts = shifts.repeat(1, len(x))
    total = torch.zeros(len(offsets), len(x), device=device)
    chunks = view_chunks(geometry, len(offsets) * len(x), device)
    for angles, views in zip(chunks, filtered.split(len(chunks[0])), strict=True):
        cos, sin = angles.cos()[:, None], angles.sin()[:, None]
        scale = near / (near + y * cos - x * sin)
        u = (x * cos + y * sin) * scale * (geometry.magnification * to_u)
        v = scale * (centre[2] * geometry.magnification * to_v)
        grid = torch.stack([u, v], 2).view(len(angles), 1, -1) + shifts
        read = F.grid_sample(views[:, None], grid.unflatten(2, (-1, 2)), align_corners=False)
        total += read[:, 0].mul_(scale.square()[:, None]).sum(0)
    return total.view(-1, size, size) * (math.pi / geometry.views)
