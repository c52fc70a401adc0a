"""Trace a module that takes gradients into one that ONNX can hold, which has no backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten
Sides = Sequence[int]


def _for_each_axis(sides: Sides, x: Tensor) -> list[int]:
    return list(sides) * ((x.ndim - 2) // len(sides))


def _convolution(
    slopes: Tensor,
    x: Tensor,
    weight: Tensor,
    biases: Any,
    stride: Sides,
    padding: Sides,
    dilation: Sides,
    transposed: bool,
    extra: Any,
    groups: int,
    wanted: Any,
) -> tuple[Tensor, None, None]:
    """The gradient of a convolution's input is a transposed convolution."""
    stride, padding, dilation = (_for_each_axis(s, x) for s in (stride, padding, dilation))
    axes = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    unread = [(side + 2 * pad - gap * (size - 1) - 1) % step for side, size, step, pad, gap in axes]
    back = aten.convolution(slopes, weight, None, stride, padding, dilation, True, unread, groups)
    return back, None, None


def _max_pool(slopes: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """Each slope goes to the cell that had the maximum, whose index the last setting holds."""
    cells = torch.zeros_like(x).flatten(2)
    return cells.scatter_add(2, settings[-1].flatten(2), slopes.flatten(2)).view(x.shape)


def _mean_pool(
    slopes: Tensor, x: Tensor, kernel: Sides, stride: Sides, padding: Sides, *settings: Any
) -> Tensor:
    """Each slope is shared among the cells of its window."""
    channels, stride = x.shape[1], stride or kernel
    weight = x.new_ones(channels, 1, *_for_each_axis(kernel, x))
    shares = slopes / weight[0].numel()
    options = (stride, padding, [1], False, None, channels, None)
    return _convolution(shares, x, weight, None, *options)[0]


def traced(module: nn.Module, image: Tensor) -> nn.Module:
    """The module's operations for one image of this shape, gradients included."""
    norms = [aten.native_layer_norm_backward, aten.native_group_norm_backward]
    table = {
        **core_aten_decompositions(),
        **get_decompositions(norms),
        aten.convolution_backward.default: _convolution,
        aten.max_pool2d_with_indices_backward.default: _max_pool,
        aten.max_pool3d_with_indices_backward.default: _max_pool,
        aten.avg_pool2d_backward.default: _mean_pool,
        aten.avg_pool3d_backward.default: _mean_pool,
    }
    with sdpa_kernel(SDPBackend.MATH):
        graph = make_fx(module, table)(image)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph.eval()
