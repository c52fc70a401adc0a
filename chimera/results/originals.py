"""Find a job's images in its data again, since the store has neither their names nor pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chimera.config import Settings
from chimera.data.dataset import Dataset, Split
from chimera.data.load import Source, read
from chimera.data.manifest import Manifest
from chimera.data.names import expanded
from chimera.data.options import Reading
from chimera.errors import InputError
from chimera.results.earlier import settings_of
from chimera.runtime.votes import Array
from chimera.store.ground_truth import GroundTruth
from chimera.store.jobs import StoredJob


@dataclass(frozen=True)
class Originals:
    """Where each of a manifest's entries is now. An image is known by its pixels.

    So the files may have been moved, renamed or relabelled, and others added or removed.
    """

    manifest: Manifest
    source: Source | None
    items: Array  # for each entry its item in the source, or -1 if it is not there
    notes: list[str]  # what is missing

    @classmethod
    def find(cls, job: StoredJob, manifest: Manifest, options: dict[str, Any]) -> "Originals":
        """Read the job's data, from where it was or from `options["data"]`."""
        settings = settings_of(job, options)
        items = np.full(len(manifest.identities), -1)
        try:
            source = _read_what_is_readable(settings)
        except InputError as error:
            if "data" in options:
                raise
            note = (
                "The images' names and pictures are missing, since the job's data cannot be read. "
                f"If it has moved, give --data. {error}"
            )
            return cls(manifest, None, items, [note])
        _, entries, readable = np.intersect1d(
            manifest.identities, source.identities, return_indices=True
        )
        items[entries] = np.flatnonzero(source.index.sizes)[readable]
        notes = []
        if lost := len(items) - len(entries):
            notes.append(
                f"The names and pictures of {lost:,} of the job's {len(items):,} images are "
                f"missing, since {settings.data} lacks them now. Give --data where they are."
            )
        return cls(manifest, source, items, notes)

    def name(self, entry: int) -> str:
        """An image that is not there goes by its stored name, or else by its place in the data."""
        if self.source and self.items[entry] >= 0:
            return self.source.listing.name(int(self.items[entry]))
        if self.manifest.names:
            return self.manifest.names[entry]
        return f"image {self.manifest.items[entry]}"

    def pixels(self, entry: int) -> Array:
        """The image as a job reads it. Of a volume that is read slice by slice, the middle one."""
        assert self.source and self.items[entry] >= 0
        sizes, item = self.source.index.sizes, self.items[entry]
        return self.source.images[sizes[:item].sum() + sizes[item] // 2]

    def present(self, split: Split) -> Array:
        """The entries of a split that the data still has."""
        entries = self.manifest.entries(split)
        return entries[self.items[entries] >= 0]

    def labelled(self, truth: GroundTruth) -> Dataset:
        """The training and validation images that are there, with the job's labels and groups."""
        train, val = self.present("train"), self.present("val")
        if not (self.source and len(train) and len(val)):
            raise InputError("Give --data where its images are.")
        index, entries = self.source.index, np.concatenate([train, val])
        owners = np.repeat(np.arange(len(index.sizes)), index.sizes)
        rows_of = np.split(np.arange(len(owners)), index.sizes.cumsum())
        entry_of = np.zeros(len(index.sizes), int)  # any will do for an item that is in no split
        entry_of[self.items[entries]] = entries
        targets, groups = truth.labelled
        train, val = (np.concatenate([rows_of[i] for i in self.items[e]]) for e in (train, val))
        return Dataset(
            task=replace(truth.task, shape=index.layout.shape),
            images=self.source.images,
            targets=targets[entry_of[owners]],
            rows={"train": train, "val": val, "test": val[:0]},
            items=owners,
            hashes=index.hashes,
            groups=groups[entry_of],
        )


def _read_what_is_readable(settings: Settings) -> Source:
    """A bad file or row that was added since the job does not hide the job's own images."""
    reading = settings.part(Reading)
    files = tuple(file for file in reading.corrections or () if expanded(file).exists())
    reading = replace(reading, corrections=files or None)
    try:
        return read(settings.data, reading)
    except InputError:
        return read(settings.data, replace(reading, skip_bad=True))
