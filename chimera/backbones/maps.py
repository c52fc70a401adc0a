"""Backbones' feature maps, kept on disk for heads and patch scorers."""

import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from cachetools import LRUCache
from torch import Tensor

from chimera.backbones.features import FeatureCache, Levels, Part, make_room
from chimera.errors import ChimeraError
from chimera.runtime.backbones import Backbone, Pass
from chimera.runtime.images import Array
from chimera.runtime.memory import halving
from chimera.runtime.shapes import map_shape
from chimera.training.device import free_gpu_memory

# One pass's maps keep these budgets: of the rows that heads learn from, and of all rows.
MEMORY_BYTES, DISK_BYTES = 2**30, 2**32
_BATCH_BYTES = {"cpu": 2**22, "cuda": 2**26}  # of the maps that are scored at once
_HALF = torch.finfo(torch.half)


def mapped_stages(backbone: Backbone) -> list[int]:
    """The second and third. The first is large, the last is dear, and neither helped a head."""
    return sorted({min(at, len(backbone.stages) - 1) for at in (1, 2)})


def map_bytes(source: Pass) -> int:
    """What one image's maps take."""
    shapes = (map_shape(source, stage) for stage in mapped_stages(source.backbone))
    return _HALF.bits // 8 * sum(map(math.prod, shapes))


class MapCache:
    """A file for each image, in float16, in the folder that has its pass's pooled features."""

    def __init__(self, features: FeatureCache) -> None:
        self.features, self._device = features, features.pixels.device
        room = free_gpu_memory(self._device) // 8 if self._device.type == "cuda" else 0
        self._resident = LRUCache[object, Tensor](room, lambda maps: maps.nbytes)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep the maps of the passes that run for probes meanwhile."""
        self.features.listener = self._keep
        try:
            yield
        finally:
            self.features.listener = None

    @torch.no_grad()
    def fill(self, source: Pass, levels: Levels, rows: Array, deadline: float) -> int:
        """Run the pass on the rows that lack it. Returns how many of the first rows now have it."""
        features = self.features
        with features.locked(source, levels) as folder:
            lacking = rows[[not file.exists() for file in self._files(source, levels, rows)]]
            if not len(lacking):
                return len(rows)
            make_room(folder)
            part = Part(source, mapped_stages(source.backbone)[-1], levels, lacking)
            run, size, done = features.extractor(part), features.batch_size(part), 0

            def keep(batch: Array) -> int:
                self._keep(source, levels, batch, [maps for maps, _ in features.stages(run, batch)])
                return len(batch)

            began = time.monotonic()
            while done < len(lacking) and (not done or time.monotonic() < deadline):
                done += sum(halving(keep, lacking[done : done + size]))
            features.timed(replace(part, rows=lacking[:done]), time.monotonic() - began)
        return len(rows) if done == len(lacking) else rows.tolist().index(lacking[done])

    def read(self, source: Pass, levels: Levels, rows: Array, stage: int) -> Tensor:
        """N x H x W x C values on the CPU, of rows that `fill` has done."""
        files, maps = self._files(source, levels, rows), torch.empty(0)
        for at, file in enumerate(files):
            try:
                with safetensors.safe_open(file, "pt") as stored:
                    own = stored.get_tensor(str(stage))
            except (OSError, safetensors.SafetensorError) as error:
                file.unlink(missing_ok=True)
                raise ChimeraError(f"{file} was lost or damaged. Resume the job.") from error
            maps = maps if at else own.new_empty(len(files), *own.shape)
            maps[at] = own
        return maps

    def batches(
        self, source: Pass, levels: Levels, stages: Sequence[int], rows: Array, deadline: float
    ) -> Iterator[list[Tensor]]:
        """These stages' N x C x H x W maps on the device, in batches, until the deadline."""
        rows = rows[: self.fill(source, levels, rows, deadline)]
        size = max(_BATCH_BYTES[self._device.type] // map_bytes(source), 1)
        for start in range(0, len(rows), size):
            if not start or time.monotonic() < deadline:
                parts = (
                    self._batch(source, levels, rows[start : start + size], at) for at in stages
                )
                yield [maps.float().movedim(-1, 1) for maps in parts]

    def _batch(self, source: Pass, levels: Levels, rows: Array, stage: int) -> Tensor:
        """As `read`, on the device. A GPU keeps the latest batches for the next head."""
        if (maps := self._resident.get(key := (source, levels, rows.tobytes(), stage))) is None:
            maps = self.read(source, levels, rows, stage).to(self._device)
            if maps.nbytes <= self._resident.maxsize:
                self._resident[key] = maps
        return maps

    def _keep(self, source: Pass, levels: Levels, rows: Array, stages: Sequence[Tensor]) -> None:
        kept = {
            str(at): stages[at].movedim(1, -1).nan_to_num().clamp(_HALF.min, _HALF.max).half().cpu()
            for at in mapped_stages(source.backbone)
        }
        for at, file in enumerate(self._files(source, levels, rows)):
            content = safetensors.torch.save({k: v[at].contiguous() for k, v in kept.items()})
            (draft := file.with_name(uuid.uuid4().hex)).write_bytes(content)
            draft.replace(file)

    def _files(self, source: Pass, levels: Levels, rows: Array) -> list[Path]:
        folder = self.features.folder(source, levels)
        return [folder / f"map{digest:+x}.safetensors" for digest in self.features.hashed(rows)]
