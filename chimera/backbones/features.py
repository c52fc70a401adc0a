"""Backbones' pooled outputs, kept on disk for later candidates and later jobs."""

import hashlib
import math
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from chimera.core.speed import Timing
from chimera.data.decoding.cache import cache_folder, clear_unused
from chimera.data.mapped import each_row
from chimera.errors import ChimeraError
from chimera.outputs import whole
from chimera.runtime.backbones import Pass, Tap
from chimera.runtime.genome import Genome
from chimera.runtime.images import Array
from chimera.runtime.linears import LinearsAsConvolutions
from chimera.runtime.memory import halving
from chimera.runtime.readout import Extractor, Pooled, pooled_name, tapped
from chimera.runtime.shapes import pass_cost
from chimera.runtime.trunks import BackboneCache, StageOutput
from chimera.training.device import free_gpu_memory
from chimera.training.pixels import Pixels

Levels = tuple[tuple[float, float], ...]
Listener = Callable[[Pass, Levels, Array, list[Tensor]], None]  # gets some rows' feature maps
_VERSION = 2  # of the extractor's preprocessing and pooling
_MOST_BYTES = 2**33  # past this, the passes that have been unused for longest go
_FILE_ROWS, _TIMED_ROWS = 512, 8


@dataclass(frozen=True)
class Part:
    """Rows that lack a pass, up to its `last` stage."""

    source: Pass
    last: int
    levels: Levels
    rows: Array


@dataclass(frozen=True)
class Extracted:
    """A file of the cache, which any worker may have made."""

    part: Part
    content: bytes
    timing: Timing


class FeatureCache:
    """A folder for each pass, with files of rows that go by a hash of their pixels.

    Passes run in float32, as a shipped model does: standardising would magnify any rounding.
    """

    def __init__(
        self, images: Array, pixels: Pixels, device: torch.device, backbone_cache: BackboneCache
    ) -> None:
        self._images, self.pixels = images, pixels
        self._device, self._backbone_cache = device, backbone_cache
        self._shape = (images.shape[-1], *images.shape[1:-1])
        on_gpu = device.type == "cuda"
        self._batch_values = min(2**30, free_gpu_memory(device) // 32) if on_gpu else 2**25
        self._hashes: dict[int, int] = {}
        self.timings: list[Timing] = []
        self.listener: Listener | None = None
        self._rates: dict[str, float] = {}  # by backbone, the seconds of a multiply-add

    def fill(self, source: Pass, last: int, levels: Levels, rows: Array, deadline: float) -> int:
        """Run the pass on the rows that lack it. Returns how many of the first rows now have it."""
        with self.locked(source, levels) as folder:
            for number, part in enumerate(self.lacking(Part(source, last, levels, rows))):
                if not number:
                    make_room(folder)
                if not number or time.monotonic() < deadline:
                    _write(folder, self.extract(part, deadline))
            return int(np.append(self._held(folder, last, self.hashed(rows)), False).argmin())

    def lacking(self, wanted: Part, workers: int = 1) -> list[Part]:
        """Split the rows that lack a pass into parts for so many workers.

        Parts are whole batches, since a batch's size may change the rounding.
        """
        folder, size = self.folder(wanted.source, wanted.levels), self.batch_size(wanted)
        rows = wanted.rows[~self._held(folder, wanted.last, self.hashed(wanted.rows))]
        step = size * math.ceil(len(rows) / size / workers)
        files = (rows[start : start + _FILE_ROWS] for start in range(0, len(rows), _FILE_ROWS))
        return [
            replace(wanted, rows=file_rows[start : start + step])
            for file_rows in files
            for start in range(0, len(file_rows), step)
        ]

    def extract(self, part: Part, deadline: float) -> Extracted:
        """Run a pass on these rows, or past the deadline only on their first batch."""
        return self._extract(self.extractor(part), part, deadline)

    def extractor(self, part: Part) -> Extractor:
        run = Extractor(part.source, part.last, self._shape, part.levels, self._backbone_cache)
        return run.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def stages(self, run: Extractor, rows: Array) -> list[StageOutput]:
        with LinearsAsConvolutions():
            return run.stages(self.pixels.whole(torch.tensor(rows).to(self.pixels.home)))

    @torch.no_grad()
    def _extract(self, run: Extractor, part: Part, deadline: float) -> Extracted:
        chunks, size, began = list[Pooled](), self.batch_size(part), time.monotonic()

        def pool(rows: Array) -> Pooled:
            stages = self.stages(run, rows)
            if self.listener:
                self.listener(part.source, part.levels, rows, [maps for maps, _ in stages])
            return {key: values.cpu() for key, values in run.pooled(stages).items()}

        for start in range(0, len(part.rows), size):
            if not start or time.monotonic() < deadline:
                chunks += halving(pool, part.rows[start : start + size])
                done = part.rows[: start + size]
        pooled = {key: torch.cat([c[key] for c in chunks]).contiguous() for key in chunks[0]}
        timing = self.timed(replace(part, rows=done), time.monotonic() - began)
        pooled["hashes"] = torch.from_numpy(self.hashed(done))
        return Extracted(part, safetensors.torch.save(pooled), timing)

    def timed(self, part: Part, seconds: float) -> Timing:
        """Note how long a part took."""
        digest, work = part.source.backbone.digest, len(part.rows) * _work(part.source, part.last)
        self.timings.append(timing := Timing(digest, work, seconds))
        self._rates[digest] = seconds / work
        return timing

    def time_batch(self, source: Pass, levels: Levels) -> Timing:
        """Time a whole pass on one batch. The first run pays for set-up, so the best counts."""
        part = Part(source, len(source.backbone.stages) - 1, levels, np.arange(len(self._images)))
        part, timings = replace(part, rows=part.rows[: self.batch_size(part)]), list[Timing]()
        run = self.extractor(part)
        while len(timings) < 2 or (len(timings) < 4 and sum(t.seconds for t in timings) < 0.3):
            timings.append(self._extract(run, part, math.inf).timing)
        return min(timings, key=lambda timing: timing.seconds)

    def keep(self, extracted: Extracted) -> None:
        with self.locked(extracted.part.source, extracted.part.levels) as folder:
            make_room(folder)
            _write(folder, extracted)

    def values(self, tap: Tap, levels: Levels, rows: Array) -> Tensor:
        """Rows x `tap.width`, of rows that `fill` has done."""
        views = [self._read(self.folder(source, levels), tap, rows) for source in tap.passes]
        return tapped(tap, views).nan_to_num().to(self._device)

    def seconds_per_row(self, genome: Genome) -> float:
        """The time that a probe's or a head's passes take for one image.

        A backbone that has only been read from disk is timed now.
        """
        assert genome.reader
        total = 0.0
        for source, last in genome.reader.passes.items():
            if source.backbone.digest not in self._rates:
                rows = np.arange(min(len(self._images), _TIMED_ROWS))
                self.extract(Part(source, last, genome.reader.levels, rows), 0)
            total += self._rates[source.backbone.digest] * _work(source, last)
        return total

    def batch_size(self, part: Part) -> int:
        """Batches suit a CPU's cache, or the memory that is free on a GPU."""
        values = max(pass_cost(part.source, part.last).activations, math.prod(self._shape))
        return max(int(self._batch_values // values), 1)

    @contextmanager
    def locked(self, source: Pass, levels: Levels) -> Iterator[Path]:
        folder = self.folder(source, levels)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                folder.touch()
                yield folder
        except (OSError, safetensors.SafetensorError) as error:
            raise ChimeraError(
                f"The backbones' features cannot be kept in {folder} ({error}). "
                "Set CHIMERA_CACHE to a folder with more room."
            ) from error

    def folder(self, source: Pass, levels: Levels) -> Path:
        inputs = (self._shape, self._images.dtype.str, levels, self._device.type)
        backbone = source.backbone
        weights = (backbone.digest, backbone.mean, backbone.std, backbone.embedding)
        key = repr((_VERSION, inputs, weights, source.size, float(source.crop), source.view))
        key += repr((source.slabs, source.brightest, source.axis)) if source.slabs else ""
        key += f"tiles of {source.tile}" if source.tile else ""
        return cache_folder() / "features" / hashlib.sha256(key.encode()).hexdigest()[:24]

    def hashed(self, rows: Array) -> Array:
        new = set(rows.tolist()) - self._hashes.keys()
        for row, image in zip(new, each_row(self._images, new), strict=True):
            digest = hashlib.sha256(image.tobytes()).digest()
            self._hashes[row] = int.from_bytes(digest[:8], signed=True)
        return np.array([self._hashes[row] for row in rows.tolist()], np.int64)

    def _held(self, folder: Path, stage: int, wanted: Array) -> Array:
        return np.isin(wanted, np.concatenate([wanted[:0], *(h for _, h in _files(folder, stage))]))

    def _read(self, folder: Path, tap: Tap, rows: Array) -> Tensor:
        wanted, parts, hashes = self.hashed(rows), [], []
        for file, held in _files(folder, tap.stage):
            if (used := np.isin(held, wanted)).any():
                with safetensors.safe_open(file, "pt") as stored:
                    parts.append(stored.get_tensor(pooled_name(tap.stage, tap.pool))[used])
                hashes.append(held[used])
        known, first = np.unique(np.concatenate([wanted[:0], *hashes]), return_index=True)
        if not np.isin(wanted, known).all():
            raise ChimeraError(f"{folder} was emptied while the job read it. Resume the job.")
        return torch.cat(parts)[first[known.searchsorted(wanted)]]


def _work(source: Pass, last: int) -> int:
    return pass_cost(source, last).macs


def _files(folder: Path, stage: int) -> Iterator[tuple[Path, Array]]:
    """Those that reach this stage, with their rows. A damaged one counts as missing."""
    for file in sorted(folder.glob("[0-9]-*.safetensors")):
        if int(file.name[0]) >= stage:
            with suppress(safetensors.SafetensorError), safetensors.safe_open(file, "np") as stored:
                yield file, stored.get_tensor("hashes")


def _write(folder: Path, extracted: Extracted) -> None:
    with whole(folder / f"{extracted.part.last}-{uuid.uuid4().hex}.safetensors") as draft:
        draft.write_bytes(extracted.content)


def make_room(in_use: Path) -> None:
    """Delete the passes that have long been unused, or that exceed the cache's size."""
    clear_unused(in_use.parent)
    with suppress(OSError):  # another job may be clearing up too
        total = 0
        for folder in sorted(in_use.parent.iterdir(), key=lambda f: -f.stat().st_mtime):
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > _MOST_BYTES and folder != in_use:
                shutil.rmtree(folder)
