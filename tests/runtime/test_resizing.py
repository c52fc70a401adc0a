"""The quick ways to resize give what the plain ways do."""

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

from chimera.runtime.backbones import Pass
from chimera.runtime.readout import Extractor
from chimera.runtime.resizing import conform
from chimera.runtime.trunks import BackboneCache
from tests.backbones import published


@pytest.mark.parametrize("seed", range(20))
def test_each_channel_is_resized_as_if_it_were_alone(seed):
    rng = np.random.default_rng(seed)
    channels, height, width = (int(n) for n in rng.integers(1, (7, 30, 30)))
    old = (2 * height, 2 * width) if seed % 4 == 0 else rng.integers(1, 60, 2)
    image = rng.integers(256, size=(*old, channels), dtype=np.uint8)
    [resized] = conform(image[None], (channels, height, width))
    for at, plane in enumerate(image.transpose(2, 0, 1).astype(np.float32)):
        smaller = min(width, old[1]), min(height, old[0])
        plane = cv2.resize(plane, smaller, interpolation=cv2.INTER_AREA)
        assert np.array_equal(resized[..., at], cv2.resize(plane, (width, height)))


@pytest.mark.parametrize(("crop", "view"), [(1, 0), (0.5, 0), (1, 2)])
def test_a_pass_over_a_large_image_is_one_over_its_shrunken_copy(tmp_path, crop, view):
    model = published(tmp_path / "model", "test_resnet")
    backbone_cache = BackboneCache(lambda _: safetensors.torch.load(model.weights))
    large = np.random.default_rng(0).integers(256, size=(2, 1, 700, 48), dtype=np.uint8)
    large = torch.from_numpy(large)
    centre = large[..., 175:525, 12:36] if crop < 1 else large
    small = F.interpolate(centre.float(), (32, 32), mode="bicubic", antialias=True)

    def features(images, crop):
        one = Pass(model.backbone, (32, 32), crop, view)
        return Extractor(one, 1, images.shape[1:], ((0, 255),), backbone_cache)(images)["1/grid"]

    torch.testing.assert_close(features(large, crop), features(small, 1), atol=1e-4, rtol=1e-4)
