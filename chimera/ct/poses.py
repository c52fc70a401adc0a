"""Turn a scan into attenuation, and lay it in the scanner in a random pose."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from chimera.ct.geometry import Geometry
from chimera.ct.projection import centred
from chimera.ct.scans import Scan
from chimera.errors import InputError
from chimera.runtime.images import Array

log = logging.getLogger(__name__)
_BONE = 0.2  # attenuation per mm, in a field of view of radius 16 mm
_AIR = 0.025  # values below this share of bone's
_TILT, _ZOOM, _SHIFT = 25, 0.15, 0.2  # degrees; a share of the size; a share of the field's radius
_PARTS = 8


@dataclass(frozen=True)
class Animal:
    """Z x Y x X values with air at 0 and dense bone at 1. Places are (x, y, z) in mm."""

    values: Tensor
    spacing: Array
    centre: Array  # of its bones, from the middle of `values`
    tissue: Array  # some points, from `centre`

    @classmethod
    def of(cls, scan: Scan, geometry: Geometry, device: torch.device) -> "Animal":
        """One that is too large for the field of view is shrunk."""
        coarse = scan.voxels[::2, ::2, ::2].astype(np.float32)
        # Padding in the corners, below the level of air, takes less than 30% of a volume.
        air, top = np.quantile(coarse, [0.3, 0.999])
        top = top if top > air else coarse.max()
        if min(scan.voxels.shape) < 4 or top <= air:
            raise InputError(f"{scan.name} is too thin or too empty to be scanned. Give a volume.")
        levels = (coarse - air) / (top - air)
        cells = np.argwhere(levels > 2 * _AIR)
        places = (2 * cells[:, ::-1] - (np.array(scan.voxels.shape[::-1]) - 1) / 2) * scan.spacing
        centre = np.average(places, 0, levels[tuple(cells.T)].clip(max=1) ** 2)
        tissue = (places - centre)[:: max(1, len(places) // 20_000)]
        zoom = 0.7 * geometry.radius / max(np.quantile(np.hypot(*tissue.T[:2]), 0.9), 1e-9)
        if zoom < 0.7 or zoom > 6:
            log.warning("%s is scaled by %.2g, to suit the field of view.", scan.name, zoom)
        else:
            zoom = 1
        values = torch.from_numpy(np.ascontiguousarray(scan.voxels, np.float32)).to(device)
        bins = (geometry.voxel_size / (zoom * scan.spacing)).astype(int).clip(1, values.shape[::-1])
        values = F.avg_pool3d(values[None], bins[::-1].tolist())[0]
        values = F.threshold((values - float(air)) / float(top - air), _AIR, 0).clamp_(max=3)
        return cls(values, zoom * scan.spacing * bins, zoom * centre, zoom * tissue)

    def posed(self, geometry: Geometry, rng: np.random.Generator) -> tuple[Tensor, float]:
        """Attenuation per mm, Z x Y x X about the origin, and its voxel size."""
        angles = (rng.uniform(0, 360), *rng.uniform(-_TILT, _TILT, 2))
        turn = Rotation.from_euler("ZXY", angles, degrees=True).as_matrix()
        matrix = turn * rng.uniform(1 - _ZOOM, 1 + _ZOOM) * (rng.choice([-1, 1]), 1, 1)
        shift = rng.uniform(-1, 1, 3) * _SHIFT * geometry.radius * (1, 1, 0)
        voxel = float(np.clip(self.spacing.min(), geometry.voxel_size, 1.25 * geometry.voxel_size))
        reach = np.quantile(np.abs(self.tissue @ matrix.T + shift), 0.99, axis=0) + 4 * voxel
        counts = np.ceil(2 * reach.clip(max=geometry.radius) / voxel).astype(int).tolist()
        counts[2] = _PARTS * math.ceil(counts[2] / _PARTS)

        half = np.array(self.values.shape[::-1]) * self.spacing / 2
        back = np.linalg.inv(matrix)
        axes, origin = (
            torch.tensor(part).to(self.values)
            for part in (back.T / half, (self.centre - back @ shift) / half)
        )
        x, y, z = (
            centred(count, voxel, self.values.device)[:, None] * axis
            for count, axis in zip(counts, axes, strict=True)
        )
        grid = (z + origin)[:, None] + (y[:, None] + x).flatten(0, 1)
        # grid_sample gives each thread whole members of a batch, so the heights are made one.
        values = F.grid_sample(
            self.values.expand(_PARTS, 1, -1, -1, -1),
            grid.view(_PARTS, -1, counts[1], counts[0], 3),
            align_corners=False,
        ).view(counts[::-1])
        # Scanners differ in how bright soft tissue is beside bone.
        values = torch.lerp(values, values.sqrt(), rng.random() ** 2)
        return values * (_BONE * 16 / geometry.radius), voxel
