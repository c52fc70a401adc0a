"""A head at work: small networks on a frozen backbone's feature maps, which pool last."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backbones import MapHead, Pass
from .genome import Genome
from .readout import Pooled, map_name

_PEAK_GAIN = 3  # at the start; logits of unit spread would take long to grow sure


def _conv(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)


class _Input(nn.Module):
    """One stage's standardisation, and its projection to the head's width."""

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))
        self.conv = _conv(channels, width)


class _Block(nn.Module):
    """A residual convolution, with which a cell sees its neighbours."""

    def __init__(self, width: int, kernel: int, copies: int) -> None:
        super().__init__()
        self.conv, self.norm = _conv(width, width, kernel, copies), nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        return (self.norm(self.conv(x)) + x).relu_()


class _ChannelPool(nn.Module):
    """Each channel's maximum and mean over all cells, and a linear layer on those."""

    def __init__(self, gene: MapHead, outputs: int) -> None:
        super().__init__()
        self._copies, self.norm = gene.copies, nn.BatchNorm1d(2 * gene.copies * gene.width)
        self.linear = nn.Linear(2 * gene.width, gene.copies * outputs)

    def pooled(self, x: Tensor) -> Tensor:
        peaks, means = F.max_pool2d(x, x.shape[2:]).flatten(1), x.movedim(1, -1).mean((1, 2))
        return torch.stack([peaks, means], 2).flatten(1).float()

    def forward(self, pooled: Tensor) -> Tensor:
        weight = _block_diagonal(self.linear.weight, self._copies)
        return F.linear(self.norm(pooled), weight, self.linear.bias)


class _ScorePool(nn.Module):
    """A score for each cell and output, and then their soft maximum, or for counts their sum."""

    def __init__(self, gene: MapHead, outputs: int) -> None:
        super().__init__()
        self._copies, self._sums = gene.copies, gene.pool == "sum"
        self.linear = nn.Linear(gene.width, gene.copies * outputs)
        self.norm = nn.BatchNorm1d(gene.copies * outputs)
        nn.init.constant_(self.norm.weight, 1 if self._sums else _PEAK_GAIN)

    def pooled(self, x: Tensor) -> Tensor:
        weight = _block_diagonal(self.linear.weight, self._copies)
        scores = F.conv2d(x, weight[..., None, None], self.linear.bias).float().flatten(2)
        # Most cells hold nothing to count, so they start near zero.
        return F.softplus(2 * scores - 4).sum(2) if self._sums else scores.logsumexp(2)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.norm(pooled)


def _block_diagonal(weight: Tensor, copies: int) -> Tensor:
    """Make each copy's rows read its own inputs alone. Narrow groups would be slower."""
    own = torch.eye(copies, device=weight.device)[:, None, :, None]
    return (weight.unflatten(0, (copies, -1))[:, :, None] * own).flatten(2).flatten(0, 1)


class HeadNetwork(nn.Module):
    """A head's copies, side by side in its channels. Each has learnt without one fold of the rows.

    It gives their mean, as calibrated logits or standardised values.
    """

    gain: Tensor
    shift: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, genome: Genome) -> None:
        super().__init__()
        gene = genome.map_head
        assert gene
        self.genome, self.gene, width = genome, gene, gene.copies * gene.width
        stages = gene.source.backbone.stages
        self._strides = [stages[at].stride for at in gene.stages]
        with torch.random.fork_rng([]):
            inputs = {str(at): _Input(stages[at].channels, width) for at in gene.stages}
            self.inputs, self.norm = nn.ModuleDict(inputs), nn.BatchNorm2d(width)
            self.blocks = nn.Sequential(*(_Block(width, k, gene.copies) for k in gene.kernels))
            pool = (_ChannelPool if gene.pool == "channels" else _ScorePool)(gene, genome.outputs)
        self.pools = nn.ModuleDict({gene.pool: pool})  # no other kind inherits its weights
        for name in ("gain", "shift", "low", "high"):
            self.register_buffer(name, torch.zeros(genome.outputs))

    @property
    def pool(self) -> _ChannelPool | _ScorePool:
        return self.pools[self.gene.pool]  # type: ignore[return-value]

    @property
    def stage_inputs(self) -> list[_Input]:
        return list(self.inputs.values())  # type: ignore[arg-type]

    def forward(self, passes: Mapping[Pass, Pooled]) -> Tensor:
        return self.of_maps(self._maps(passes))

    def features(self, passes: Mapping[Pass, Pooled]) -> Tensor:
        return described(self._maps(passes))

    def _maps(self, passes: Mapping[Pass, Pooled]) -> list[Tensor]:
        return [passes[self.gene.source][map_name(stage)] for stage in self.gene.stages]

    def of_maps(self, maps: Sequence[Tensor]) -> Tensor:
        """From the N x C x H x W maps of its stages."""
        return self.unbounded(self.hidden(self.standardised(maps))).clamp(self.low, self.high)

    def standardised(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [(x - i.centre) / i.scale for x, i in zip(maps, self.stage_inputs, strict=True)]

    def hidden(self, standardised: Sequence[Tensor]) -> Tensor:
        """Join the stages on the cells of one of them, and run the convolutions."""
        at, parts = self.gene.stages.index(self.gene.grid), []
        (height, width), stride = standardised[at].shape[2:], self._strides[at]
        for x, stage, own in zip(standardised, self.stage_inputs, self._strides, strict=True):
            part = stage.conv(x)
            if own < stride:
                part = F.max_pool2d(part, stride // own, ceil_mode=True)
            if part.shape[2:] != (height, width):
                part = F.interpolate(part, (height, width))
            parts.append(part)
        return self.blocks(self.norm(sum(parts[1:], parts[0])).relu_())

    def each_copy(self, pooled: Tensor) -> Tensor:
        """N x copies x outputs, before the calibration."""
        return self.pool(pooled).unflatten(1, (self.gene.copies, -1))

    def unbounded(self, hidden: Tensor) -> Tensor:
        return self.each_copy(self.pool.pooled(hidden)).mean(1) * self.gain + self.shift


def described(maps: Sequence[Tensor]) -> Tensor:
    """What tells a novel image: each channel's mean."""
    return torch.cat([x.mean((2, 3)) for x in maps], 1)
