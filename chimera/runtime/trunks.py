"""Hold backbones, and read their stages."""

import copy
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .backbones import Backbone, Trunk
from .libraries import create

Weights = dict[str, Tensor]
StageOutput = tuple[Tensor, dict[str, Tensor]]  # N x C x H x W maps, and its own vectors by pool


class BackboneCache:
    """Holds each backbone once. `read` gives its weights, when it is first needed."""

    def __init__(self, read: Callable[[Backbone], Weights]) -> None:
        self._read, self._models = read, dict[str, nn.Module]()

    def model(self, backbone: Backbone, size: tuple[int, ...]) -> Any:
        """Frozen, and for images of this size. All that it gives share their weights."""
        if backbone.digest not in self._models:
            model = create(backbone.library, backbone.architecture, backbone.arguments)
            model.load_state_dict(self._read(backbone), assign=True)
            self._models[backbone.digest] = model.eval().requires_grad_(False)
        return sized(self._models[backbone.digest], size if backbone.step else None)


def sized(model: nn.Module, size: tuple[int, ...] | None) -> Any:
    """A transformer's table of positions is resampled, in a copy that shares everything else."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    twin: Any = copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})
    if size and hasattr(twin, "set_input_size"):
        with warnings.catch_warnings(action="ignore"):
            twin.set_input_size(img_size=size)
        for weight in set(twin.parameters()) - set(model.parameters()):
            weight.requires_grad_(False)
    return twin


def read_stages(
    model: Any, images: Tensor, indices: Sequence[int] | None, token: bool, embeds: bool = False
) -> list[StageOutput]:
    """Run a model up to these stages.

    With `token` each has its class token, and with `embeds` the last has the pooled embedding.
    """
    extra = {"return_prefix_tokens": True, "norm": True} if token else {}
    outputs = model.forward_intermediates(
        images, indices=indices, stop_early=not embeds, intermediates_only=not embeds, **extra
    )
    stages = [
        (stage[0], {"token": stage[1][:, 0]}) if token else (stage, {})
        for stage in (outputs[1] if embeds else outputs)
    ]
    if embeds:
        stages[-1][1]["embedding"] = model.forward_head(outputs[0])
    return stages


def each_of(run: Callable[[Tensor], list[Tensor]], batches: list[Tensor]) -> list[Sequence[Tensor]]:
    """Run several batches of one shape in turn, which bounds the memory.

    An export runs them as one, since its time grows with the operations in its graph.
    """
    if not torch.compiler.is_exporting():
        return [run(batch) for batch in batches]
    outputs = [y.unflatten(0, (len(batches), -1)).unbind() for y in run(torch.cat(batches))]
    return list(zip(*outputs, strict=True))


def channel_mix(given: int, wanted: int) -> Tensor:
    """A `wanted` x `given` matrix that repeats too few channels, and averages too many in turns."""
    least = min(given, wanted)
    chosen = (torch.arange(wanted)[:, None] % least == torch.arange(given) % least).float()
    return chosen / chosen.sum(1, keepdim=True)


def used_by(output: Tensor) -> set[Tensor]:
    """The trainable weights that went into it."""
    seen, waiting = set[Any](), [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


class TrunkBlock(nn.Module):
    """A copy of a backbone, whose later stages may train."""

    mix: Tensor

    def __init__(
        self, gene: Trunk, shape: tuple[int, ...], backbone_cache: BackboneCache, trains: bool
    ) -> None:
        super().__init__()
        backbone, self.gene = gene.backbone, gene
        published = backbone_cache.model(backbone, shape[1:])
        self.model = copy.deepcopy(published).cpu()  # a pass may have moved the cache's weights
        self._published = published.state_dict()
        self.register_buffer("mix", channel_mix(shape[0], len(backbone.mean)), persistent=False)
        if trains:
            self._thaw(shape[1:])

    def _thaw(self, size: tuple[int, ...]) -> None:
        gene, stages = self.gene, self.gene.backbone.stages
        indices = [stages[at].index for at in range(max(gene.frozen - 1, 0), gene.stage + 1)]
        with torch.enable_grad():
            blank = torch.zeros(1, len(self.mix), *size)
            maps = read_stages(self.model.requires_grad_(), blank, indices, gene.backbone.token)
        thawed = used_by(maps[-1][0]) - (used_by(maps[0][0]) if gene.frozen else set())
        for weight in self.model.parameters():
            weight.requires_grad_(weight in thawed)

    def borrowed(self) -> list[str]:
        """The entries of its state that are as the cache has them."""
        state = self.model.state_dict().items()
        return [f"model.{k}" for k, value in state if value.cpu().equal(self._published[k].cpu())]

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its published statistics.

        Those of other images give other features, and few rows cannot teach it to use them.
        """
        self.training = mode
        return self

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] != len(self.mix):
            x = torch.einsum("oc,nchw->nohw", self.mix, x)
        index = self.gene.backbone.stages[self.gene.stage].index
        return read_stages(self.model, x, [index], self.gene.backbone.token)[0][0]
