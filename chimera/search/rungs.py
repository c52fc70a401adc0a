"""The shape of a race: its rungs' places and bees, and the seconds that each can give."""

import math
from dataclasses import dataclass

from chimera.core.speed import Speed
from chimera.core.tuning import Tuning
from chimera.search.colony import Bees


@dataclass(frozen=True)
class Rung:
    places: int  # for networks that go on from the rung before, or for starts
    colony: int  # so many of the best get an employed bee, and as many onlookers fly

    @property
    def trials(self) -> int:
        return self.places + 2 * self.colony


def plan_rungs(seconds: float, workers: int, bees: Bees, tuning: Tuning) -> list[Rung]:
    """Successive halving, for a race of so many seconds. It fills the workers."""

    def whole_waves(count: float) -> int:
        return workers * math.ceil(count / workers)

    least = bees.population or 2
    starts = round(tuning.starts * math.sqrt(max(seconds, 0) * workers))
    starts = whole_waves(max(starts, tuning.least_starts, least))
    count = bees.iterations
    if count is None:
        count = max(math.ceil(math.log(starts / least, tuning.halving)) - 1, 1)
    rungs = [Rung(starts, 0)]
    for _ in range(count):
        places = max(math.ceil(rungs[-1].places / tuning.halving), least)
        spare = whole_waves(places + 2 * max(places // 4, 1)) - places
        rungs.append(Rung(places, bees.population or spare // 2))
    if tuning.bees:
        return rungs
    freed = sum(2 * rung.colony * starts // rung.places for rung in rungs)
    return [Rung(starts + freed, 0), *(Rung(rung.places, 0) for rung in rungs[1:])]


def rung_seconds(rungs: list[Rung], seconds: float, speed: Speed) -> float:
    """One trial's training in the first of these rungs, if all share so many seconds.

    A trial is longer in proportion as its rung has fewer places.
    """
    waves = [math.ceil(rung.trials / speed.workers) for rung in rungs]
    overhead = 0 if speed.left is None else sum(waves) * speed.per_job
    units = sum(n * rungs[0].places / rung.places for n, rung in zip(waves, rungs, strict=True))
    return max(seconds - overhead, seconds / 2) / units
