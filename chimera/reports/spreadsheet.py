"""Write tables as CSV that is safe to open in a spreadsheet."""

import csv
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
        # Before Python 3.13, csv quotes a carriage return only if lines end with one.
        texts = (*table.columns, *table.select_dtypes(exclude="number").to_numpy().flat)
        quoting = csv.QUOTE_NONNUMERIC if any("\r" in str(t) for t in texts) else csv.QUOTE_MINIMAL
        table.map(_as_text).to_csv(
            file, index=False, header=number == 0, lineterminator="\n", quoting=quoting
        )


def save_csv(tables: Iterable[pd.DataFrame], path: Path) -> None:
    """An error on the way leaves an earlier file at `path` as it was."""
    with whole(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_csv(tables, file)
