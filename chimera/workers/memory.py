"""Tell from a genome that it cannot fit a device."""

from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from chimera.runtime.genome import Genome
from chimera.runtime.shapes import cost, frozen_cost

if TYPE_CHECKING:  # the command line reads `ADVICE` when there may be no room to import torch
    import torch

ADVICE = (
    "Give a smaller --image-size or fewer --workers, or set batch_size = 16 in a --config file. "
    "Otherwise close other programs, or raise the process's memory limit."
)
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def capacity(device: "torch.device") -> int:
    """The device's memory, or a worker's share of a GPU. What is free now must not steer a job."""
    if device.type == "cuda":
        from chimera.training.device import gpu_memory

        return gpu_memory(device)
    total = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def too_big(genome: Genome, batch: int, room: int) -> str | None:
    """Counts only what every trainer needs: weights, gradients, momentum and activations."""
    whole, frozen = cost(genome), frozen_cost(genome)
    needed = 4 * whole.params + 8 * (whole.params - frozen.params)
    needed += 2 * batch * (whole.activations - frozen.activations)
    if needed <= room:
        return None
    return f"too big: it needs over {needed / 1e9:,.1f} GB of memory, of {room / 1e9:,.1f}"


def advice_for(failures: set[str]) -> str:
    """What to do when every candidate has failed, for these reasons."""
    if any(reason.startswith(("out of memory", "too big")) for reason in failures):
        return ADVICE
    return "Lower the learning rate or the networks' size, or check the data's values."
