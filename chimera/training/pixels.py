"""Images for a network, from the device's memory or streamed from the decoded cache."""

import time
import warnings
from math import prod

import numpy as np
import torch
from torch import Tensor

from chimera.data.mapped import release
from chimera.runtime.genome import Genome
from chimera.runtime.images import Array
from chimera.runtime.network import Resize
from chimera.training.device import free_gpu_memory, sent

_DEVICE_SHARE = 0.4  # of the GPU's memory that this process may use
_COPY_BYTES = 2**29  # for all shrunken copies together
_VALUES_PER_READ = 2**23
_FILLED_ROWS = 1024


class Pixels:
    """Row numbers are tensors on `home`. Bytes stay bytes until a batch is drawn.

    Drawing a batch never waits for the device.
    """

    def __init__(self, images: Array, device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore"):  # it is read-only, and only read
            self._all = torch.from_numpy(images)
        self._images, self.device, self._copy_bytes = images, device, _COPY_BYTES
        if device.type == "cuda":
            room = _DEVICE_SHARE * free_gpu_memory(device)
            if images.size * (1 if images.dtype == np.uint8 else 6) < room:
                self._all = _plain(self._all.to(device))
                self._copy_bytes = int(room / 4)
        self.home = self._all.device
        self._copies: dict[tuple[int, ...], tuple[Tensor, Tensor | None]] = {}

    def whole(self, rows: Tensor) -> Tensor:
        """The images as stored, with the channels first."""
        return self._fetched(self._all[rows]).movedim(-1, 1)

    def window(self, row: int, down: slice, across: slice) -> Tensor:
        """A part of one image, with the channels first."""
        return self._fetched(self._all[row, down, across].clone()).movedim(-1, 0)

    def for_prediction(self, rows: Tensor, genome: Genome) -> Tensor:
        """The images for a network, already shrunk if it would shrink them."""
        resize = Resize(genome)
        if genome.tiles or not resize.shrinks:
            return self.whole(rows)
        if (copy := self._copy(resize)) is None:
            return self._shrunk(rows, resize)
        images, filled = copy
        if filled is not None and len(new := rows[~filled[rows]].unique()):
            images[new] = self._shrunk(new, resize).movedim(1, -1).to(images)
            filled[new] = True
        return sent(images[rows], self.device).float().movedim(-1, 1)

    def for_training(self, rows: Tensor, genome: Genome) -> Tensor:
        """The images as for prediction, or a random tile of each."""
        if not genome.tiles:
            return self.for_prediction(rows, genome)
        side = genome.tiles[0]
        windows = self._all.unfold(1, side, 1).unfold(2, side, 1).permute(0, 1, 2, 4, 5, 3)
        top, left = (torch.randint(n, rows.shape, device=self.home) for n in windows.shape[1:3])
        return self._fetched(windows[rows, top, left]).movedim(-1, 1)

    def warm(self, rows: Tensor, genome: Genome, deadline: float) -> None:
        """Shrink ahead, so that the first network to read a size does not pay for it."""
        resize = Resize(genome)
        copy = self._copy(resize) if resize.shrinks and not genome.tiles else None
        if copy and (filled := copy[1]) is not None:
            for chunk in rows[~filled[rows]].split(64):
                if time.monotonic() < deadline:
                    self.for_prediction(chunk, genome)

    def _fetched(self, images: Tensor) -> Tensor:
        release(self._images)
        return sent(_plain(images), self.device)

    def _shrunk(self, rows: Tensor, resize: Resize) -> Tensor:
        step = max(1, _VALUES_PER_READ // prod(self._all.shape[1:]))
        return torch.cat([resize(self.whole(chunk).float()) for chunk in rows.split(step)])

    def _copy(self, resize: Resize) -> tuple[Tensor, Tensor | None] | None:
        """Room for all images at a size, and which are in it. The longest unused copy makes way.

        A GPU fills its copy at once, since asking which rows are missing would stall it.
        """
        size = resize.size
        shape = (len(self._all), *size, self._all.shape[-1])
        kind = torch.half if self._all.dtype == torch.uint8 else torch.float
        if prod(shape) * kind.itemsize > self._copy_bytes:
            return None
        if size not in self._copies:
            images, filled = torch.empty(shape, dtype=kind, device=self.home), None
            if images.is_cpu:
                filled = torch.zeros(shape[0], dtype=torch.bool)
            else:
                for rows in torch.arange(shape[0], device=self.home).split(_FILLED_ROWS):
                    images[rows] = self._shrunk(rows, resize).movedim(1, -1).to(images)
            self._copies[size] = images, filled
        self._copies[size] = self._copies.pop(size)  # the latest comes last
        while sum(images.nbytes for images, _ in self._copies.values()) > self._copy_bytes:
            del self._copies[next(iter(self._copies))]
        return self._copies[size]


def _plain(images: Tensor) -> Tensor:
    """Few of torch's operations take 16-bit integers."""
    return images if images.dtype == torch.uint8 else images.float()
