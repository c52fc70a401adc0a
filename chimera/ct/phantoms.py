"""Made-up heads, for running the scenario with no scans."""

import numpy as np
from scipy.ndimage import gaussian_filter

from chimera.ct.geometry import Geometry
from chimera.ct.scans import Scan


def phantom(number: int, geometry: Geometry) -> Scan:
    """Soft tissue about a skull of uneven thickness, with small bones. `number` seeds it."""
    rng, side = np.random.default_rng(number), round(0.55 * geometry.size)
    cells = np.linspace(-1, 1, side, dtype=np.float32)
    axes = (cells[:, None, None], cells[:, None], cells)

    def distance(centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
        z, y, x = (
            ((a - c) / r).astype(np.float32) for a, c, r in zip(axes, centre, radii, strict=True)
        )
        return z**2 + y**2 + x**2

    def lumps() -> np.ndarray:
        field = gaussian_filter(rng.standard_normal((side,) * 3, np.float32), side / 25)
        return field / field.std()

    head = np.sqrt(distance(np.zeros(3), rng.uniform((0.85, 0.6, 0.6), (0.95, 0.85, 0.85))))
    head += 0.03 * lumps()
    voxels = np.where(head < 1, np.float32(0.1), 0)
    voxels[np.abs(head - 0.75) < 0.03 + 0.015 * lumps()] = rng.uniform(0.6, 0.9)
    for _ in range(30):
        bone = distance(rng.uniform(-0.5, 0.5, 3), rng.uniform(0.02, (0.35, 0.12, 0.12))) < 1
        voxels[bone] = rng.uniform(0.4, 1)
    return Scan(f"phantom{number}", gaussian_filter(voxels, 0.5), np.eye(3) * geometry.voxel_size)
