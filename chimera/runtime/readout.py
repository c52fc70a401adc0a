"""A probe at work: backbone passes, their pooled outputs, and a linear layer on those."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backbones import GRID, Pass, Tap
from .genome import Genome
from .trunks import BackboneCache, StageOutput, channel_mix, each_of, read_stages

Pooled = dict[str, Tensor]  # by `pooled_name`, and for heads by `map_name`
_FLOOR = 0.1  # of the mean spread: a nearly dead feature must not be magnified
_BAND_ROWS = 128  # of an image, which fit a CPU's cache as floats
_FROM_GRID = {
    "grid": lambda cells: cells,
    "rows": lambda cells: cells.mean(3),
    "columns": lambda cells: cells.mean(2),
    "centre": lambda cells: cells[:, :, GRID // 2, GRID // 2],
}


def pooled_name(stage: int, pool: str) -> str:
    """The output of a pass that this pooling is, or is cut from."""
    return f"{stage}/{'grid' if pool in _FROM_GRID else pool}"


def map_name(stage: int) -> str:
    return f"{stage}/map"


def tapped(tap: Tap, views: list[Tensor]) -> Tensor:
    """Rows x `tap.width`, from that output of each of its passes."""
    mean = sum(views[1:], views[0]) / len(views) if views[1:] else views[0]
    return _FROM_GRID[tap.pool](mean).flatten(1) if tap.pool in _FROM_GRID else mean


def kept_side(length: int, crop: float) -> int:
    return max(round(length * crop), 1)


def _resampling(length: int, size: int, crop: float, mirrored: int) -> Tensor:
    """A length x size matrix. ONNX's own Resize differs from torch's."""
    kept = kept_side(length, crop)
    unit = torch.eye(kept)[None, None]
    matrix = F.interpolate(unit, (kept, size), mode="bicubic", antialias=True)[0, 0]
    matrix = F.pad(matrix, (0, 0, (length - kept) // 2, (length - kept + 1) // 2))
    return matrix.flip(1) if mirrored else matrix


def _bands(matrix: Tensor) -> list[tuple[slice, slice]]:
    """Blocks of a size x length resampling matrix, outside of which it is zero.

    An output row reads few rows of a large image, so multiplying by blocks saves most of the work.
    """
    size, length = matrix.shape
    bands = []
    for outputs in torch.arange(size).tensor_split(min(max(length // _BAND_ROWS, 1), size)):
        ends = (outputs, matrix[outputs].any(0).nonzero())
        written, read = (slice(int(rows.min()), int(rows.max()) + 1) for rows in ends)
        bands.append((written, read))
    return bands


def _parts(values: Tensor, axis: int, count: int) -> list[Tensor]:
    """As an adaptive pool cuts them, which ONNX lacks."""
    side = values.shape[axis]
    ends = [(n * side // count, -(-(n + 1) * side // count)) for n in range(count)]
    return [values.narrow(axis, start, end - start) for start, end in ends]


def _cells(maps: Tensor) -> Tensor:
    for axis in (2, 3):
        maps = torch.cat([part.mean(axis, True) for part in _parts(maps, axis, GRID)], axis)
    return maps


class Extractor(nn.Module):
    """One pass, from raw images to every pooling of its stages up to `last`."""

    rows: Tensor
    columns: Tensor
    mix: Tensor
    offset: Tensor

    def __init__(
        self,
        one: Pass,
        last: int,
        shape: tuple[int, ...],
        levels: tuple[tuple[float, float], ...],
        backbone_cache: BackboneCache,
    ) -> None:
        super().__init__()
        backbone, self._token = one.backbone, one.backbone.token
        self._indices = [stage.index for stage in backbone.stages[: last + 1]]
        self.one, self._embeds = one, bool(backbone.embedding) and last == len(backbone.stages) - 1
        height, width = (n for at, n in enumerate(shape[1:]) if not one.slabs or at != one.axis)
        self.model = backbone_cache.model(backbone, tuple(tiling.side for tiling in one.tilings))
        low, high = torch.tensor(levels, dtype=torch.double).T
        mean, std = (torch.tensor(v, dtype=torch.double) for v in (backbone.mean, backbone.std))
        mix = channel_mix(shape[0], len(mean)) / (high - low) / std[:, None]
        constants = {
            "rows": _resampling(height, one.size[0], one.crop, one.view & 2).T,
            "columns": _resampling(width, one.size[1], one.crop, one.view & 1),
            "mix": mix,
            "offset": -(mix @ low + mean / std)[:, None, None],
        }
        for name, value in constants.items():
            self.register_buffer(name, value.float().contiguous(), persistent=False)
        self._bands = _bands(self.rows), _bands(self.columns.T)

    def forward(self, images: Tensor) -> Pooled:
        return self.pooled(self.stages(images))

    def stages(self, images: Tensor) -> list[StageOutput]:
        """Run the backbone.

        Gives each stage's maps and vectors, with a row for each image, or each slab of a
        volume.
        """
        source, x = self.one, images
        if source.slabs:
            x, flatten = x.float(), torch.amax if source.brightest else torch.mean
            slabs = [
                flatten(part, source.axis + 2) for part in _parts(x, source.axis + 2, source.slabs)
            ]
            x = torch.stack(slabs, 1).flatten(0, 1)
        rows, columns = self._bands
        x = torch.cat([self.rows[out, read] @ x[:, :, read].float() for out, read in rows], 2)
        x = torch.cat([x[..., read] @ self.columns[read, out] for out, read in columns], 3)
        x = torch.einsum("oc,nchw->nohw", self.mix, x) + self.offset
        x = (x.transpose(2, 3) if source.view & 4 else x).to(memory_format=torch.channels_last)
        if source.tile:
            return [(maps, {}) for maps in self._in_tiles(x)]
        return read_stages(self.model, x, self._indices, self._token, self._embeds)

    def _in_tiles(self, x: Tensor) -> list[Tensor]:
        """Run one tile at a time, and give each stage's maps whole."""
        rows, columns = self.one.tilings

        def run(tile: Tensor) -> list[Tensor]:
            return [maps for maps, _ in read_stages(self.model, tile, self._indices, self._token)]

        corners = itertools.product(rows.starts, columns.starts)
        cut = [x[:, :, top : top + rows.side, left : left + columns.side] for top, left in corners]
        read = iter(each_of(run, cut))
        tiles, whole = [[next(read) for _ in columns.starts] for _ in rows.starts], []
        for at, stage in enumerate(self.one.backbone.stages[: len(self._indices)]):
            heights, widths = rows.kept(stage.stride), columns.kept(stage.stride)
            bands = [
                torch.cat([t[at][:, :, h, w] for t, w in zip(band, widths, strict=True)], 3)
                for band, h in zip(tiles, heights, strict=True)
            ]
            whole.append(torch.cat(bands, 2))
        return whole

    def pooled(self, stages: list[StageOutput]) -> Pooled:
        by_name: Pooled = {}
        for at, (maps, vectors) in enumerate(stages):
            mean = maps.mean((2, 3), keepdim=True)
            pools = {
                "mean": mean.flatten(1),
                "max": maps.amax((2, 3)),
                "spread": (maps - mean).square().mean((2, 3)).sqrt(),
                "grid": _cells(maps),
            } | vectors
            for pool, values in pools.items():
                if self.one.slabs > 1:
                    slabs = values.unflatten(0, (-1, self.one.slabs))
                    values = slabs.amax(1) if pool == "max" else slabs.mean(1)
                by_name[pooled_name(at, pool)] = values
        return by_name


def centre_and_scale(values: Tensor) -> tuple[Tensor, Tensor]:
    """What standardises each column."""
    spread, centre = torch.std_mean(values, 0)
    return centre, spread + _FLOOR * spread.mean() + 1e-6


def unit_rows(values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """One tap's standardised columns, with each row brought to length 1."""
    return F.normalize((values - centre) / scale, dim=1)


class ReadOut(nn.Module):
    """The layer on a genome's taps. It gives calibrated logits, or standardised values."""

    centre: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    owners: Tensor

    def __init__(self, genome: Genome) -> None:
        super().__init__()
        assert genome.probe
        self.genome, self._taps = genome, genome.probe.taps
        deepest = {tap.source: tap for tap in sorted(self._taps, key=lambda tap: tap.stage)}
        # What tells a novel image: the mean of every stage that its passes run through.
        self.described = [
            replace(tap, stage=stage, pool="mean")
            for tap in deepest.values()
            for stage in range(tap.stage + 1)
        ]
        self._widths = [tap.width for tap in self._taps]
        self.register_buffer("centre", torch.zeros(sum(self._widths)))
        self.register_buffer("scale", torch.ones(sum(self._widths)))
        owners = torch.arange(len(self._taps)).repeat_interleave(torch.tensor(self._widths))
        self.register_buffer("owners", owners, persistent=False)  # each column's tap
        self.register_buffer("low", torch.zeros(genome.outputs))
        self.register_buffer("high", torch.zeros(genome.outputs))
        with torch.random.fork_rng([]):
            self.output = nn.Linear(sum(self._widths), genome.outputs).requires_grad_(False)

    def forward(self, pooled: Mapping[Pass, Pooled]) -> Tensor:
        return self.of_taps(_values(self._taps, pooled))

    def features(self, pooled: Mapping[Pass, Pooled]) -> Tensor:
        return torch.cat(_values(self.described, pooled), 1)

    def linear(self, pooled: Mapping[Pass, Pooled]) -> Tensor:
        """Unbounded, and with no gradient through the rows' lengths, which would hide a part."""
        return self._linear(_values(self._taps, pooled))

    def of_taps(self, values: list[Tensor]) -> Tensor:
        return self._linear(values).clamp(self.low, self.high)

    def _linear(self, values: list[Tensor]) -> Tensor:
        """It does `unit_rows` for all taps at once, which keeps an exported graph short."""
        scaled = (torch.cat(values, 1) - self.centre) / self.scale
        owned = (self.owners[:, None] == torch.arange(len(values), device=scaled.device)).float()
        lengths = (scaled.detach().square() @ owned).sqrt().clamp(min=1e-12)
        return self.output(scaled / lengths.index_select(1, self.owners))


def _values(taps: Sequence[Tap], pooled: Mapping[Pass, Pooled]) -> list[Tensor]:
    return [
        tapped(tap, [pooled[source][pooled_name(tap.stage, tap.pool)] for source in tap.passes])
        for tap in taps
    ]
