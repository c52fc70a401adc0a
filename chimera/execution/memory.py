"""Tell from a genome that it cannot fit a device, and recognise that it did not."""

from pathlib import Path

import psutil
import torch

from chimera.runtime.genome import Genome
from chimera.runtime.shapes import cost, frozen_cost

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def capacity(device: torch.device) -> int:
    """All of the device's memory. What happens to be free must not steer a search."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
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


def ran_out(error: Exception) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    known = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return known or "can't allocate memory" in str(error)
