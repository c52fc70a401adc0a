"""What probes cost: a pass over the rows of their fit now, and one over the others later."""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from chimera.core.speed import Speed
from chimera.runtime.backbones import Pass, Tap, deepest


@dataclass(frozen=True)
class Prices:
    """One reading of the clock. Only the result's members pay for the `owed` rows.

    Sums are exact, so that a set's order cannot change a replay's decisions.
    """

    speed: Speed
    left: float  # the probes' seconds
    ran: Set[Pass]  # on the rows of the fit
    paid: Mapping[Pass, int]  # on the owed rows too, up to this stage
    fitted: int
    owed: int
    per_solve: float  # seconds, with its logging
    most_per_image: float  # for the result's passes together

    def per_image(self, taps: Iterable[Tap]) -> float:
        return math.fsum(self.speed.pass_seconds(one, last) for one, last in deepest(taps).items())

    def to_fit(self, taps: Iterable[Tap]) -> float:
        """A new pass runs to its last stage, since children may read any."""
        new = (one for one in deepest(taps) if one not in self.ran)
        each = (self.speed.pass_seconds(one, len(one.backbone.stages) - 1) for one in new)
        return self.fitted * math.fsum(each) + self.per_solve

    def to_finish(self, taps: Iterable[Tap], members: int) -> float:
        """The seconds in which so many probes of these taps score the other rows."""
        passes = (item for item in deepest(taps).items() if self.paid.get(item[0], -1) < item[1])
        seconds = math.fsum(self.speed.pass_seconds(*item) for item in passes)
        return (self.owed * seconds + members * self.per_solve) * bool(self.owed)

    def allow(self, taps: Set[Tap], members: int, first: float = 0) -> bool:
        """Whether such a result could be finished after so many seconds of other work."""
        in_time = first + self.to_finish(taps, members) <= self.left
        return in_time and self.per_image(taps) <= self.most_per_image
