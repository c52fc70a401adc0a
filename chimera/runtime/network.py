"""Build a torch network from a genome."""

from collections import OrderedDict
from math import prod
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backbones import MapHead, Patches, Taps, Trunk, UNet
from .genome import Conv, Genome, Layer, Pool, Residual
from .shapes import (
    Shape,
    branches,
    conv_windows,
    head_input,
    input_channels,
    input_size,
    layer_output,
    shapes,
    whitening,
    window,
)
from .trunks import BackboneCache, TrunkBlock, Weights, each_of

_MOST_FEATURES = 1024


def _layer(name: str, dims: int) -> Any:
    """Such as `nn.Conv3d`."""
    return getattr(nn, f"{name}{dims}d")


class ConvBlock(nn.Module):
    def __init__(self, gene: Conv, shape: Shape, activate: bool = True) -> None:
        super().__init__()
        slide, pool = conv_windows(gene, shape[1:])
        dims = len(shape) - 1
        self.conv = _layer("Conv", dims)(
            shape[0], gene.channels, slide.kernel, slide.stride, slide.padding, bias=not gene.norm
        )
        self.pool = _layer("MaxPool", dims)(pool.kernel) if gene.pool > 1 else nn.Identity()
        self.norm = _layer("BatchNorm", dims)(gene.channels) if gene.norm else nn.Identity()
        self.activate = activate
        # On so small a volume, oneDNN's bfloat16 gradients are wrong, and overwrite memory.
        self._exact = dims == 3 and min(shape[1:]) <= gene.kernel

    def forward(self, x: Tensor) -> Tensor:
        if self._exact and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                x = self.conv(x.float())
        else:
            x = self.conv(x)
        x = self.norm(self.pool(x))
        return x.relu_() if self.activate else x


class ResidualBlock(nn.Module):
    def __init__(self, gene: Residual, shape: Shape) -> None:
        super().__init__()
        body, shortcut = branches(gene, shape[0])
        self.shortcut = ConvBlock(shortcut, shape, activate=False) if shortcut else nn.Identity()
        self.body = nn.Sequential()
        for conv in body:
            self.body.add_module(conv.id, ConvBlock(conv, shape, activate=conv is not body[-1]))
            shape, _ = layer_output(conv, shape)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


class Dense(nn.Module):
    """A linear layer whose weight keeps its input's shape, so that a child can resample it."""

    def __init__(self, shape: Shape, width: int, norm: bool = False) -> None:
        super().__init__()
        bound = prod(shape) ** -0.5
        self.weight = nn.Parameter(torch.empty(width, *shape).uniform_(-bound, bound))
        self.bias = None if norm else nn.Parameter(torch.zeros(width))
        self.norm = nn.BatchNorm1d(width) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(F.linear(x.flatten(1), self.weight.flatten(1), self.bias))


class Resize(nn.Module):
    """To the size that a genome reads. Images that have it already pass through."""

    def __init__(self, genome: Genome) -> None:
        super().__init__()
        self.size = input_size(genome)
        self.shrinks = prod(self.size) < prod(genome.view)
        self.mode = "bicubic" if genome.pretrained and not self.shrinks else "bilinear"

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] == self.size:
            return x
        if len(self.size) == 3:  # torch has no antialiasing there
            return F.adaptive_avg_pool3d(x, self.size)
        return F.interpolate(x, self.size, mode=self.mode, antialias=self.shrinks)


def _module(
    layer: Layer, shape: Shape, backbone_cache: BackboneCache | None, trains: bool
) -> nn.Module:
    assert not isinstance(layer, Taps | MapHead | Patches | UNet)
    if isinstance(layer, Trunk):
        assert backbone_cache
        return TrunkBlock(layer, shape, backbone_cache, trains)
    if isinstance(layer, Pool):
        slide = window(shape[1:], layer.kernel, layer.stride, layer.padding)
        kind = _layer(f"{layer.mode.title()}Pool", len(shape) - 1)
        if (layer.mode, len(shape)) != ("avg", 4):
            return kind(slide.kernel, slide.stride, slide.padding)
        # This one refuses a map that is smaller than its kernel, whatever its own padding.
        margins: Any = tuple(side for side in slide.padding[::-1] for _ in range(2))
        return nn.Sequential(nn.ZeroPad3d(margins), kind(slide.kernel, slide.stride))
    return ConvBlock(layer, shape) if isinstance(layer, Conv) else ResidualBlock(layer, shape)


def _head(genome: Genome) -> nn.Sequential:
    head, shape = genome.head, head_input(genome)
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    if shape != shapes(genome)[-1]:
        kind = _layer(f"Adaptive{head.pool.title()}Pool", genome.dims)
        modules["pool"] = kind(shape[1:])
    for index, width in enumerate(head.hidden):
        modules[f"hidden{index}"] = Dense(shape, width, head.norm)
        modules[f"relu{index}"] = nn.ReLU()
        modules[f"dropout{index}"] = nn.Dropout(head.dropout)
        shape = (width, 1, 1)
    # The name holds the depth, since an output layer at another depth is no use to a child.
    modules[f"output{len(head.hidden)}"] = Dense(shape, genome.outputs)
    return nn.Sequential(modules)


class Network(nn.Module):
    """Maps images or volumes, channels first and in the files' units, to logits or values."""

    mean: Tensor
    std: Tensor
    temperature: Tensor
    coordinates: Tensor

    def __init__(self, genome: Genome, backbone_cache: BackboneCache | None = None) -> None:
        super().__init__()
        self.genome = genome
        channels, inputs = input_channels(genome), shapes(genome)
        self.register_buffer("mean", torch.zeros(channels, *[1] * genome.dims))
        self.register_buffer("std", torch.ones_like(self.mean))
        self.register_buffer("temperature", torch.ones(()))
        ramps = [torch.linspace(-1, 1, side) for side in inputs[0][1:]]
        grid = torch.stack(torch.meshgrid(*ramps, indexing="ij"))
        self.register_buffer("coordinates", grid[None], persistent=False)
        self.resize: nn.Module = Resize(genome)
        self.stem: nn.Conv2d | nn.Conv3d | None = None
        if genome.stem.kernel:
            slide, filters = whitening(genome)
            stem = _layer("Conv", genome.dims)(
                channels, filters, slide.kernel, slide.stride, bias=False
            )
            self.stem = stem.requires_grad_(False)
        self.layers = nn.Sequential()
        for layer, shape in zip(genome.layers, inputs, strict=False):
            self.layers.add_module(
                layer.id, _module(layer, shape, backbone_cache, not genome.frozen)
            )
        self.head = _head(genome)
        self.layers[: genome.frozen].requires_grad_(False)

    def borrowed(self) -> Weights:
        """The part of its state that is a backbone's as published, and so is not stored with it."""
        if not self.genome.trunk:
            return {}
        state, prefix = self.state_dict(), f"layers.{self.genome.trunk.id}."
        return {prefix + name: state[prefix + name] for name in self.layers[0].borrowed()}  # type: ignore[operator]

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep their batch norm's statistics too."""
        super().train(mode)
        self.layers[: self.genome.frozen].eval()
        return self

    def prepare(self, images: Tensor) -> Tensor:
        """Scale and resize raw images."""
        return self.resize((images.float() - self.mean) / self.std)

    def _stem(self, images: Tensor) -> Tensor:
        x = channels_last(self.prepare(images))
        if self.stem is not None:
            x = self.stem(x).relu_()
        if self.genome.stem.coordinates:
            x = torch.cat([x, self.coordinates.expand(x.shape[0], -1, *x.shape[2:]).to(x.dtype)], 1)
        return channels_last(x)

    def body(self, images: Tensor) -> Tensor:
        """Run everything but the head."""
        return self.layers(self._stem(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images)).float()

    def predict(self, images: Tensor) -> Tensor:
        """Calibrated outputs, averaged over tiles, and with the mirror if training had flips."""
        views = self.tiles(images)
        if axes := self.genome.mirror_axes:
            [plain], [mirrored] = each_of(lambda x: [self(x)], [views, views.flip(axes)])
            outputs = (plain + mirrored) / 2
        else:
            outputs = self(views)
        return outputs.view(images.shape[0], -1, outputs.shape[1]).mean(1) / self.temperature

    def feature_maps(self, views: Tensor) -> list[Tensor]:
        """The input of the first layer, and then each layer's output."""
        maps = [self._stem(views)]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        return maps

    def features(self, images: Tensor) -> Tensor:
        """A row for each image: every map's means and spreads, and what the output layer reads."""
        maps = self.feature_maps(self.tiles(images))
        statistics = [
            f for m in maps for f in torch.std_mean(m.flatten(2).float(), 2, correction=0)
        ]
        last = self.head[:-1](maps[-1]).flatten(1)
        if self.genome.layers and last.shape[1] <= _MOST_FEATURES:  # with none, it holds pixels
            statistics.append(last.float())
        return torch.cat(statistics, 1).unflatten(0, (images.shape[0], -1)).mean(1)

    @property
    def corners(self) -> list[tuple[int, int]]:
        """The top left corners of its tiles, which are evenly spread."""
        assert self.genome.tiles
        side, grid = self.genome.tiles
        tops, lefts = (
            [round((length - side) * (n + 0.5) / grid) for n in range(grid)]
            for length in self.genome.inputs[1:]
        )
        return [(top, left) for top in tops for left in lefts]

    def tiles(self, images: Tensor) -> Tensor:
        """Cut each image into its tiles, if the network reads tiles."""
        if not self.genome.tiles or images.shape[2:] != self.genome.inputs[1:]:
            return images
        side = self.genome.tiles[0]
        tiles = [images[:, :, y : y + side, x : x + side] for y, x in self.corners]
        return torch.stack(tiles, 1).flatten(0, 1)


def channels_last(x: Tensor) -> Tensor:
    # `contiguous` skips a one-channel tensor, and the next layer would run channels-first.
    return x.to(memory_format=torch.channels_last_3d if x.ndim == 5 else torch.channels_last)
