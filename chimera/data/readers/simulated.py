"""Read the folder that `chimera ct simulate` writes: a table, and its scanner's description."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from chimera.data.listing import Listing
from chimera.data.options import Reading
from chimera.data.readers.table import read_table
from chimera.errors import InputError

FORMAT = 1
DESCRIPTION, TABLE = "scanner.json", "volumes.csv"
PARTITIONS = ("split", "split_2")  # the table's columns


def is_simulated(path: Path) -> bool:
    """The folder, or its table."""
    folder = path.parent if path.name == TABLE else path
    return (folder / DESCRIPTION).is_file() and (folder / TABLE).is_file()


def read_description(folder: Path) -> dict[str, Any]:
    try:
        about = json.loads((folder / DESCRIPTION).read_bytes())
        newer = about["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged. Simulate the data again.") from error
    if newer:
        raise InputError(f"{folder} has format {about['format']}. Upgrade Chimera to read it.")
    return about


def read_simulated(path: Path, reading: Reading, labelled: bool) -> Listing:
    folder = path.parent if path.name == TABLE else path
    column = reading.split_column or PARTITIONS[reading.partition - 1]
    listing = read_table(
        folder / TABLE,
        replace(reading, split_column=column, task=reading.task or "regression"),
        labelled,
    )
    understood = f"Read simulated CT data, with the splits in {column!r}."
    return replace(listing, scanner=read_description(folder), understood=understood, unused=())
