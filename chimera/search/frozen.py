"""The first stage of a fast search: probes of frozen backbones, for as long as they pay."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from chimera.core.seeds import rng_for
from chimera.core.speed import Speed
from chimera.core.tasks import Fit, Scored
from chimera.models.network.family import Sources
from chimera.models.network.scratch import Scratch
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Backbone
from chimera.search.colony import Bees, Colony
from chimera.search.course import Course
from chimera.search.hive import Hive
from chimera.search.reader import Reader
from chimera.search.vote import Ballot, Vote

_SIZES = PORTFOLIO.probes


@dataclass
class FrozenStage:
    course: Course
    sources: Sources
    ballot: Ballot
    bees: Bees
    key: str
    _leader: Backbone | None = None

    def run(self, speed: Speed) -> Iterator[Colony]:
        """The population is the vote. It gets the share of the time that it can use of the rows."""
        course, readable = self.course, self.sources.readable
        assert readable
        total, unused = course.left(speed), 1 - _SIZES.most_rows / readable.rows
        if self.sources.task.dims == 3:  # flat views miss much, so networks are sure of their turn
            unused = max(unused, 1 - course.tuning.race_share) * self.sources.scratch
        others = 0 if speed.left is None else max(unused, 0) * total
        own = replace(course, reserve=course.reserve + others)
        per_image = max(total / _SIZES.priced_rows, _SIZES.quick_seconds)
        reader = Reader(own, self.sources.task, readable, per_image)
        hive = Hive(reader, self.ballot, self.bees, self.key)
        hive.audition(coarse=not others)  # beside more rows for training, that would be no rival
        if hive.vote:
            yield Colony(hive.vote.members)
            if self._outclassed(hive.vote, reader.scored):
                yield Colony(())
                return
        elif others:
            return
        spare = course.tuning.race_share * total - others
        for _ in itertools.chain(hive.start(), hive.evolve(spare)):
            yield Colony(hive.vote.members if hive.vote else (), (), frozenset(hive.accepted))
        if vote := hive.vote:
            self._leader = max(readable.backbones, key=vote.share_of_backbone)
            members = reader.finish(vote.members)
            yield Colony(tuple(members), (), frozenset(hive.accepted))

    def _outclassed(self, vote: Vote, scored: Scored) -> bool:
        """Whether a few seconds from scratch clearly beat the first backbone."""
        course, key = self.course, f"{self.key}/probe"
        speed = course.clock(key)
        if not 0 < (seconds := course.tuning.fallback_share * course.left(speed)) < math.inf:
            return False
        time, rng = course.time(speed, seconds), rng_for(self.bees.seed, key)
        starts = Scratch(course.space, course.tuning).starts(self.sources, time, time, rng)
        if not (start := next(starts, None)):
            return False
        budget = course.budget(start.genome, speed, seconds)
        [probe] = course.evaluate(
            [Fit(key, start.genome, course.sample, scored=scored, budget=budget)]
        )
        return not probe.failure and all(
            course.judge.lead(probe, member).beyond(course.tuning.behind) for member in vote.members
        )

    def to_train(self) -> Sources:
        """The portfolio's backbones were chosen to be read. Only a leading one is fine-tuned."""
        sources, portfolio = self.sources, set(_SIZES.backbones)
        assert sources.readable
        if not portfolio <= {backbone.name for backbone in sources.readable.backbones}:
            return sources
        kept = [
            found
            for found in sources.checkpoints
            if found.ready
            or not (trunk := found.genome.trunk)
            or trunk.backbone == self._leader
            or trunk.backbone.name not in (*portfolio, *_SIZES.larger)
        ]
        return replace(sources, checkpoints=kept)
