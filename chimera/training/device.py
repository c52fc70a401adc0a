"""Choose the device and the numeric precision, and tune the process for them."""

import ctypes
import platform

import torch

from chimera.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or the best one here."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in usable:
        raise InputError(f"There is no device {name!r} here. Use one of: {', '.join(usable)}.")
    return torch.device(name)


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's activations to the kernel.

    It would otherwise map and zero those pages anew in every step.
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
