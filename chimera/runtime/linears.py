"""A faster way through linear layers on a CPU."""

from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class LinearsAsConvolutions(TorchFunctionMode):
    """Run linear layers as 1 x 1 convolutions.

    On x86, torch gives linear layers to MKL, which is slow on AMD, and others to oneDNN.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            func is not F.linear
            or kwargs
            or not (args[0].is_cpu and torch.backends.mkl.is_available())
        ):
            return func(*args, **kwargs or {})
        x, weight, *bias = args
        column = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        convolved = F.conv2d(column, weight[..., None, None], *bias)
        return convolved.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
