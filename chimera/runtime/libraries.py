"""Build a backbone with the library that it was published for. None of them is given an address."""

import json
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .backbones import Library
from .from_open_clip import OpenClipTower
from .from_transformers import TransformersModel

_FILLS = {"uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "xavier_uniform_"}
_FILLS |= {"erfinv_", "mul_", "add_", "clamp_"}  # timm's own truncated normal


class _Uninitialised(TorchFunctionMode):
    """Skip what would fill weights in place, which takes seconds and a whole copy's memory."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        fills = getattr(func, "__name__", "") in _FILLS and isinstance(target, nn.Parameter)
        return target if fills else func(*args, **kwargs or {})


def create(library: Library, architecture: str, arguments: str) -> Any:
    """Build a model with no classifier, whose weights must all be loaded next.

    Each has timm's `forward_intermediates` and `forward_head`.
    """
    options = json.loads(arguments)
    if library == "timm":
        from timm.models import model_entrypoint  # slow to import

        build, options = model_entrypoint(architecture), with_layers(options) | {"num_classes": 0}
    else:
        build = {"transformers": TransformersModel, "open_clip": OpenClipTower}[library]
    with torch.random.fork_rng([]), _Uninitialised():
        return build(**options)


def with_layers(arguments: dict[str, Any]) -> dict[str, Any]:
    """Put timm's or torch's layers in place of their names, as in `mlp_layer="SwiGLUPacked"`."""
    from timm import layers

    known = {"SwiGLUPacked": layers.SwiGLUPacked} | {  # that one is no class
        name: layer
        for name, layer in (vars(layers) | vars(nn)).items()
        if isinstance(layer, type) and issubclass(layer, nn.Module)
    }
    named = {k: v for k, v in arguments.items() if k.endswith("_layer") and isinstance(v, str)}
    # timm itself knows some activations and norms in lower case, such as "gelu".
    if unknown := [name for name in named.values() if name not in known and not name.islower()]:
        raise ValueError(f"neither timm nor torch has a layer {unknown[0]}")
    return arguments | {key: known.get(name, name) for key, name in named.items()}
