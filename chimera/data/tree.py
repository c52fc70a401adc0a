"""One look at a folder, which all the layouts share."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from chimera.data.files import walk
from chimera.data.filters import filter_note, masks_among, matcher, wanted
from chimera.data.listing import MOST_ROWS, check_count
from chimera.data.options import Reading


@dataclass(frozen=True)
class Tree:
    """Paths are relative to `root`. Nothing is listed until a layout asks."""

    root: Path
    reading: Reading
    labelled: bool = True  # whether labels are needed
    known: tuple[str, ...] = ()  # a model's classes, whose folders are classes whatever they seem
    _others: list[str] = field(default_factory=list)

    @cached_property
    def every_image(self) -> list[str]:
        found = list(itertools.islice(walk(self.root, others=self._others), MOST_ROWS + 1))
        check_count(len(found), self.root)
        return found

    @cached_property
    def masks(self) -> set[str]:
        return masks_among(self.every_image)

    @cached_property
    def _wanted(self) -> list[str]:
        return list(filter(wanted(self.reading), self.every_image))

    @cached_property
    def images(self) -> list[str]:
        """Those to read. With --include the user chooses, so masks stay."""
        masks = () if self.reading.include else self.masks
        return [file for file in self._wanted if file not in masks] if masks else self._wanted

    @cached_property
    def folders(self) -> dict[tuple[str, ...], list[str]]:
        """The images, in order, by the parts of their folder's path."""
        grouped = itertools.groupby(self.images, lambda file: file.rpartition("/")[0])
        return {tuple(filter(None, folder.split("/"))): list(files) for folder, files in grouped}

    @cached_property
    def others(self) -> list[str]:
        """The files that are no images."""
        _, excluded = self.every_image, matcher(self.reading.exclude or ())
        return [file for file in self._others if not excluded(file)]

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.others if file.lower().endswith(suffixes)]

    @property
    def notes(self) -> list[str]:
        """What `images` leaves out."""
        notes = filter_note(len(self.every_image), len(self._wanted), self.reading)
        if self.masks and (masks := [file for file in self._wanted if file in self.masks]):
            seem = f"{len(masks):,} files, such as {masks[0]}, look like masks of other images"
            notes.append(
                f"{seem}. Leave them out with --exclude GLOB."
                if self.reading.include
                else f"{seem}, and are left out. Choose otherwise with --include and --exclude."
            )
        return notes
