"""Write tables as CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from chimera.outputs import whole

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_csv(tables: Iterable[pd.DataFrame], file: TextIO) -> None:
    for number, table in enumerate(tables):
        table.map(_as_text).to_csv(file, index=False, header=number == 0, lineterminator="\n")


def save_csv(tables: Iterable[pd.DataFrame], path: Path) -> None:
    """An error on the way leaves an earlier file at `path` as it was."""
    with whole(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_csv(tables, file)
