"""A patch scorer at work: how far each cell of a feature map lies from those of good images."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backbones import CELLS_AT_ONCE, Pass, Patches
from .genome import Genome
from .heads import described
from .readout import Pooled, map_name

_LEAST = 1e-6  # of a distance, whose logarithm is taken
_LOWEST = -6  # score. Only a training image lies lower, where its distances are rounding errors


def squared_gaps(x: Tensor, centres: Tensor) -> Tensor:
    """The squared distances from ... x D rows to K x D centres, less each row's own square."""
    return F.linear(x, -2 * centres, centres.square().sum(1))


class Nearest(nn.Module):
    """The distance to the nearest of a bank of good patches, after PatchCore (Roth et al., 2022).

    The bank holds their leading principal components. What those leave out of a patch adds to it.
    """

    axes: Tensor
    centres: Tensor

    def __init__(self, gene: Patches) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(gene.components, gene.channels))
        self.register_buffer("centres", torch.zeros(gene.centres, gene.components))

    def forward(self, x: Tensor) -> Tensor:
        gaps = squared_gaps(F.linear(x, self.axes), self.centres).amin(-1)
        return (gaps + x.square().sum(-1)).clamp(min=0).sqrt()


class Residual(nn.Module):
    """The Mahalanobis length of what is left of a patch, once the nearest centres explain it."""

    centres: Tensor
    softness: Tensor
    whitening: Tensor

    def __init__(self, gene: Patches) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(gene.centres, gene.channels))
        self.register_buffer("softness", torch.ones(()))
        self.register_buffer("whitening", torch.zeros(gene.channels, gene.channels))

    def left_over(self, x: Tensor) -> Tensor:
        weights = (squared_gaps(x, self.centres) / -self.softness).softmax(-1)
        return x - F.linear(weights, self.centres.T)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.left_over(x), self.whitening).square().sum(-1).sqrt()


def patches_of(gene: Patches, maps: Sequence[Tensor]) -> Tensor:
    """N x H x W x C features, from the stages' N x C x H x W maps, on the cells of the first."""
    size, side = maps[0].shape[2:], gene.smoothing
    if side > 1:
        maps = [F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False) for x in maps]
    joined = [x if x.shape[2:] == size else F.interpolate(x, size) for x in maps]
    return torch.cat([x.movedim(1, -1) for x in joined], -1)


class PatchScorer(nn.Module):
    """Gives an image's score: by how many standard deviations it exceeds a typical good image's."""

    mean: Tensor
    typical: Tensor
    spread: Tensor

    def __init__(self, genome: Genome) -> None:
        super().__init__()
        gene = genome.patches
        assert gene
        self.genome, self.gene = genome, gene
        self.distance = (Nearest if gene.scorer == "nearest" else Residual)(gene)
        self.register_buffer("mean", torch.zeros(gene.channels))
        self.register_buffer("typical", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, passes: Mapping[Pass, Pooled]) -> Tensor:
        return self.of_maps(self._maps(passes))

    def features(self, passes: Mapping[Pass, Pooled]) -> Tensor:
        return described(self._maps(passes))

    def _maps(self, passes: Mapping[Pass, Pooled]) -> list[Tensor]:
        return [passes[self.gene.source][map_name(at)] for at in self.gene.stages]

    def of_maps(self, maps: Sequence[Tensor]) -> Tensor:
        return self.calibrated(self.highest(self.distances(maps))).clamp(min=_LOWEST)[:, None]

    def distances(self, maps: Sequence[Tensor]) -> Tensor:
        """N x H x W, one for each cell."""
        patches = patches_of(self.gene, maps)
        parts = (patches - self.mean).flatten(1, 2).split(CELLS_AT_ONCE, 1)
        return torch.cat([self.distance(part) for part in parts], 1).unflatten(
            1, patches.shape[1:3]
        )

    def highest(self, distances: Tensor) -> Tensor:
        """The mean of each image's highest distances."""
        cells = distances.flatten(1)
        return cells.topk(max(round(self.gene.top * cells.shape[1]), 1)).values.mean(1)

    def calibrated(self, distances: Tensor) -> Tensor:
        return ((distances + _LEAST).log() - self.typical) / self.spread
