"""Find out, by running a model, which sizes it reads, and what its stages give and cost."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from chimera.errors import InputError
from chimera.runtime.backbones import Stage
from chimera.runtime.trunks import read_stages, sized, used_by

_STAGES = 4
_STEPS = (8, 32)  # convolutions take any size, but some hybrids halve their maps exactly
_MISFITS = (RuntimeError, AssertionError, ValueError, TypeError, LookupError, AttributeError)


def survey(
    name: str, model: Any, channels: int, native: tuple[int, int]
) -> tuple[int, bool, tuple[Stage, ...], int]:
    """A `Backbone`'s `step`, `token`, `stages` and `embedding`."""
    reader = getattr(model.eval(), "forward_intermediates", None)
    takes = inspect.signature(reader).parameters if reader else {}
    token = "return_prefix_tokens" in takes and getattr(model, "num_prefix_tokens", 0) > 0
    patch = getattr(getattr(model, "patch_embed", model), "patch_size", None)
    steps: tuple[int, ...]
    steps = (max(patch), 32) if isinstance(patch, tuple) and max(patch) > 8 else _STEPS
    is_fixed = getattr(model, "pretrained_cfg", {}).get("fixed_input_size")
    if is_fixed and not hasattr(model, "set_input_size"):
        steps = ()
    for step in (*steps, 0):
        side = step * math.ceil(96 / step) if step else 0
        # An odd number of steps is the hardest.
        odd = (side + step * (side // step % 2 == 0), side) if step else native
        try:
            embedding = _try(sized(model, odd if step else None), (channels, *odd), token)
            size = (side, side) if step else native
            twin = sized(model, size if step else None)
            return step, token, _stages(twin, channels, size, token, bool(embedding)), embedding
        except _MISFITS as error:
            reason = error
    raise InputError(f"{name} gives no feature maps that can be used: {reason}") from reason


@torch.no_grad()
def _try(model: Any, shape: tuple[int, ...], token: bool) -> int:
    """Run a model on an image of this shape. Gives the width of its embedding, if that is new."""
    image = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
    maps, vectors = read_stages(model, image, None, token)[-1]
    if not math.isclose(shape[1] / maps.shape[2], shape[2] / maps.shape[3], rel_tol=0.5):
        raise ValueError("they lack the image's proportions")
    try:
        again, pooled = read_stages(model, image, None, token, embeds=True)[-1]
    except _MISFITS:
        again, pooled = read_stages(model, image, None, token)[-1]
    if not torch.allclose(again, maps, 1e-3, 1e-3, equal_nan=True):
        raise ValueError("they differ from run to run, as when it hides patches at random")
    if (embedding := pooled.get("embedding")) is None or embedding.ndim != 2:
        return 0
    known = (v for v in (maps.mean((2, 3)), *vectors.values()) if v.shape == embedding.shape)
    return 0 if any(torch.allclose(v, embedding, 1e-3, 1e-5) for v in known) else embedding.shape[1]


@torch.enable_grad()
def _stages(
    model: Any, channels: int, size: tuple[int, int], token: bool, embeds: bool
) -> tuple[Stage, ...]:
    """The last four of a few, or four evenly spread among many blocks.

    Their costs are those of the convolutions and linear layers, and so leave out attention's
    products, which are a tenth of a small transformer's work at 224 pixels.
    """
    counts: dict[Tensor, tuple[int, int]] = {}

    def count(layer: Any, _: Any, output: Tensor) -> None:
        counts[layer.weight] = output.numel() * layer.weight[0].numel(), output.numel()

    def count_attention(layer: Any, inputs: Any, _: Any) -> None:
        values = 3 * inputs[0].numel()  # queries, keys and values
        counts[layer.in_proj_weight] = values * layer.in_proj_weight.shape[1], values

    for layer in model.requires_grad_().modules():
        if getattr(layer, "in_proj_weight", None) is not None:  # open_clip's has no layer for it
            layer.register_forward_hook(count_attention)
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    outputs = read_stages(model, torch.zeros(1, channels, *size), None, token, embeds)
    maps = [stage for stage, _ in outputs]
    indices = list(range(len(maps)))[-_STAGES:]
    if len(maps) >= 2 * _STAGES:
        indices = [len(maps) * (n + 1) // _STAGES - 1 for n in range(_STAGES)]
    stages, pixels = [], math.prod(size)
    for index in indices:
        used = used_by(maps[index]) | used_by(outputs[index][1].get("embedding", maps[index]))
        costs = [cost for weight, cost in counts.items() if weight in used] or [(pixels, pixels)]
        macs, values = (round(sum(part) / pixels, 1) for part in zip(*costs, strict=True))
        _, width, height, _ = maps[index].shape
        params = sum(weight.numel() for weight in used)
        stages.append(
            Stage(index, width, round(size[0] / height), params, len(costs), macs, values)
        )
    return tuple(stages)
