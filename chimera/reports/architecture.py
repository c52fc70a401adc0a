"""Two genomes as rows of blocks, side by side, with what changed between them."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from chimera.runtime.backbones import MapHead, Tap, Taps, Trunk, UNet
from chimera.runtime.genome import Conv, Genome, Layer, Pool
from chimera.runtime.shapes import head_input, input_size, map_shape, shapes


@dataclass(frozen=True)
class Block:
    kind: str
    text: str
    output: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pair:
    before: Block | None
    after: Block | None

    @property
    def change(self) -> Literal["added", "removed", "changed", "same"]:
        if not self.before or not self.after:
            return "added" if self.after else "removed"
        return "same" if self.before.text == self.after.text else "changed"


def _joined(*parts: str | int) -> str:
    return ", ".join(str(part) for part in parts if part)


def _conv(conv: Conv) -> str:
    return _joined(
        f"conv {conv.kernel}\xd7{conv.kernel}",
        conv.channels,
        f"stride {conv.stride}" * (conv.stride > 1),
        f"pad {conv.padding}" * (conv.padding != conv.kernel // 2),
        "norm" * conv.norm,
        f"pool {conv.pool}" * (conv.pool > 1),
    )


def _tap(tap: Tap) -> str:
    source, views = tap.source, 2 ** tap.mirrors.bit_count()
    axes = "".join(name for at, name in enumerate("DHW") if tap.axes >> at & 1)
    slabs = f"{'brightest' if source.brightest else 'mean'} of {source.slabs} slabs along {axes}"
    return _joined(
        "{} at {}\xd7{}".format(source.backbone.name, *source.size),
        f"central {source.crop:.0%}" * (source.crop < 1),
        slabs * bool(source.slabs),
        f"{views} views" * (views > 1),
        f"stage {tap.stage + 1}",
        tap.pool,
    )


def _of_head(gene: MapHead) -> dict[str, Block]:
    source, shape = gene.source, (gene.width, *map_shape(gene.source, gene.grid)[1:])
    backbone = "{} at {}\xd7{}".format(source.backbone.name, *source.size)
    by_id = {"/input": Block("input", _joined(backbone, "frozen"))}
    for stage in gene.stages:
        by_id[f"/stage{stage}"] = Block("input", f"stage {stage + 1}", map_shape(source, stage))
    for at, kernel in enumerate((1, *gene.kernels)):
        text = _joined(f"conv {kernel}\xd7{kernel}", gene.width)
        by_id[f"/conv{at}"] = Block("residual" if at else "conv", text, shape)
    return by_id | {"/head": Block("head", _layer(gene))}


def _layer(layer: Layer) -> str:
    if isinstance(layer, MapHead):
        return f"{layer.pool} pooling, {layer.copies} copies"
    if isinstance(layer, Taps):
        return f"ridge regression, penalty {layer.penalty}"
    assert not isinstance(layer, UNet), "a segmentation has a report of its own"
    if isinstance(layer, Trunk):
        return f"{layer.backbone.name}, stages 1 to {layer.stage + 1} ({layer.frozen} never train)"
    if isinstance(layer, Conv):
        return _conv(layer)
    if isinstance(layer, Pool):
        return f"{layer.mode} pool {layer.kernel}\xd7{layer.kernel}, stride {layer.stride}"
    return "residual: " + " \u2192 ".join(map(_conv, layer.body))


def blocks(genome: Genome) -> dict[str, Block]:
    """A genome's blocks to draw, by ids that last from parent to child."""
    if gene := genome.probe:
        taps = {_tap(tap): Block("conv", _tap(tap), (tap.width,)) for tap in gene.taps}
        return taps | {"/head": Block("head", _layer(gene))}
    if genome.patches:
        return {"/head": Block("head", "patches")}
    if genome.map_head:
        return _of_head(genome.map_head)
    stem, head, after = genome.stem, genome.head, shapes(genome)
    tiles = f"{genome.tiles[1] ** 2} tiles" if genome.tiles else ""
    size = "input " + "\xd7".join(map(str, input_size(genome)))
    by_id = {"/input": Block("input", _joined(size, tiles))}
    if genome.augment:
        by_id["/augment"] = Block("input", f"augment: {', '.join(genome.augment)}")
    whitening = f"whiten {stem.kernel}\xd7{stem.kernel}, stride {stem.stride}" * bool(stem.kernel)
    if text := _joined(whitening, "coordinates" * stem.coordinates):
        by_id["/stem"] = Block("input", text, after[0])
    for at, layer in enumerate(genome.layers):
        text = _joined(_layer(layer), "frozen" * (at < genome.frozen))
        by_id[layer.id] = Block(layer.type, text, after[at + 1])
    grid = f"{head.pool} pool to " + "\xd7".join(map(str, head_input(genome)[1:]))
    dense = (f"dense {width}" for width in (*head.hidden, genome.outputs))
    return by_id | {"/head": Block("head", _joined(grid, *dense))}


def side_by_side(ancestor: Genome, member: Genome) -> list[Pair]:
    before, after = blocks(ancestor), blocks(member)
    old, new, pairs = list(before.values()), list(after.values()), list[Pair]()
    for kind, a, b, c, d in SequenceMatcher(None, list(before), list(after), False).get_opcodes():
        if kind == "equal":
            pairs += map(Pair, old[a:b], new[c:d])
        else:
            pairs += [Pair(block, None) for block in old[a:b]]
            pairs += [Pair(None, block) for block in new[c:d]]
    return pairs
