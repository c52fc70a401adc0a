"""A U-Net at work: an encoder, which may be a backbone, and a decoder back to every pixel."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .genome import Genome
from .trunks import BackboneCache, Weights, channel_mix, read_stages


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Block(nn.Module):
    """A residual convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.norm = _conv(width, width)[:2]

    def forward(self, x: Tensor) -> Tensor:
        return (self.norm(self.conv(x)) + x).relu_()


class UNetwork(nn.Module):
    """Maps N x C x H x W images, in the files' units, to a logit for each class and pixel.

    Each level has half the resolution of the one before. A level that the backbone has a map for
    starts from that, and any other from a convolution of the level before.
    """

    mix: Tensor
    offset: Tensor

    def __init__(self, genome: Genome, backbone_cache: BackboneCache) -> None:
        super().__init__()
        gene = genome.unet
        assert gene
        self.genome, self.gene, backbone, widths = genome, gene, gene.backbone, gene.widths
        low, high = torch.tensor(gene.levels, dtype=torch.double).T
        usual = (backbone.mean, backbone.std) if backbone else ([0.5] * len(low), [0.25] * len(low))
        mean, std = torch.tensor(usual, dtype=torch.double)
        mix = channel_mix(genome.inputs[0], len(mean)).double()
        mix = mix / (high - low) / std[:, None]
        self.register_buffer("mix", mix.float()[..., None, None], persistent=False)
        self.register_buffer("offset", -(mix @ low + mean / std).float(), persistent=False)
        shared = backbone_cache.model(backbone, ()) if backbone else None
        self.encoder: Any = copy.deepcopy(shared).cpu() if shared and gene.tuned else shared
        self.starts, self.ups, self.blocks = nn.ModuleDict(), nn.ModuleList(), nn.ModuleList()
        with torch.random.fork_rng([]):
            for level, width in enumerate(widths):
                if stage := gene.taps.get(level):
                    self.starts[f"map{level}"] = _conv(stage.channels, width, 1)
                else:
                    before = widths[level - 1] if level else len(mean)
                    self.starts[f"own{level}"] = _conv(before, width, 3, 1 + bool(level))
                self.blocks.append(nn.Sequential(*map(_Block, [width] * gene.depths[level])))
            self.ups.extend(nn.Conv2d(a, b, 1) for b, a in itertools.pairwise(widths))
            self.output = nn.Conv2d(widths[0], genome.outputs, 1)

    def borrowed(self) -> Weights:
        """The backbone's state as published. A member stores only what differs from that."""
        return self.encoder.state_dict(prefix="encoder.") if self.encoder else {}

    def train(self, mode: bool = True) -> Self:
        """The backbone's batch norm keeps its published statistics."""
        super().train(mode)
        if self.encoder:
            self.encoder.eval()
        return self

    def prepare(self, images: Tensor) -> Tensor:
        """Scale and shrink images whose sides are multiples of the gene's unit."""
        x, shrink = images.float(), self.gene.shrink
        x = F.avg_pool2d(x, shrink) if shrink > 1 else x
        return F.conv2d(x, self.mix, self.offset).to(memory_format=torch.channels_last)

    def encode(self, prepared: Tensor) -> list[Tensor]:
        """The backbone's feature maps, if it has one."""
        if not (indices := [stage.index for stage in self.gene.taps.values()]):
            return []
        return [maps for maps, _ in read_stages(self.encoder, prepared, indices, False)]

    def decode(self, prepared: Tensor, maps: Sequence[Tensor]) -> Tensor:
        skips, tapped = [prepared], dict(zip(self.gene.taps, maps, strict=True))
        for level, start in enumerate(self.starts.values()):
            skips.append(start(tapped.get(level, skips[-1])))
        x = self.blocks[-1](skips.pop())
        for up, blocks in zip(self.ups[::-1], self.blocks[-2::-1], strict=True):
            x = blocks(F.interpolate(up(x), scale_factor=2) + skips.pop())
        x, shrink = self.output(x).float(), self.gene.shrink
        return F.interpolate(x, scale_factor=shrink, mode="bilinear") if shrink > 1 else x

    def predict(self, images: Tensor) -> Tensor:
        """Probabilities for images of any size, averaged with the mirror's if the genome asks."""
        said = self._of_one_view(images)
        if axes := self.genome.mirror_axes:
            said = (said + self._of_one_view(images.flip(axes)).flip(axes)) / 2
        return said

    def _of_one_view(self, images: Tensor) -> Tensor:
        (height, width), unit = images.shape[2:], self.gene.unit
        rims = 0, (width + unit - 1) // unit * unit - width, 0
        x = F.pad(images.float(), (*rims, (height + unit - 1) // unit * unit - height), "replicate")
        x = self.prepare(x)
        return self.decode(x, self.encode(x))[:, :, :height, :width].softmax(1)
