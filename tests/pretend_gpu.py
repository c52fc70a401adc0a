"""A GPU in name: the CPU computes, under CUDA's rules of placement, and waits are counted.

Fake and meta tensors hold no values, so no whole job can run on them. Here a storage is marked.
"""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from chimera.training import graphs

GPU = torch.device("cuda", 0)
_EITHER = {"__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _there(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "on_gpu")


def _marked(values):
    for tensor in _tensors(values):
        tensor.untyped_storage().on_gpu = True
    return values


class _Reads(TorchDispatchMode):
    """Operations whose result or shape the host must know."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        reads = torch.Tag.data_dependent_output in func.tags
        if "index" in func.__name__:
            reads = any(index.dtype == torch.bool for index in _tensors(args[1]))
        elif torch.Tag.dynamic_output_shape in func.tags:
            reads = True
        if reads and any(map(_there, _tensors(args))):
            self.waits.append(func.__name__)
        return func(*args, **kwargs or {})


class _Placement(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        name = func.__self__.__name__ if name == "__get__" else name
        given = _tensors((args, kwargs))
        there = [_there(tensor) for tensor in given]
        if name in ("device", "is_cpu", "is_cuda") and any(there):
            return {"device": GPU, "is_cpu": False, "is_cuda": True}[name]
        if name in ("pin_memory", "__deepcopy__"):
            return _marked(args[0].clone()) if there[0] else args[0].clone()
        if name in ("to", "cpu"):
            return self._moved(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if given and name in ("numpy", "__array__") and there[0]:
            raise TypeError("A tensor on the GPU is no array.")
        if name != "_parse_to" and (device := kwargs.get("device")) is not None:
            if torch.device(device).type != "cuda":
                return func(*args, **kwargs)
            self.waits += [name] * (name in ("tensor", "as_tensor"))
            return _marked(func(*args, **kwargs | {"device": "cpu"}))
        if any(there):
            self._check(name, args, given, there)
        found = func(*args, **kwargs)
        return _marked(found) if any(there) and name != "copy_" else found

    def _check(self, name, args, given, there):
        mixed = any(tensor.ndim and not on for tensor, on in zip(given, there, strict=True))
        if name in ("__getitem__", "__setitem__"):
            if not there[0] and any(map(_there, _tensors(args[1]))):
                raise RuntimeError("A tensor on the host cannot take indices from the GPU.")
            if mixed or any(isinstance(index, np.ndarray) for index in tree_leaves(args[1])):
                self.waits.append(name)
        elif name == "tolist" or (name == "copy_" and not all(there)):
            self.waits.append(name)
        elif mixed and name not in _EITHER:
            raise RuntimeError(f"{name} was given tensors on both devices.")

    def _moved(self, tensor, *args, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (GPU if _there(args[0]) else "cpu", args[0].dtype)
        device, dtype, eager, layout = torch._C._nn._parse_to(*args, **kwargs)
        wanted = _there(tensor) if device is None else device.type == "cuda"
        moves = wanted != _there(tensor)
        self.waits += ["copy"] * (moves and not eager)
        found = tensor.to(dtype=dtype, copy=moves, memory_format=layout or torch.preserve_format)
        return _marked(found) if wanted else found


@contextmanager
def pretend_gpu(memory=2**34):
    """Gives the list of operations that would have waited for the device."""
    waits, share = [], [1.0]
    answers = {
        "device_count": lambda: 1,
        "get_device_name": lambda *_: "that is not there",
        "get_device_capability": lambda *_: (9, 0),
        "get_arch_list": lambda: ["sm_90"],
        "is_bf16_supported": lambda **_: False,
        "mem_get_info": lambda *_: (memory, memory),
        "set_per_process_memory_fraction": lambda fraction, _: share.append(fraction),
        "get_per_process_memory_fraction": lambda _: share[-1],
    }
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*CUDA is not available")
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, answer)
        patch.setattr(graphs, "_Replayed", lambda step, _: step)  # only a real GPU records one
        with _Placement(waits), _Reads(waits):
            yield waits
