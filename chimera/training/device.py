"""Choose the device and the numeric precision, and tune the process for them."""

import ctypes
import logging
import os
import platform
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from chimera.errors import InputError

log = logging.getLogger(__name__)
_ADVICE = "Install a build of torch for that GPU from pytorch.org"
_USABLE = 0.9
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or the best one here."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        return torch.device(_best(tuple(gpus) if torch.cuda.is_available() else ()))
    if (full := "cuda:0" if name == "cuda" else name) not in (usable := ["cpu", *gpus]):
        why = f" {_unseen()}" if not gpus and shutil.which("nvidia-smi") else ""
        raise InputError(f"There is no device {name!r} here.{why} Use one of: {', '.join(usable)}.")
    if full in gpus and (reason := _unusable(full)):
        raise InputError(f"{reason} {_ADVICE}, or give --device cpu.")
    return torch.device(name)


@cache  # so the notice appears once
def _best(gpus: tuple[str, ...]) -> str:
    for gpu in gpus:
        if not (reason := _unusable(gpu)):
            return "cuda" if gpu == "cuda:0" else gpu
        log.warning("%s %s to use it.", reason, _ADVICE)
    if gpus:
        log.warning("The CPU is used instead.")
    elif shutil.which("nvidia-smi"):
        log.warning("%s The CPU is used instead.", _unseen())
    return "cpu"


def _unseen() -> str:
    """Why torch finds no GPU on a machine that has NVIDIA's driver."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA. {_ADVICE}."
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, and torch finds no GPU with it."
    return (
        f"torch finds no GPU. If nvidia-smi lists one, its driver is too old for CUDA "
        f"{torch.version.cuda}: update it, or install torch for an earlier CUDA from pytorch.org."
    )


def _unusable(gpu: str) -> str | None:
    """Torch calls a GPU available even if it has no kernels for it.

    Kernels for another architecture may run too, so one is tried, unless the GPU's own is listed.
    """
    with warnings.catch_warnings(action="ignore"):  # torch's own, which is a page long
        try:
            if (
                "sm_{}{}".format(*torch.cuda.get_device_capability(gpu))
                not in torch.cuda.get_arch_list()
            ):
                torch.ones(1, device=gpu).add(1).item()
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            return f"torch {torch.__version__} cannot run on {gpu} ({reason})."
    return None


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"the GPU {torch.cuda.get_device_name(device)}"
    threads = torch.get_num_threads()
    return f"the CPU with {threads} threads" if threads > 1 else "one thread of the CPU"


def share_gpu(device: torch.device, share: float) -> None:
    """Hold this process to its part of a GPU. Some is left for each process's CUDA context."""
    if device.type == "cuda" and share < 1:
        torch.cuda.set_per_process_memory_fraction(_USABLE * share, device.index)


def gpu_memory(device: torch.device) -> int:
    """The bytes that this process may use."""
    share = torch.cuda.get_per_process_memory_fraction(device.index)
    return int(share * torch.cuda.mem_get_info(device)[1])


def free_gpu_memory(device: torch.device) -> int:
    """The bytes that are free now, within this process's share."""
    return min(torch.cuda.mem_get_info(device)[0], gpu_memory(device))


def sent(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy values to the device, with no wait for the work that it has queued."""
    if values.is_cpu and device.type == "cuda":
        values = values.pin_memory()
    return values.to(device, non_blocking=True)


def keep_float32_exact() -> None:
    """cuDNN would round float32 convolutions to TF32, and so features would differ on a CPU."""
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def host_undisturbed() -> Iterator[None]:
    """Give a program that runs Chimera its random numbers and its TF32 setting back afterwards."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            yield
    finally:
        cudnn.allow_tf32 = before[0] == "tf32"  # torch refuses to read it unless all three agree
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's activations to the kernel.

    It would otherwise map and zero those pages anew in every step. This cannot be undone, so it is
    only for a process that Chimera owns.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware computes it natively; emulation is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def adamw(groups: list[dict[str, Any]], decay: float) -> torch.optim.AdamW:
    """A fused AdamW that a CUDA graph can record. Set each group's rate before a step."""
    on_gpu = any(weight.is_cuda for group in groups for weight in group["params"])
    return torch.optim.AdamW(groups, weight_decay=decay, fused=True, capturable=on_gpu)
