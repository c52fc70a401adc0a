"""One look at a folder, which all the layouts share."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from chimera.data.listing import MOST_ROWS, check_count
from chimera.data.options import Reading
from chimera.data.readers.files import stem_of, walk
from chimera.data.readers.filters import (
    applied_filters,
    copies_among,
    filter_note,
    masks_among,
    matcher,
    wanted,
)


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
        """All image files. For `--dims 3`, a folder of DICOM files is one."""
        files = walk(self.root, self.reading.dims == 3, self._others)
        listed = [file.rstrip("/") for file in itertools.islice(files, MOST_ROWS + 1)]
        check_count(len(listed), self.root)
        return listed

    @cached_property
    def masks(self) -> set[str]:
        return masks_among(self.every_image)

    @cached_property
    def _wanted(self) -> list[str]:
        return list(filter(wanted(self.reading), self.every_image))

    def asked_for(self, files: set[str]) -> set[str]:
        """The files that an --include singles out, by matching nothing else."""
        patterns = (self.reading.include or ()) if files else ()
        matches = (set(filter(matcher([pattern]), self._wanted)) for pattern in patterns)
        return {file for matched in matches if matched <= files for file in matched}

    @cached_property
    def _spare(self) -> dict[str, set[str]]:
        """The files that are left out unasked, by what they seem to be."""
        copies = copies_among(self.every_image)
        kinds = {"masks of other images": self.masks - copies, "a copy of the others": copies}
        return {kind: files - self.asked_for(files) for kind, files in kinds.items()}

    @cached_property
    def images(self) -> list[str]:
        """The image files to read."""
        spare = set[str]().union(*self._spare.values())
        return [file for file in self._wanted if file not in spare] if spare else self._wanted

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

    @cached_property
    def annotations(self) -> list[str]:
        """The files that are named after one image each, if most images have one."""
        beside = self.ending(".txt", ".xml", ".json")
        if 2 * len(beside) < len(self.images):
            return []
        stems = {stem_of(file.rpartition("/")[2]) for file in self.images}
        beside = [file for file in beside if file.rpartition("/")[2].rpartition(".")[0] in stems]
        return beside if 2 * len(beside) >= len(self.images) else []

    @property
    def filters(self) -> list[str]:
        """The options that choose among the folder's files."""
        return applied_filters([*self.every_image, *self._others], self.reading)

    @property
    def filter_notes(self) -> list[str]:
        """What the user's patterns leave out, tables included."""
        before = len(self.every_image) + len(self._others) - len(self.others)
        return filter_note(before, len(self._wanted), self.reading)

    @property
    def notes(self) -> list[str]:
        """What `images` leaves out."""
        return self.filter_notes + [
            f"{len(files):,} files, such as {files[0]}, look like {kind}, and are left out. To "
            "read them too, give --include '*' and an --include that matches only them."
            + " To learn from the masks, give --task segmentation."
            * kind.startswith("masks")
            for kind, spare in self._spare.items()
            if spare and (files := [file for file in self._wanted if file in spare])
        ]
