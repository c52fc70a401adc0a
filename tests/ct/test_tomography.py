"""The projector and FDK, against ellipsoids whose line integrals are known."""

import numpy as np
import pytest
import torch

from chimera.ct.fdk import backproject, ramp_filtered
from chimera.ct.geometry import Geometry
from chimera.ct.projection import noise, project

VOXEL, SIDE = 0.25, 64
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


def cells(voxel=VOXEL):
    count = round(SIDE * VOXEL / voxel)
    return (np.arange(count) - (count - 1) / 2) * voxel


def ellipsoid(centre, radii, voxel=VOXEL):
    """Z x Y x X, with edge voxels filled in part."""
    x, y, z = ((cells(voxel) - c) / r for c, r in zip(centre, radii, strict=True))
    x, y, z = np.broadcast_arrays(x, y[:, None], z[:, None, None])
    level = np.sqrt(x**2 + y**2 + z**2)
    slope = np.sqrt(sum((a / r) ** 2 for a, r in zip((x, y, z), radii, strict=True))) / level
    return torch.tensor((0.5 + (1 - level) / slope / voxel).clip(0, 1), dtype=torch.float)


def chords(centre, radii, geometry, offset):
    u = (np.arange(geometry.columns) - (geometry.columns - 1) / 2) * geometry.pixel + offset
    v = (np.arange(geometry.rows) - (geometry.rows - 1) / 2) * geometry.pixel
    views = []
    for angle in np.radians(geometry.angles):
        right, ahead = np.array(
            [[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0]]
        )
        rays = (
            geometry.source_to_detector * ahead + u[:, None] * right + v[:, None, None] * (0, 0, 1)
        )
        rays = rays / np.linalg.norm(rays, axis=2, keepdims=True) / radii
        start = (-geometry.source_to_axis * ahead - centre) / radii
        a, b, c = (rays**2).sum(2), rays @ start, start @ start - 1
        views.append(2 * np.sqrt((b**2 - a * c).clip(0)) / a)
    return np.array(views)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("seed", range(5))
def test_projections_match_the_analytic_line_integrals(seed, device):
    rng = np.random.default_rng(seed)
    centre, radii, offset = rng.uniform(-2, 2, 3), rng.uniform(3, 5.5, 3), rng.uniform(-1, 1)
    near = rng.uniform(50, 250)
    geometry = Geometry(
        **{"source_to_axis": near, "source_to_detector": near * rng.uniform(1.2, 2), "pixel": 0.4},
        **{"columns": 80, "rows": 72, "views": 8, "size": 64, "start_angle": rng.uniform(0, 360)},
        direction=rng.choice(["clockwise", "anticlockwise"]),
    )
    wanted, errors = chords(centre, radii, geometry, offset), []
    for voxel in (VOXEL, VOXEL / 2):
        found = project(ellipsoid(centre, radii, voxel).to(device), voxel, geometry, offset)
        errors.append(np.abs(found.cpu().numpy() - wanted))
    coarse, fine = errors
    assert fine.sum() < 0.45 * coarse.sum()  # so the error is that of the voxels, and no bias
    assert fine.sum() < 0.007 * wanted.sum()
    assert fine[wanted > 0.7 * wanted.max()].max() < 0.01 * wanted.max()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("span", [180, 360])
def test_fdk_recovers_the_slice_and_its_values(span, device):
    geometry = Geometry(pixel=0.4, columns=96, rows=72, size=SIDE, span=span, views=90)
    shape = ((1.5, -1, 0.5), (4, 2.5, 5))
    views = torch.tensor(chords(*shape, geometry, 0), dtype=torch.float, device=device)
    [found] = backproject(ramp_filtered(views, geometry), geometry, (0, 0, cells()[40]), SIDE).cpu()
    wanted = ellipsoid(*shape)[40]
    assert np.corrcoef(found.flatten(), wanted.flatten())[0, 1] > 0.99
    assert found[wanted == 1].median() == pytest.approx(1, abs=0.02)


def test_a_derived_misalignment_equals_a_projected_one_and_not_its_opposite():
    geometry = Geometry(pixel=0.4, size=SIDE, views=60)
    volume = ellipsoid((2, 1, 0), (1, 2, 3)) + ellipsoid((-3, -2, 0), (1, 1, 3))

    def slices(projected, derived):
        filtered = ramp_filtered(project(volume, VOXEL, geometry, projected), geometry)
        return backproject(filtered, geometry, (0, 0, 0), SIDE, derived).flatten(1)

    same, opposite = np.corrcoef(slices(0.7, [0]), slices(0, [0.7, -0.7]))[0, 1:]
    assert same > 0.995 and opposite < 0.8


def test_noise_is_that_of_counting_photons():
    rng, integrals = np.random.default_rng(0), torch.full((200_000,), 2.0)
    counted = -np.log(rng.poisson(5000 * np.exp(-integrals.numpy())) / 5000)
    drawn = noise(integrals, 5000, torch.Generator().manual_seed(0))
    assert float(drawn.std()) == pytest.approx(counted.std(), rel=0.02)
