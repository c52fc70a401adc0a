"""A whole ensemble as one torch module, of operations that every runtime has."""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.fx.config
from torch import Tensor, nn
from torch.nn import functional as F

from chimera.errors import ChimeraError, import_extra
from chimera.runtime.backbones import name_backbones
from chimera.runtime.network import Network, Resize
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.shapes import head_input
from chimera.runtime.task import Task
from chimera.runtime.trunks import sized
from chimera.runtime.votes import Array

log = logging.getLogger(__name__)
_OPSET = 20
_MOST_INLINE = 1.5e9  # bytes of weights; a protobuf holds 2 GB in all
_TOLERANCE = 1e-3  # in probability, or in standard deviations of the target
_STATED = (
    *("names", "thresholds", "spacing", "proportions", "white", "orientation", "zoom"),
    *("mask_values", "least_areas"),
)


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
        constants = {name: getattr(self, name) for name in self.constants}
        return self.target.graph(self.members(images), self.votes, constants)


class _Deciding(Portable):
    """Gives the model's decisions too."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        said = super().forward(images)
        return said, self.target.decision_graph(said)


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


def onnx_weights(predictor: Predictor, path: Path) -> Path | None:
    """The second file of an ONNX model that is too large for one, as torch names it."""
    size = sum(weight.nbytes for weight in predictor.members.parameters())
    return path.with_name(f"{path.name}.data") if size > _MOST_INLINE else None


def _metadata(task: Task, outputs: list[str]) -> dict[str, str]:
    """What a program needs to know of the graph, as JSON."""
    sides = ("H", "W") if task.segments else task.shape[1:]
    shape = " x ".join(map(str, ("N", task.shape[0], *sides)))
    stated = {key: getattr(task, key) for key in _STATED} | {
        "inputs": {"images": f"float32, {shape}, in the units of the training files"},
        "outputs": dict(zip(outputs, task.target.output_meanings, strict=True)),
        "decision_weights": [1 / prior for prior in task.priors if task.balanced],
    }
    return {key: json.dumps(value) for key, value in stated.items() if value}


def write_onnx(predictor: Predictor, path: Path) -> None:
    """Write an ONNX file, run it at another batch size, and compare it with the model itself."""
    runtime = import_extra("onnxruntime", "onnx")
    import_extra("onnxscript", "onnx")
    task = predictor.bundle.task
    module = (_Deciding if task.target.decision_name else Portable)(predictor)
    outputs = list(filter(None, (task.target.output_name, task.target.decision_name)))
    axes = {0: "batch"} | ({2: "height", 3: "width"} if task.segments else {})
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.from_numpy(example_images(predictor, 2)),),
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=(axes,),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(_metadata(task, outputs))
    program.model.metadata_props.update(name_backbones(predictor.bundle.backbones))
    if weights := onnx_weights(predictor, path):
        log.info("The weights go in %s. Keep it beside %s.", weights.name, path.name)
    program.save(path, external_data=weights is not None)
    del program
    images = example_images(predictor, 3)
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = session.run(None, {"images": images})[0]
    del session  # Windows cannot move a file that is mapped
    if task.segments:
        wanted = module(torch.from_numpy(images))[0].numpy()
    else:
        opinions = predictor.opinions(np.moveaxis(images, 1, -1)[:, None])
        wanted = task.target.probabilities(predictor.bundle.votes.combine(opinions))
    if not np.allclose(found, wanted, 1e-6, _TOLERANCE * np.array(task.scale or 1)):
        gap = np.abs(found - wanted).max()
        raise ChimeraError(f"ONNX Runtime's outputs differ from the model's by {gap:.2g}.")
