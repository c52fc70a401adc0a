"""Find the images among the good ones that may be bad, so that no scorer learns their defects.

Defects of one kind are alike, so each would excuse the others. Here the images are dealt into
parts, and a patch has the median of its distances to each part. A few images cannot lower that.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.models.anomaly.fitting import first_rows, principal_axes
from chimera.runtime.backbones import CELLS_AT_ONCE
from chimera.runtime.patches import squared_gaps

PARTS = 9
_EACH = 700  # patches of a part
_FAR = 3 * 1.48  # median absolute deviations, which are three standard ones


class Screen:
    def __init__(self, patches: Tensor, parts: Tensor, components: int) -> None:
        """`patches` are rows x channels, in a random order, and `parts` has each one's part."""
        self._mean = patches.mean(0)
        self._axes = principal_axes(patches - self._mean)[1][:components].contiguous()
        kept = torch.cat([first_rows(patches[parts == part], _EACH) for part in range(PARTS)])
        self._bank = F.linear(kept - self._mean, self._axes)

    def distances(self, patches: Tensor) -> Tensor:
        """From N x cells x channels to N x cells."""

        def of(x: Tensor) -> Tensor:
            gaps = squared_gaps(F.linear(x, self._axes), self._bank).unflatten(-1, (PARTS, -1))
            return (gaps.amin(-1).median(-1).values + x.square().sum(-1)).clamp(min=0).sqrt()

        return torch.cat(list(map(of, (patches - self._mean).split(CELLS_AT_ONCE, 1))), 1)


def outlying(scores: Tensor) -> Tensor:
    """Which images' scores lie far above the others'."""
    departures = scores.log() - scores.log().median()
    return departures > _FAR * departures.abs().median().clamp(min=0.01)
