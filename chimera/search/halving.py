"""Successive halving (Karnin et al., 2013): train all starts briefly, and the better half on."""

import math
from collections.abc import Callable, Iterator, Sequence

from chimera.core.trials import Trial
from chimera.search.table import Table

_LAST_PLACES = 3

# Trains these on in the rung of this number. It gives one trial for each, or none if time is up.
TrainOn = Callable[[Sequence[Trial], int], list[Trial]]


def rung_count(starts: int) -> int:
    """How many rungs so many starts need: at least two, since a first trial may show nothing."""
    return max(math.ceil(math.log2(max(starts, 1) / _LAST_PLACES)), 1) + 1


def successive_halving(
    field: Sequence[Trial], train_on: TrainOn, table: Table, rungs: int, protect: bool
) -> Iterator[list[Trial]]:
    """Yield the survivors of each rung. `field` has the trials of the first.

    Brief trials flatter shallow networks. So with `protect`, the first start, the incumbent, is
    never dropped and stays first. Once it leads, there is nothing left to find out.
    """
    yield (field := list(field))
    for rung in range(2, rungs + 1):
        ranked = table.ranked(field)
        if protect and rung > 2 and ranked[0] is field[0]:
            return
        # A poor leader may have found only a shortcut, so a deficit says little yet.
        rivals = ranked if table.is_poor(ranked[0]) else table.contenders(field)
        kept = [*field[:protect], *rivals[: math.ceil(len(field) / 2)]]
        kept = [trial for trial in field if trial in kept]
        if len(kept) < 2 or not (trials := train_on(kept, rung)):
            return
        field = [new if new.ok else old for old, new in zip(kept, trials, strict=True)]
        yield field
