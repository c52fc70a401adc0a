"""The rival on good images alone: each patch's distance to the nearest of 15,000 good ones."""

import math
import time
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.runtime.images import Array
from chimera.runtime.linears import LinearsAsConvolutions
from chimera.runtime.patches import squared_gaps

# Each one's weights, the stages that are joined, and the pixels that its sides are multiples of.
BACKBONES = {
    "resnet18": ("resnet18.a1_in1k", [2, 3], 16),
    "dinov2": ("vit_small_patch14_dinov2.lvd142m", [5, 8], 14),
}
_BANK, _MOST_IMAGES, _TOP = 15_000, 200, 0.01


class _Patches:
    def __init__(self, backbone: str, shape: tuple[int, ...], side: float) -> None:
        name, self._stages, unit = BACKBONES[backbone]
        scale, self._smoothed = side / math.sqrt(math.prod(shape)), backbone == "resnet18"
        self.size = [max(round(length * scale / unit), 1) * unit for length in shape]
        options: dict[str, Any] = {} if self._smoothed else {"img_size": self.size}
        self._model: Any = timm.create_model(name, pretrained=True, **options).eval()
        self._model.to(memory_format=torch.channels_last)

    def __call__(self, image: Array) -> Tensor:
        """Cells x channels."""
        x = torch.from_numpy(np.array(image, np.float32)).movedim(-1, 0)[None]
        x = F.interpolate(x, self.size, mode="bicubic", antialias=True).expand(-1, 3, -1, -1)
        mean, std = (torch.tensor(self._model.pretrained_cfg[key]) for key in ("mean", "std"))
        x = ((x.movedim(1, -1) / 255 - mean) / std).movedim(-1, 1)
        maps = self._model.forward_intermediates(
            x, self._stages, norm=not self._smoothed, stop_early=True, intermediates_only=True
        )
        if self._smoothed:
            maps = [F.avg_pool2d(stage, 3, 1, 1, count_include_pad=False) for stage in maps]
        joined = torch.cat([F.interpolate(stage, maps[0].shape[2:]) for stage in maps], 1)
        return joined[0].flatten(1).T.contiguous()


def _score(patches: Tensor, bank: Tensor) -> float:
    gaps = torch.cat([squared_gaps(part, bank).amin(1) for part in patches.split(1024)])
    distances = (gaps + patches.square().sum(1)).clamp(min=0).sqrt()
    return float(distances.topk(max(round(_TOP * len(distances)), 1)).values.mean())


@torch.no_grad()
def scores(backbone: str, good: Array, test: Array, seconds: float) -> tuple[Array, float]:
    """The test images' scores, and the side that the time allowed. Timing is not charged."""
    torch.manual_seed(0)
    good, shape = good[:_MOST_IMAGES], good.shape[1:3]
    side, largest = 224.0, max(math.sqrt(math.prod(shape)), 448)
    with LinearsAsConvolutions():
        for _ in range(3):
            describe = _Patches(backbone, shape, side)
            bank, start = torch.randn(_BANK, describe(good[0]).shape[1]), time.monotonic()
            described = [describe(image) for image in good[:4]]
            each, start = (time.monotonic() - start) / len(described), time.monotonic()
            for patches in described:
                _score(patches, bank)
            scoring = (time.monotonic() - start) / len(described)
            needed = each * len(good) + (each + scoring) * len(test)
            side = min(side * (seconds / needed) ** 0.45, largest)
        describe, kept = _Patches(backbone, shape, side), math.ceil(_BANK / len(good))
        samples = (patches[torch.randperm(len(patches))[:kept]] for patches in map(describe, good))
        bank = torch.cat(list(samples))[:_BANK]
        return np.array([_score(describe(image), bank) for image in test]), side
