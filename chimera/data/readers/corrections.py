"""Read a file of corrections, and find the images that it names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from chimera.data.listing import Listing
from chimera.data.names import expanded, printable, some
from chimera.data.options import Reading
from chimera.data.readers.columns import find
from chimera.data.readers.header import open_table
from chimera.errors import InputError

ACTIONS = ("confirm", "relabel", "add", "exclude")
_GUARD = re.compile(r"^'(?=[=+\-@])")  # keeps a spreadsheet from running a cell as a formula


@dataclass(frozen=True)
class Correction:
    input: str
    label: str
    action: str  # if it is blank, the image is relabelled or added, as it needs
    group: str
    place: str  # the line, for a message
    delimiter: str  # of its table, which tells how numbers are written


def read_corrections(name: str) -> list[Correction]:
    """Gives the rows that say something."""
    if not (path := expanded(name)).is_file():
        raise InputError(printable(f"There is no file {path}, which --corrections names."))
    table = open_table(path, Reading(path_column="input"))
    columns = [find(table.header, "", name) for name in ("input", "label", "action")]
    if columns[1:] == [None, None]:
        raise InputError(f"{path} needs the columns input, label and action.")
    columns.append(find(table.header, "group", None))
    rows = []
    for line in table.lines:
        place, cells = f"{path}, line {line.number}", line.cells + [""] * len(table.header)
        if any(line.cells[len(table.header) :]):
            raise InputError(f"{place} has more cells than the header. Put quotes around a value.")
        texts = ("" if at is None else _GUARD.sub("", cells[at]) for at in columns)
        name, label, action, group = (unicodedata.normalize("NFC", text) for text in texts)
        action = unicodedata.normalize("NFKC", action).lower().rstrip(".")
        if action and action not in ACTIONS:
            raise InputError(f"{place}: the action {action!r} is none of {', '.join(ACTIONS)}.")
        if action or label:
            if not name:
                raise InputError(f"{place} has no input. Name the image.")
            rows.append(Correction(name, label, action, group, place, table.sheet.delimiter))
    return rows


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).parts


def absolute(name: str, start: Path = Path()) -> str:
    """A form in which two names of one file or row are equal."""
    path = os.path.realpath((start / expanded(name.replace("\\", "/"))).parent)
    return unicodedata.normalize("NFC", f"{path}/{_parts(name)[-1]}")


class Names:
    """Finds a listing's items by their names, as `predict` prints them or as a user types them."""

    def __init__(self, listing: Listing, starts: Sequence[Path]) -> None:
        """A relative path may begin at any of the `starts`."""
        self._listing, self._starts = listing, starts
        self._by_end = defaultdict[str, list[int]](list)
        for item in range(listing.count):
            self._by_end[_parts(listing.name(item))[-1]].append(item)

    def find(self, row: Correction) -> int | None:
        """A name of no existing file may be the end of a path, or a path from before a move."""
        listing, wanted = self._listing, _parts(row.input)
        items = self._by_end.get(wanted[-1], [])
        places = [absolute(row.input, start) for start in self._starts]
        matches = [item for item in items if absolute(listing.name(item)) in places]
        if not matches and not any(map(os.path.exists, places)) and row.action != "add":
            for item in items:
                inside = _parts(listing.files[item]) if listing.loose else wanted[-1:]
                if (
                    _parts(listing.name(item))[-len(wanted) :] == wanted
                    or wanted[-len(inside) :] == inside
                ):
                    matches.append(item)
        if matches[1:]:
            names = some(list(map(listing.name, matches)))
            raise InputError(
                f"{row.place}: {row.input} may be any of {names}. Give its whole path."
            )
        return next(iter(matches), None)
