"""A whole ensemble as one torch module, of operations that every runtime has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.fx.config
from torch import Tensor, nn
from torch.nn import functional as F

from chimera.runtime.network import Network, Resize
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.shapes import head_input
from chimera.runtime.trunks import sized
from chimera.runtime.votes import Array


class _MatrixResize(nn.Module):
    """ONNX's Resize differs from torch's at the edges and in its antialiasing."""

    rows: Tensor
    columns: Tensor

    def __init__(self, resize: Resize, view: tuple[int, ...]) -> None:
        super().__init__()
        for name, old, new in zip(("rows", "columns"), view, resize.size, strict=True):
            unit = torch.eye(old)[None, None]
            matrix = F.interpolate(unit, (old, new), mode=resize.mode, antialias=resize.shrinks)
            self.register_buffer(name, matrix[0, 0].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return self.rows.T @ x @ self.columns


class _SlicePool(nn.Module):
    """ONNX has no adaptive pool whose cells differ in size."""

    def __init__(self, mode: str, size: tuple[int, ...], grid: tuple[int, ...]) -> None:
        super().__init__()
        self.reduce = torch.amax if mode == "max" else torch.mean
        self.cells = [
            [(n * side // count, math.ceil((n + 1) * side / count)) for n in range(count)]
            for side, count in zip(size, grid, strict=True)
        ]

    def forward(self, x: Tensor) -> Tensor:
        for axis, cells in enumerate(self.cells, 2):
            parts = [self.reduce(x.narrow(axis, a, b - a), axis, True) for a, b in cells]
            x = torch.cat(parts, axis)
        return x


def _make_plain(network: Network) -> None:
    genome = network.genome
    if (resize := Resize(genome)).size != genome.view:
        network.resize = (
            _MatrixResize(resize, genome.view)
            if genome.dims == 2
            else _SlicePool("avg", genome.view, resize.size)
        )
    if hasattr(network.head, "pool"):
        # Measured, since some backbones round a side down where `shapes` rounds it up.
        size = network.eval().body(torch.zeros(1, genome.inputs[0], *genome.view)).shape[2:]
        network.head.pool = _SlicePool(genome.head.pool, size, head_input(genome)[1:])


class Portable(nn.Module):
    """A module from raw N x C x H x W images to probabilities, or values in their own unit."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.target, self.votes = predictor.bundle.task.target, predictor.bundle.votes
        self.members = sized(predictor.members, None)
        for network in self.members.networks:
            if isinstance(network, Network):
                _make_plain(network)
        constants = self.target.constants(self.votes)
        self.constants = tuple(constants)
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value).float())
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.vote(self.members(images))

    def vote(self, outputs: Tensor) -> Tensor:
        constants = {name: getattr(self, name) for name in self.constants}
        return self.target.graph(outputs, self.votes, constants)


@contextmanager
def without_stack_traces() -> Iterator[None]:
    """A traced graph would otherwise carry the paths of the machine that exported it."""
    before = getattr(torch.fx.config, "do_not_emit_stack_traces", False)
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        torch.fx.config.do_not_emit_stack_traces = before


def example_images(predictor: Predictor, count: int) -> Array:
    """Noise in the range of the training data."""
    network, shape = predictor.networks[0], predictor.bundle.task.shape
    if predictor.bundle.task.segments:  # it takes any size, and the check gets another
        shape = (shape[0], 301 + 7 * count, 259 + 11 * count)
    noise = np.random.default_rng(count).standard_normal((count, *shape), np.float32)
    if not isinstance(network, Network):
        gene = predictor.bundle.genomes[0].reader or predictor.bundle.genomes[0].unet
        assert gene
        low, high = np.array(gene.levels, np.float32).T.reshape(2, -1, *[1] * (len(shape) - 1))
        return (low + high) / 2 + noise * (high - low) / 4
    return noise * network.std[: shape[0]].numpy() + network.mean[: shape[0]].numpy()
