"""Out-of-sample predictions that know their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from chimera.runtime.votes import Array


@dataclass(frozen=True, eq=False)
class Predictions:
    rows: Array  # ascending, with no repeats
    values: Array  # one for each row

    @classmethod
    def of_first_rows(cls, values: Array) -> "Predictions":
        return cls(np.arange(len(values)), values)


def shared(predictions: Sequence[Predictions]) -> tuple[Array, Array]:
    """The rows that all have, and their values there as members x rows x outputs."""
    rows = reduce(np.intersect1d, (found.rows for found in predictions))
    return rows, np.stack([found.values[found.rows.searchsorted(rows)] for found in predictions])
