"""A genome's shapes and costs, by arithmetic. The network is built from these same figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

from .backbones import (
    CELLS_AT_ONCE,
    Backbone,
    MapHead,
    Pass,
    Patches,
    Taps,
    Trunk,
    UNet,
    shared_passes,
)
from .genome import Conv, Genome, Layer, Pool, Residual

Size = tuple[int, ...]  # height and width, after a volume's depth
Shape = tuple[int, ...]  # channels, and then a size


class ShapeError(ValueError):
    """The layers do not fit together, or leave no feature map."""


@dataclass(frozen=True)
class Window:
    """A sliding window's settings and its output size."""

    kernel: Size
    stride: Size
    padding: Size
    size: Size


@dataclass(frozen=True)
class Cost:
    """Weights, and for one image the multiply-adds and the values written, in so many modules."""

    params: int = 0
    macs: int = 0
    activations: int = 0
    modules: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.params + other.params,
            self.macs + other.macs,
            self.activations + other.activations,
            self.modules + other.modules,
        )


def window(size: Size, kernel: int, stride: int, padding: int) -> Window:
    """Fit a sliding window to a map.

    On a strip, the window stops sliding along the short axis once that is used up.
    """
    axes = []
    for side in size:
        spent = side < max(size) and (side == 1 or side + 2 * padding < kernel)
        k, s, p = (1, 1, 0) if spent else (kernel, stride, padding)
        if side + 2 * p < k:
            raise ShapeError(f"a window of {kernel} does not fit a feature map of {size}")
        axes.append((k, s, p, (side + 2 * p - k) // s + 1))
    return Window(*zip(*axes, strict=True))


def conv_windows(conv: Conv, size: Size) -> tuple[Window, Window]:
    """The windows of a convolution and of the pool that follows it."""
    first = window(size, conv.kernel, conv.stride, conv.padding)
    return first, window(first.size, conv.pool, conv.pool, 0)


def branches(block: Residual, channels: int) -> tuple[tuple[Conv, ...], Conv | None]:
    """A residual block's body and shortcut, given its input's channels."""
    last = block.body[-1]
    if not block.project:
        return (*block.body[:-1], replace(last, channels=channels)), None
    stride = prod(conv.stride for conv in block.body)
    return block.body, Conv("shortcut", last.channels, 1, stride, 0, last.norm)


def backbone_cost(backbone: Backbone, last: int, size: Size) -> Cost:
    """The cost of a backbone's stages, up to the `last`."""
    stage, pixels = backbone.stages[last], prod(size)
    macs, values = round(stage.macs * pixels), round(stage.activations * pixels)
    return Cost(stage.params, macs, values, stage.modules)


def pass_cost(source: Pass, last: int) -> Cost:
    """Tiles, and a volume's slabs, each run through the backbone."""
    rows, columns = source.tilings
    each = backbone_cost(source.backbone, last, (rows.side, columns.side))
    count = (source.slabs or 1) * len(rows.starts) * len(columns.starts)
    return replace(each, macs=count * each.macs, activations=count * each.activations)


def passes_cost(passes: Mapping[Pass, int]) -> Cost:
    """The cost of passes up to these stages. Each backbone's weights count once."""
    total, params = Cost(), dict[str, int]()
    for source, last in passes.items():
        total += (added := pass_cost(source, last))
        params[source.backbone.digest] = max(params.get(source.backbone.digest, 0), added.params)
    return replace(total, params=sum(params.values()))


def map_shape(source: Pass, stage: int) -> Shape:
    """A stage's channels, height and width. Some backbones round a side down instead."""
    own = source.backbone.stages[stage]
    return own.channels, *(-(-side // own.stride) for side in source.size)


def map_head_cost(gene: MapHead) -> Cost:
    """The cost of all its copies' convolutions, without the backbone's pass."""
    width, total = gene.copies * gene.width, Cost()
    for channels, *size in (map_shape(gene.source, stage) for stage in gene.stages):
        total += Cost(channels * width, channels * width * prod(size), width * prod(size), 1)
    cells = prod(map_shape(gene.source, gene.grid)[1:])
    for weights in (width * gene.width * kernel**2 for kernel in gene.kernels):
        total += Cost(weights + 2 * width, weights * cells, width * cells, 1)
    return total


def patches_cost(gene: Patches) -> Cost:
    """The cost of scoring an image's cells, without the backbone's pass."""
    weights = macs = gene.components * (gene.channels + gene.centres)
    if gene.scorer == "residual":
        weights = gene.channels * (gene.channels + gene.centres)
        macs = weights + gene.channels * gene.centres
    return Cost(weights, macs * gene.cells, gene.centres * min(gene.cells, CELLS_AT_ONCE), 1)


def unet_cost(gene: UNet, shape: Shape) -> Cost:
    """For an image of this shape, with the backbone's pass."""
    size, total = tuple(side // gene.shrink for side in shape[1:]), Cost()
    if gene.backbone and gene.taps:
        total = backbone_cost(gene.backbone, len(gene.taps) - 1, size)
    for level, (width, depth) in enumerate(zip(gene.widths, gene.depths, strict=True)):
        stage, cells = gene.taps.get(level), prod(size) // 4**level
        before = gene.widths[level - 1] if level else shape[0]
        inputs = (
            (stage.channels if stage else 9 * before) + 9 * depth * width + before * (level > 0)
        )
        total += Cost(
            inputs * width, inputs * width * cells, (2 + depth) * width * cells, 2 + depth
        )
    return total


def layer_output(layer: Layer, shape: Shape) -> tuple[Shape, Cost]:
    """The shape after one layer, and that layer's cost."""
    channels, size = shape[0], shape[1:]
    if isinstance(layer, Taps):
        width = sum(tap.width for tap in layer.taps)
        return (width, *(1 for _ in size)), passes_cost(layer.passes)
    if isinstance(layer, MapHead):
        return (layer.copies * layer.width, 1, 1), passes_cost(layer.passes) + map_head_cost(layer)
    if isinstance(layer, Patches):
        return (1, 1, 1), passes_cost(layer.passes) + patches_cost(layer)
    if isinstance(layer, UNet):
        return (layer.widths[0], 1, 1), unet_cost(layer, shape)
    if isinstance(layer, Trunk):
        if layer.backbone.nearest(*size) != size:
            raise ShapeError(f"{layer.backbone.name} does not read images of {size}")
        stage = layer.backbone.stages[layer.stage]
        height, width = (-(-side // stage.stride) for side in size)
        return (stage.channels, height, width), backbone_cost(layer.backbone, layer.stage, size)
    if isinstance(layer, Pool):
        out = window(size, layer.kernel, layer.stride, layer.padding).size
        return (channels, *out), Cost(0, 0, channels * prod(out), 1)
    if isinstance(layer, Conv):
        first, pooled = conv_windows(layer, size)
        weights = channels * layer.channels * prod(first.kernel)
        params = weights + layer.channels * (2 if layer.norm else 1)
        values = layer.channels * (prod(first.size) + prod(pooled.size))
        return (layer.channels, *pooled.size), Cost(params, weights * prod(first.size), values, 1)
    body, shortcut = branches(layer, channels)
    skipped, total = layer_output(shortcut, shape) if shortcut else (shape, Cost())
    for conv in body:
        shape, added = layer_output(conv, shape)
        total += added
    if shape != skipped:
        raise ShapeError(f"a residual body gives {shape}, and its shortcut {skipped}")
    return shape, total


def input_size(genome: Genome) -> Size:
    return genome.resolution or genome.view


def input_channels(genome: Genome) -> int:
    return 3 if genome.stem.rgb else genome.inputs[0]


def whitening(genome: Genome) -> tuple[Window, int]:
    """The stem's window and filter count: each leading patch component, with both signs."""
    channels = input_channels(genome)
    slide = window(input_size(genome), genome.stem.kernel, genome.stem.stride, 0)
    most = max(16, min(4 * channels, 64), channels)
    return slide, 2 * min(channels * prod(slide.kernel), most)


@lru_cache(maxsize=4096)
def _trace(genome: Genome) -> tuple[tuple[Shape, ...], tuple[Cost, ...]]:
    """The shape before each layer and after the last, and the cost up to there."""
    channels, size = input_channels(genome), input_size(genome)
    if genome.tiles and genome.tiles[0] > min(genome.inputs[1:]):
        raise ShapeError(f"a tile of {genome.tiles[0]} does not fit images of {genome.inputs}")
    misplaced = genome.layers[not (genome.stem.kernel or genome.stem.coordinates) :]
    if any(isinstance(layer, Trunk) for layer in misplaced):
        raise ShapeError("a backbone reads the images themselves")
    total = Cost(activations=genome.inputs[0] * min(prod(size), prod(genome.view)))
    if genome.stem.kernel:
        slide, filters = whitening(genome)
        weights, size = channels * filters * prod(slide.kernel), slide.size
        total += Cost(weights, weights * prod(size), filters * prod(size), 1)
        channels = filters
    maps, totals = [(channels + genome.dims * genome.stem.coordinates, *size)], [total]
    for layer in genome.layers:
        shape, added = layer_output(layer, maps[-1])
        maps.append(shape)
        totals.append(totals[-1] + added)
    return tuple(maps), tuple(totals)


def shapes(genome: Genome) -> tuple[Shape, ...]:
    """The input of each layer, and last the input of the head."""
    return _trace(genome)[0]


def head_input(genome: Genome) -> Shape:
    """The feature map after the head's pool, which never enlarges it."""
    (channels, *size), grid = shapes(genome)[-1], genome.head.grid
    return channels, *map(min, size, (grid[0], *grid)[-genome.dims :])


def cost(genome: Genome) -> Cost:
    """The whole network's cost for one pass."""
    total, features = _trace(genome)[1][-1], prod(head_input(genome))
    for width in genome.head.hidden:
        total += Cost((features + 1 + genome.head.norm) * width, features * width, width, 1)
        features = width
    return total + Cost((features + 1) * genome.outputs, features * genome.outputs, 0, 1)


def frozen_cost(genome: Genome) -> Cost:
    """The part of that cost which needs no backward pass."""
    if gene := genome.map_head or genome.patches:
        return passes_cost(gene.passes)
    if (trunk := genome.trunk) and trunk.frozen and not genome.frozen:
        return backbone_cost(trunk.backbone, trunk.frozen - 1, input_size(genome))
    return _trace(genome)[1][genome.frozen] if genome.frozen else Cost()


def mflops(genome: Genome) -> float:
    """Millions of operations to predict one image, its tiles and mirrored views included."""
    return 2 * cost(genome).macs * genome.passes / 1e6


def shared_savings(genomes: Sequence[Genome]) -> Cost:
    """What an ensemble of these spares, since probes and heads share passes and backbones."""
    genes = [genome.reader for genome in genomes if genome.reader]
    apart = sum((passes_cost(gene.passes) for gene in genes), Cost())
    together = passes_cost(shared_passes(genes))
    return Cost(apart.params - together.params, apart.macs - together.macs)


def ensemble_mflops(genomes: Sequence[Genome]) -> float:
    return sum(map(mflops, genomes)) - 2 * shared_savings(genomes).macs / 1e6


def at_once(genome: Genome) -> int:
    """About how many values one image needs in memory. A backbone frees each block's."""
    if not genome.reader:
        return cost(genome).activations * genome.passes
    own = patches_cost(genome.patches).activations if genome.patches else 0
    return max(own, *(pass_cost(source, 0).activations for source in genome.reader.passes))
