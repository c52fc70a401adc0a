"""Which new pass of a backbone promises most for its seconds."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from chimera.core.space import Space
from chimera.core.trials import Trial
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import TapSet, dear, ordered
from chimera.runtime.task import Task
from chimera.search.prices import Prices
from chimera.search.selection import LEAST_WEIGHT
from chimera.search.vote import Ballot, Vote

_SIZES = PORTFOLIO.probes


@dataclass(frozen=True)
class Flight:
    """A dear mutation. `promise` is the share of the vote's loss that it should remove."""

    kind: str
    origin: TapSet
    taps: TapSet
    promise: float


class Scouts:
    """What a kind of mutation gained on one backbone, it is expected to gain on the others.

    So each kind is first tried where that is cheap, and spreads only if it pays.
    """

    def __init__(self, task: Task, space: Space, ballot: Ballot) -> None:
        self._task, self._space, self._ballot = task, space, ballot
        self._gains = defaultdict[str, list[float]](list)
        self.stock: dict[TapSet, list[Trial]] = {}  # all taps of each pass, with its first trials

    def flights(self, vote: Vote, prices: Prices) -> list[Flight]:
        """The best for its seconds comes first."""
        return sorted(self._flights(vote), key=lambda f: -f.promise / prices.to_fit(f.taps))

    def _flights(self, vote: Vote) -> Iterator[Flight]:
        for origin in self.stock:
            say = max(vote.share_of([ordered(origin)[0].source]), LEAST_WEIGHT)
            for kind, taps in dear(origin, self._task, self._space):
                gain = statistics.mean(self._gains[kind] or [_SIZES.untried_gain])
                yield Flight(kind, origin, taps, say * gain)

    def report(self, flight: Flight, trials: Sequence[Trial]) -> None:
        """The gain is measured against the parent's pass alone."""
        before = self.stock[flight.origin]
        old, new = (self._ballot.vote(part).loss for part in (before, [*before, *trials]))
        self._gains[flight.kind].append(max(1 - new / old, 0) if old else 0)
