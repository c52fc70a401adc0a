"""Out-of-sample predictions that know their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from chimera.runtime.votes import Array


@dataclass(frozen=True, eq=False)
class Predictions:
    """Rows count through the training images, and then through the validation images."""

    rows: Array  # ascending, with no repeats
    values: Array  # one for each row

    @classmethod
    def join(cls, on_train: Array | None, on_val: Array, train: int, used: slice) -> "Predictions":
        """Put together one model's predictions for the two splits.

        `on_train` is cross-validated, and may end before or after the `train` training rows. Only
        the `used` validation rows are kept. If those are the held-back ones, they stand alone.
        """
        val_rows = np.arange(len(on_val))[used]
        first = on_val[:0] if on_train is None or used.start else on_train[:train]
        rows = np.append(np.arange(len(first)), train + val_rows)
        return cls(rows, np.concatenate([first, on_val[val_rows]]))


def shared(predictions: Sequence[Predictions]) -> tuple[Array, Array]:
    """The rows that all have, and their values there as members x rows x outputs."""
    rows = reduce(np.intersect1d, (model.rows for model in predictions))
    return rows, np.stack([model.values[model.rows.searchsorted(rows)] for model in predictions])
