"""Find the columns of a table by their names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from chimera.data.multilabel import hold_several, mostly_flags
from chimera.data.names import CLASS_WORDS, words
from chimera.data.options import Reading
from chimera.errors import InputError

# In order of preference. Letter case, spaces and punctuation do not count.
_SYNONYMS = {
    "path": "path filepath imagepath imgpath file filename imagefile imagename image img volume",
    "label": "label labels class classname category finelabel",
    "target": "target targets",
    "group": "group groupid subject subjectid patient patientid animal animalid",
    "split": "split set subset partition",
    # These count only in a table that has none of the above.
    "id": "paths filepaths filenames files images imagefilename imgname imgfile fname relativepath "
    "relpath imageid imgid fileid imageindex photo picture idcode id name",
    "kind": "classlabel labelname categoryname classes classid labelid categoryid diagnosis dx "
    "species breed",
}
_GROUP_LIKE = re.compile(
    r"\b(u?id|patient|subject|participant|person|donor|lesion|case|study|slide|video)(u?id)?\b"
)


class NoLabels(InputError):
    """The table has no column of labels, or none that is known as such."""


@dataclass(frozen=True)
class Columns:
    """Positions in the header. `labels` hold a class, or 0 or 1 for each, or else `numbers`."""

    labels: list[int]
    numbers: bool
    group: int | None
    split: int | None
    guessed: bool = False  # no column is named as labels, so `labels` are all that remain
    several: bool = False  # an image may have any number of labels


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold())


def find(header: Sequence[str], role: str, given: str | None) -> int | None:
    """The column with the given name, or else with one of the usual names for its role."""
    names = [_plain(name) for name in header]
    for wanted in [_plain(given)] if given else _SYNONYMS[role].split():
        if names.count(wanted) > 1:
            raise InputError(f"Two columns are named {header[names.index(wanted)]!r}. Rename one.")
        if wanted in names:
            return names.index(wanted)
    return None


def find_path(header: Sequence[str], reading: Reading) -> int | None:
    found = find(header, "path", reading.path_column)
    return find(header, "id", reading.path_column) if found is None else found


def header_score(cells: Sequence[str], reading: Reading) -> int:
    """How much a line looks like the header. It needs a column of paths."""
    names = set(map(_plain, cells))

    def has(role: str, given: str | None = None) -> bool:
        return not names.isdisjoint([_plain(given)] if given else _SYNONYMS[role].split())

    target = reading.target_column[0] if reading.target_column else None
    path = 2 if has("path", reading.path_column) else int(has("id", reading.path_column))
    label = 2 if has("label", reading.label_column) or has("target", target) else int(has("kind"))
    return path and path + 2 * label


def may_be_groups(name: str) -> bool:
    """Such as `lesion_id`, `StudyUID` and `slide`."""
    return bool(_GROUP_LIKE.search(" ".join(words(name)))) and CLASS_WORDS.isdisjoint(words(name))


def no_labels(header: Sequence[str], source: object) -> NoLabels:
    return NoLabels(
        f"{source} has no 'label' or 'target' column, only {', '.join(header)}. "
        "Name one with --label-column (classes) or --target-column (numbers). For a column of "
        "only 0 and 1 for each class, repeat --target-column and give --task classification, "
        "or --task multilabel if an image can have several."
    )


def find_columns(
    header: Sequence[str], reading: Reading, source: object, path: int | None = None
) -> Columns:
    """Given the position of the paths, the columns that remain may be one for each class."""

    def need(role: str, given: str | None) -> int | None:
        if (found := find(header, role, given)) is None and given:
            raise NoLabels(f"{source} has no column {given!r}, only {', '.join(header)}.")
        return found

    label = need("label", reading.label_column)
    found = [need("target", name) for name in reading.target_column or (None,)]
    targets = [at for at in found if at is not None] or [
        at for at, name in enumerate(header) if re.match(r"target[\W_\d]", name.strip(), re.I)
    ]
    group, split = need("group", reading.group_column), need("split", reading.split_column)
    if label is None and not targets and (label := find(header, "kind", None)) is None:
        rest = [at for at, name in enumerate(header) if name and at not in (path, group, split)]
        if path is None or len(rest) < 2:
            raise no_labels(header, source)
        return Columns(rest, reading.task == "regression", group, split, guessed=True)
    if label is not None and targets:
        if not (reading.label_column or reading.target_column or reading.task):
            raise InputError(
                f"{source} has both {header[label]!r} and {header[targets[0]]!r}. "
                "Choose with --task classification or --task regression."
            )
        if reading.target_column or (reading.task == "regression" and not reading.label_column):
            label = None
    numbers = reading.task == "regression" if reading.task else label is None
    return Columns(targets if label is None else [label], numbers, group, split)


def with_cells(
    columns: Columns,
    header: Sequence[str],
    cells: Mapping[int, Sequence[str]],
    reading: Reading,
    typed: bool,
) -> Columns:
    """Only the cells tell several labels from one class. A table that has none has no labels."""
    labels, asked = columns.labels, reading.task == "multilabel"
    if asked and columns.guessed:
        labels = [at for at in labels if mostly_flags(cells[at])]
    own, names = [cells[at] for at in labels], [header[at] for at in labels]
    if columns.numbers or not any(map(any, own)) or (columns.guessed and not own[1:]):
        return columns
    several = asked or (not reading.task and hold_several(own, names, typed))
    return replace(columns, labels=labels, several=several)
