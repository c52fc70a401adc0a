"""Turn taps into trials of probes, and know which passes have run and what more would cost."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from chimera.core.tasks import Budget, Sample, Scored, Solve
from chimera.core.trials import Trial
from chimera.models.network.edits import within_bounds
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources, TapSet, by_stage, taps_of
from chimera.runtime.backbones import Pass, deepest
from chimera.runtime.task import Task
from chimera.search.course import Course
from chimera.search.prices import Prices

_SIZES = PORTFOLIO.probes


@dataclass(frozen=True)
class Proposal:
    key: str
    taps: TapSet
    kind: str
    parent: str | None = None


class Reader:
    """Every trial is fitted on the same rows, and leaves the test rows to `finish`."""

    def __init__(
        self, course: Course, task: Task, readable: ProbeSources, per_image: float
    ) -> None:
        """The result's passes may take `per_image` seconds together."""
        self.course, self.task, self.readable = course, task, readable
        self._sample = Sample.everything(rows := min(readable.rows, _SIZES.most_rows))
        val = min(max(rows - course.rows, course.tuning.least_rows), readable.rows - course.rows)
        self.scored, self._fitted = Scored(val, 0), min(rows, course.rows) + val
        self._owed = sum(course.held_out) - val
        self._per_image = per_image
        self.tried, self._ran, self._solves = set[TapSet](), set[Pass](), list[float]()
        self._finished: dict[str, Trial] = {}  # by the key of the trial that each repeats

    def prices(self, key: str) -> Prices:
        course, speed = self.course, self.course.clock(key)
        solve = speed.per_job + statistics.median(self._solves or [0])
        left, ran = course.left(speed) / course.tuning.caution, frozenset(self._ran)
        paid = deepest(tap for t in self._finished.values() for tap in taps_of(t.task.genome))
        return Prices(speed, left, ran, paid, self._fitted, self._owed, solve, self._per_image)

    def wants(self, taps: TapSet) -> bool:
        if not taps or taps in self.tried:
            return False
        return within_bounds(self.readable.genome(self.task, taps), self.course.space)

    def affords(self, taps: TapSet, prices: Prices, slack: float) -> bool:
        """Its trials must fit into `slack` seconds, and then there must be time to finish it."""
        first = prices.to_fit(taps) + prices.per_solve * len(by_stage(taps))
        return self.wants(taps) and first <= slack and prices.allow(taps, 1, first)

    def open(self, first: Proposal, slack: float) -> list[Trial]:
        """A new pass: all its stages together, and then each alone."""
        if not (trials := self.solve([first], slack)):
            return []
        stages = enumerate(by_stage(first.taps), 1)
        return trials + self.solve(
            [Proposal(f"{first.key}/stage{n}", taps, "depth", first.key) for n, taps in stages]
        )

    def solve(self, proposals: Sequence[Proposal], seconds: float = math.inf) -> list[Trial]:
        """A new pass is given up after so many seconds."""
        budget = Budget(len(self._sample.rows), 1, None if seconds == math.inf else seconds)
        tasks = []
        for one in (one for one in proposals if self.wants(one.taps)):
            self.tried.add(one.taps)
            basics = one.key, self.readable.genome(self.task, one.taps), self._sample, one.parent
            tasks.append(Solve(*basics, (one.kind,), scored=self.scored, budget=budget))
        trials = [trial for trial in self.course.evaluate(tasks) if not trial.failure]
        for trial in trials:
            if self._ran.issuperset(passes := deepest(taps_of(trial.task.genome))):
                self._solves.append(trial.seconds)
            self._ran.update(passes)
        return trials

    def finish(self, members: Sequence[Trial]) -> list[Trial]:
        """The same probes, scored on all rows."""
        if not self._owed:
            return list(members)
        budget, known = Budget(len(self._sample.rows), 1), self._finished
        tasks = [
            Solve(f"{task.key}/scored", task.genome, self._sample, task.key, budget=budget)
            for task in (member.task for member in members)
            if task.key not in known
        ]
        known |= {str(t.task.parent): t for t in self.course.evaluate(tasks) if not t.failure}
        return [known[member.task.key] for member in members if member.task.key in known]
