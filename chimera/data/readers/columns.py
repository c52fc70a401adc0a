"""Find the columns of a table by their names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from chimera.data.options import Reading
from chimera.errors import InputError

# In order of preference. Letter case, spaces and punctuation do not count.
_SYNONYMS = {
    "path": "path filepath imagepath imgpath file filename imagefile imagename image img volume",
    "label": "label labels class classname category finelabel",
    "target": "target targets",
    "group": "group groupid subject subjectid patient patientid animal animalid",
    "split": "split set subset partition",
}


@dataclass(frozen=True)
class Columns:
    """Positions in the header. `labels` hold one class, or with `numbers` some targets."""

    labels: list[int]
    numbers: bool
    group: int | None
    split: int | None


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


def find_columns(header: Sequence[str], reading: Reading, source: object) -> Columns:
    def need(role: str, given: str | None) -> int | None:
        if (found := find(header, role, given)) is None and given:
            raise InputError(f"{source} has no column {given!r}, only {', '.join(header)}.")
        return found

    label = need("label", reading.label_column)
    found = [need("target", name) for name in reading.target_column or (None,)]
    targets = [at for at in found if at is not None] or [
        at for at, name in enumerate(header) if re.match(r"target[\W_\d]", name.strip(), re.I)
    ]
    if label is None and not targets:
        raise InputError(
            f"{source} has no 'label' or 'target' column, only {', '.join(header)}. "
            "Name one with --label-column (classes) or --target-column (numbers)."
        )
    if label is not None and targets:
        if not (reading.label_column or reading.target_column or reading.task):
            raise InputError(
                f"{source} has both {header[label]!r} and {header[targets[0]]!r}. "
                "Choose with --task classification or --task regression."
            )
        if reading.target_column or (reading.task == "regression" and not reading.label_column):
            label = None
    numbers = reading.task == "regression" if reading.task else label is None
    group, split = need("group", reading.group_column), need("split", reading.split_column)
    return Columns(targets if label is None else [label], numbers, group, split)
