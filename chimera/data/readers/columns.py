"""Find the columns of a table by their names."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from chimera.data.options import NONE, Reading
from chimera.errors import InputError

# In order of preference. Letter case, spaces and punctuation do not count.
_SYNONYMS = {
    "path": "path filepath imagepath imgpath file filename imagefile imagename image img volume",
    "label": "label labels class classname category finelabel",
    "target": "target targets",
    "group": "group groupid subject subjectid patient patientid animal animalid",
    "mask": "mask masks maskpath maskfile maskfilename segmentation annotation labelpath seg",
    "split": "split set subset partition",
    # These count only in a table that has none of the above.
    "id": "paths filepaths filenames files images imagefilename imgname imgfile fname relativepath "
    "relpath imageid imgid fileid imageindex photo picture idcode id name input",
    "kind": "classlabel labelname categoryname classes classid labelid categoryid diagnosis dx "
    "species breed choice choices tags",
}


class NoLabels(InputError):
    """The table has no column of labels, or none that is known as such."""


@dataclass(frozen=True)
class Columns:
    """Positions in the header. `labels` hold a class, or 0 or 1 for each, or else `numbers`."""

    path: int  # of the images
    labels: tuple[int, ...] = ()
    numbers: bool = False
    group: int | None = None
    split: int | None = None
    guessed: bool = False  # no column is named as labels, so `labels` are all that remain
    several: bool = False  # an image may have any number of labels


# Finds the wanted columns, from the header, the options, the table and its column of paths.
FindColumns = Callable[[Sequence[str], Reading, Path, int], Columns]


def plain(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find(header: Sequence[str], role: str, given: str | None) -> int | None:
    """The column with the given name, or else with one of the usual names for its role."""
    names = [plain(name) for name in header]
    for wanted in [plain(given)] if given else _SYNONYMS[role].split():
        if names.count(wanted) > 1:
            raise InputError(f"Two columns are named {header[names.index(wanted)]!r}. Rename one.")
        if wanted in names:
            return names.index(wanted)
    return None


def find_path(header: Sequence[str], reading: Reading) -> int | None:
    column = find(header, "path", reading.path_column)
    return find(header, "id", reading.path_column) if column is None else column


def header_score(cells: Sequence[str], reading: Reading) -> int:
    """How much a line looks like the header. It needs a column of paths."""
    names = set(map(plain, cells))

    def has(role: str, given: str | None = None) -> bool:
        return not names.isdisjoint([plain(given)] if given else _SYNONYMS[role].split())

    target = reading.target_column[0] if reading.target_column else None
    path = 2 if has("path", reading.path_column) else int(has("id", reading.path_column))
    label = 2 if has("label", reading.label_column) or has("target", target) else int(has("kind"))
    return path and path + 2 * label


def no_labels(header: Sequence[str], source: object) -> NoLabels:
    return NoLabels(
        f"{source} has no 'label' or 'target' column, only {', '.join(header)}. "
        "Name one with --label-column (classes) or --target-column (numbers). For a column of "
        "only 0 and 1 for each class, repeat --target-column and give --task classification, "
        "or --task multilabel if an image can have several."
    )


def _named(header: Sequence[str], role: str, given: str | None, source: object) -> int | None:
    if given == NONE and role in ("group", "split"):
        return None
    if (at := find(header, role, given)) is None and given:
        raise NoLabels(f"{source} has no column {given!r}, only {', '.join(header)}.")
    return at


def find_details(header: Sequence[str], reading: Reading, source: object, path: int) -> Columns:
    """Find the columns of groups and splits. `path` is that of the images."""
    return Columns(
        path,
        group=_named(header, "group", reading.group_column, source),
        split=_named(header, "split", reading.split_column, source),
    )


def find_columns(header: Sequence[str], reading: Reading, source: object, path: int) -> Columns:
    """Find the labels too. If no column is named so, those that remain may be one for each."""
    label = _named(header, "label", reading.label_column, source)
    named = [_named(header, "target", name, source) for name in reading.target_column or (None,)]
    targets = tuple(at for at in named if at is not None) or tuple(
        at for at, name in enumerate(header) if re.match(r"target[\W_\d]", name.strip(), re.I)
    )
    columns = find_details(header, reading, source, path)
    if label is None and not targets and (label := find(header, "kind", None)) is None:
        taken = (path, columns.group, columns.split)
        rest = tuple(at for at, name in enumerate(header) if name and at not in taken)
        return replace(columns, labels=rest, numbers=reading.task == "regression", guessed=True)
    if label is not None and targets:
        if not (reading.label_column or reading.target_column or reading.task):
            raise InputError(
                f"{source} has both {header[label]!r} and {header[targets[0]]!r}. "
                "Choose with --task classification or --task regression."
            )
        if reading.target_column or (reading.task == "regression" and not reading.label_column):
            label = None
    numbers = reading.task == "regression" if reading.task else label is None
    return replace(columns, labels=targets if label is None else (label,), numbers=numbers)
