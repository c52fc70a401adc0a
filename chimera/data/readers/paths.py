"""Find the files that a table's cells name."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from chimera.data.dataset import Split
from chimera.data.names import some, split_along, unescaped
from chimera.data.readers.files import stem_of
from chimera.data.readers.filters import wanted
from chimera.data.readers.tree import Tree
from chimera.data.volumes import is_dicom_name
from chimera.errors import InputError

_SAMPLED = 100
# Where Label Studio keeps an uploaded file, and what it puts before the file's own name.
_UPLOADS, _UPLOAD_PREFIX = "/data/upload/", re.compile(r"^[0-9a-f]{8}-")


def as_written(root: Path, cell: str) -> str:
    """macOS splits accents off in file names, and a table may or may not."""
    file = cell.replace("\\", "/")
    forms = () if file.isascii() else (unicodedata.normalize(f, file) for f in ("NFC", "NFD"))
    return next((form for form in forms if _exists(root, form)), file)


def _exists(root: Path, file: str) -> bool:
    return os.path.exists(os.path.join(root, file))  # noqa: PTH110, PTH118 - takes any text


def _number(text: str) -> str | None:
    """A whole number without its leading zeros."""
    digits = re.fullmatch(r"0*([0-9]+)", text)
    return digits[1] if digits else None


class Finder:
    """Looks in a tree for files that are not where a table says. `listed`: it is walked anyway."""

    def __init__(self, tree: Tree, listed: bool) -> None:
        self.tree, self._listed = tree, listed
        self._ends: dict[int, dict[str, list[str]]] = {}

    @cached_property
    def _present(self) -> set[str]:
        return set(self.tree.every_image) if self._listed else set()

    def is_image(self, file: str) -> bool:
        return file in self._present

    def exists(self, file: str) -> bool:
        if self._listed and "." not in file:  # an id, which costs no look at the disk
            return file in self._present or file in self._splits
        return file in self._present or _exists(self.tree.root, file)

    def direct(self, folder: str, cell: str) -> str:
        """The cell's file, if it is relative to this folder of the tree."""
        file = (
            cell.replace("\\", "/") if cell.isascii() else as_written(self.tree.root / folder, cell)
        )
        file = posixpath.join(folder, file) if folder else file
        return posixpath.normpath(file) if self._listed and "./" in file else file

    @cached_property
    def _searched(self) -> list[str]:
        """The images that are no masks, and the folders of DICOM files."""
        files = [file for file in self.tree.every_image if file not in self.tree.masks]
        series = dict.fromkeys(file.rpartition("/")[0] for file in files if is_dicom_name(file))
        return files + list(filter(None, series))

    def matches(self, cell: str) -> list[str]:
        """The files whose path ends with the cell, with or without its extension."""
        end = unicodedata.normalize("NFC", cell).replace("\\", "/").removeprefix("./").strip("/")
        if (parts := end.count("/") + 1) not in self._ends:
            index = self._ends[parts] = defaultdict(list)
            for file in self._searched:
                tail = unicodedata.normalize("NFC", "/".join(file.rsplit("/", parts)[-parts:]))
                for key in {tail, stem_of(tail)}:
                    index[key].append(file)
        ends = self._ends[parts]  # a spreadsheet may have written the id 7 as 7.0
        end = end if end in ends else end.removesuffix(".0")
        return ends.get(end) or self._numbered.get(_number(end), [])

    @cached_property
    def _numbered(self) -> dict[str | None, list[str]]:
        """The files whose name is a number. A spreadsheet drops an id's leading zeros."""
        files: dict[str | None, list[str]] = defaultdict(list)
        for file in self._searched:
            if number := _number(stem_of(posixpath.basename(file))):
                files[number].append(file)
        return files

    def linked(self, cell: str) -> list[str]:
        """The files that share the longest end with a URL, or with a path that has escapes."""
        path = unescaped(cell)
        if path == cell and not cell.startswith(_UPLOADS):
            return []
        parts = path.split("/")
        ends = ["/".join(parts[at:]) for at in range(len(parts))]
        if _UPLOADS in cell:
            ends.append(_UPLOAD_PREFIX.sub("", parts[-1]))
        return next(filter(None, map(self.matches, ends)), [])

    def moved(self, cell: str) -> list[str]:
        """A path from another machine, or from a folder above, ends with the file's own."""
        parts = cell.replace("\\", "/").split("/")
        ends = ("/".join(parts[at:]) for at in range(1, len(parts)))
        files = (self.direct("", end) for end in ends if end)
        return next(([file] for file in files if self.exists(file)), [])

    def locate(
        self,
        folder: str,
        cells: Sequence[str],
        splits: Sequence[Split | None],
        place: Callable[[int], str],
    ) -> tuple[list[str], list[int]]:
        """Each row's file, and the rows that were searched for and found."""
        files = [self.direct(folder, cell) for cell in cells]
        present = list(map(self.exists, files))
        if all(present):
            return files, []
        there = [row for row, is_there in enumerate(present) if is_there]
        # Where rows that are in their place match again, there are only copies or namesakes.
        copies = {
            posixpath.dirname(file)
            for row in there[:: max(1, len(there) // _SAMPLED)]
            for file in self.matches(cells[row])
            if file != files[row]
        }
        matches = []
        for row in (row for row, is_there in enumerate(present) if not is_there):
            options = self.matches(cells[row]) or self.linked(cells[row])
            if not options and not there:
                options = self.moved(cells[row])
            if copies:
                options = [file for file in options if posixpath.dirname(file) not in copies]
            options = self._likeliest(options, folder, splits[row])
            if len(options) > 1:
                raise InputError(
                    f"{place(row)}: {cells[row]} may be any of {some(options, 3)}. Name the right "
                    "folder with --image-root, or leave the others out with --exclude GLOB."
                )
            if options:
                files[row] = options[0]
                matches.append(row)
        return files, matches

    @cached_property
    def _splits(self) -> dict[str, Split | None]:
        return {f: split_along(f) for f in {file.rpartition("/")[0] for file in self._searched}}

    @cached_property
    def _has_training(self) -> bool:
        return "train" in self._splits.values()

    @cached_property
    def _wanted(self) -> Callable[[str], bool]:
        return wanted(self.tree.reading)

    def _home(self, file: str) -> Split | None:
        return self._splits.get(file.rpartition("/")[0])

    def _likeliest(self, options: list[str], folder: str, split: Split | None) -> list[str]:
        """Splits often number their files alike, so a row's own split comes first."""
        if split == "train" and self._has_training:
            options = [file for file in options if self._home(file) != "test"]
        if len(options) < 2:
            return options
        for test in (
            self._wanted,
            lambda file: file.startswith(f"{folder}/"),
            lambda file: self._home(file) == (split or "train"),
        ):
            options = list(filter(test, options)) or options
        return options
