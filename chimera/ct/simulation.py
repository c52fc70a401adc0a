"""Misaligned reconstructions of one animal."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

from chimera.ct.fdk import backproject, ramp_filtered
from chimera.ct.geometry import Geometry, Protocol
from chimera.ct.poses import Animal
from chimera.ct.projection import noise, project
from chimera.ct.windows import densest_point, density, fullest_slices, normalised
from chimera.runtime.images import Array

# A window that followed the true anatomy exactly would show the label by how far that has moved.
_JITTER = 0.2  # of its side


def misaligned_volumes(
    animal: Animal, geometry: Geometry, protocol: Protocol, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """For each pose, its misalignments and their volumes, each as slices x window x window bytes.

    Noise, sharpness and clipping vary between volumes, as they do between scanners.
    """
    generator = torch.Generator(animal.values.device).manual_seed(int(rng.integers(2**63)))
    for _ in range(protocol.poses):
        volume, voxel = animal.posed(geometry, rng)
        offsets = rng.uniform(-1, 1, protocol.misalignments) * protocol.max_offset
        centres, size = _centres(volume, voxel, geometry, protocol, rng), protocol.window
        projections = project(volume, voxel, geometry)
        volumes = _reconstructed(projections, geometry, centres, size, offsets.tolist())
        if geometry.photons:  # reconstruction is linear, so one field of noise serves the pose
            drawn = noise(projections, geometry.photons, generator)
            strengths = rng.uniform(-1, 1, (len(offsets), 1, 1, 1))
            volumes += strengths * _reconstructed(drawn, geometry, centres, size, [0])
        yield offsets, np.stack([normalised(_varied(slices, rng)) for slices in volumes])


def _centres(
    volume: Tensor, voxel: float, geometry: Geometry, protocol: Protocol, rng: np.random.Generator
) -> Array:
    """The windows' middles (x, y, z). Whole slices follow one another along the axis."""
    if protocol.window >= geometry.size:
        return np.outer(
            np.arange(protocol.slices) - (protocol.slices - 1) / 2, (0, 0, geometry.voxel_size)
        )
    dense, side = density(volume.cpu().numpy()), protocol.window * geometry.voxel_size
    heights = fullest_slices(dense.sum((1, 2)), protocol.slices, rng.random())
    cells = np.array([(z, *densest_point(dense[z], side / voxel)) for z in heights])
    places = (cells - (np.array(dense.shape) - 1) / 2)[:, ::-1] * voxel
    return places + rng.uniform(-1, 1, places.shape) * _JITTER * side * (1, 1, 0)


def _reconstructed(
    projections: Tensor, geometry: Geometry, centres: Array, size: int, offsets: list[float]
) -> Array:
    filtered = ramp_filtered(projections, geometry)
    slices = [backproject(filtered, geometry, at, size, offsets) for at in centres.tolist()]
    return torch.stack(slices, 1).cpu().numpy()


def _varied(slices: Array, rng: np.random.Generator) -> Array:
    blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), 0.7) for plane in slices])
    slices = slices + rng.uniform(-0.8, 1.2) * (slices - blurred)
    return slices.clip(min=0) if rng.random() < 0.5 else slices
