"""A network's layers, as the rows of a table."""

from collections.abc import Iterator

from chimera.runtime.backbones import Trunk
from chimera.runtime.genome import Conv, Genome, Layer, Pool, Residual
from chimera.runtime.shapes import head_input, input_size, shapes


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


def _layer(layer: Layer) -> str:
    if isinstance(layer, Trunk):
        return f"{layer.backbone.name}, stages 1 to {layer.stage + 1} ({layer.frozen} never train)"
    if isinstance(layer, Conv):
        return _conv(layer)
    if isinstance(layer, Pool):
        return f"{layer.mode} pool {layer.kernel}\xd7{layer.kernel}, stride {layer.stride}"
    assert isinstance(layer, Residual)
    return "residual: " + " \u2192 ".join(map(_conv, layer.body))


def layers(genome: Genome) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each layer's description and output."""
    stem, head, after = genome.stem, genome.head, shapes(genome)
    tiles = f"{genome.tiles[1] ** 2} tiles" if genome.tiles else ""
    augment = f"augmented by {', '.join(genome.augment)}" * bool(genome.augment)
    yield _joined("input", tiles, augment), input_size(genome)
    whitening = f"whiten {stem.kernel}\xd7{stem.kernel}, stride {stem.stride}" * bool(stem.kernel)
    if text := _joined(whitening, "coordinates" * stem.coordinates):
        yield text, after[0]
    for at, layer in enumerate(genome.layers):
        yield _joined(_layer(layer), "frozen" * (at < genome.frozen)), after[at + 1]
    yield f"{head.pool} pool", head_input(genome)
    yield from (("dense", (width,)) for width in (*head.hidden, genome.outputs))
