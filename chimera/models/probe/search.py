"""Search among linear probes: fit the plan's portfolio, and let the bees edit what they read."""

import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.seeds import rng_for
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Sample, Solve
from chimera.core.trials import Trial
from chimera.models.network.edits import within_bounds
from chimera.models.probe.space import (
    MUTATIONS,
    ProbeSources,
    TapSet,
    by_pooling,
    by_stage,
    describe_passes,
    joined,
    random_taps,
    taps_of,
)
from chimera.runtime.backbones import deepest
from chimera.search.colony import Colony, Visit, evolve
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)
_SLOTS = 4
_DRAWS = 20  # for a child that has not been tried


class ProbeSearch:
    """A backbone's pass over all images is the cost. Any further probe on it is cheap."""

    def __init__(self, context: SearchContext, sources: ProbeSources, key: str) -> None:
        self._context, self._sources, self._key = context, sources, key
        self._extracted: list[TapSet] = []  # the portfolio's entries whose features are cached
        self._parts: list[Solve | None] = []  # of the latest entry, yet to be fitted
        self._tried: set[TapSet] = set()
        self._fit_seconds: list[float] = []
        self._unselected: list[Trial] = []  # the children of the phase under way
        self._reserve = 0.0  # seconds that the colony must leave
        self.portfolio: list[Trial] = []

    def seconds_for(self, entry: TapSet, speed: Speed) -> float:
        """The time that the passes of an entry would take, apart from those that have run."""
        done = deepest(joined(self._extracted))
        new = [item for item in deepest(entry).items() if item[0] not in done]
        return self._sources.images * math.fsum(speed.pass_seconds(*item) for item in new)

    def fit_entry(self, entry: TapSet, name: str, seconds: float, keeps_maps: bool = False) -> None:
        """Run an entry's passes, and fit a probe on all its taps. `fit_parts` does the rest."""
        about = f", about {math.ceil(seconds)} s" if math.isfinite(seconds) else ""
        log.info(
            "Running %s on %s images%s.", describe_passes(entry), f"{self._sources.images:,}", about
        )
        if self._fit_whole(entry, name, [*by_stage(entry), *by_pooling(entry)], keeps_maps):
            self._extracted.append(entry)

    def fit_parts(self) -> None:
        """Fit probes on each stage and on each pooling of the latest entry."""
        parts, self._parts = self._parts, []
        self._add_to_portfolio(parts)

    def fit_joined(self) -> None:
        """Fit probes on everything that has been extracted."""
        everything = joined(self._extracted)
        self._fit_whole(everything, "joined", by_pooling(everything))
        self.fit_parts()

    def _fit_whole(
        self, taps: TapSet, name: str, parts: Sequence[TapSet], keeps_maps: bool = False
    ) -> bool:
        """Fit the probe that runs the passes, which may lack the time, and queue its parts."""
        task = self._task(key := f"{self._key}/{name}", taps)
        if fitted := self._add_to_portfolio([task and replace(task, keeps_maps=keeps_maps)]):
            self._parts = [self._task(f"{key}/part{n}", p, key) for n, p in enumerate(parts, 1)]
        return fitted

    def _add_to_portfolio(self, tasks: Sequence[Solve | None]) -> bool:
        """Fit these, and say whether any succeeded."""
        fitted = [trial for trial in self._evaluate(tasks) if trial and trial.ok]
        self.portfolio += fitted
        self._context.table.add(fitted, trusted=True)
        return bool(fitted)

    def colony(self, seconds: float) -> Iterator[Colony]:
        """Evolve the fittest probes of the portfolio, for at most so many seconds."""
        context, table, key = self._context, self._context.table, f"{self._key}/colony"
        left = context.left(context.clock(key))
        self._reserve = left - seconds if seconds < left else 0
        starts = sorted(self.portfolio, key=table.fitness)[: context.bees.population or _SLOTS]
        if starts and context.bees.iterations != 0 and left > 0:
            log.info("The bees now try other features for the probes.")
            for colony in evolve(self, starts, context.bees, key):
                table.add(self._unselected, trusted=False)
                self._unselected = []
                yield colony

    def children(self, visits: Sequence[Visit]) -> list[Trial | None]:
        return self._fly(visits, mutated=self._context.tuning.bees)

    def scouts(self, visits: Sequence[Visit]) -> list[Trial | None]:
        return self._fly(visits, mutated=False)

    def fitness(self, trial: Trial) -> float:
        return self._context.table.fitness(trial)

    def _fly(self, visits: Sequence[Visit], mutated: bool) -> list[Trial | None]:
        """Evaluate as many of these bees' probes as the time allows."""
        speed = self._context.clock(visits[0].key)
        each = speed.per_job + statistics.median(self._fit_seconds or [0])
        affordable = (self._context.left(speed) - self._reserve) / each
        tasks = (
            self._draw(v, mutated) if n <= affordable else None for n, v in enumerate(visits, 1)
        )
        trials = self._evaluate(list(tasks))
        self._unselected += filter(None, trials)
        self._fit_seconds += [trial.seconds for trial in trials if trial]
        return trials

    def _draw(self, visit: Visit, mutated: bool) -> Solve | None:
        parent, rng = visit.holder.task, rng_for(self._context.bees.seed, visit.key)
        for _ in range(_DRAWS):
            if mutated:
                kind = rng.choice(list(MUTATIONS))
                taps = MUTATIONS[kind](taps_of(parent.genome), self._extracted, rng)
            else:
                kind, taps = "random", random_taps(self._extracted, rng)
            if task := self._task(visit.key, taps, parent.key):
                return replace(task, mutations=(kind,))
        return None

    def _task(self, key: str, taps: TapSet, parent: str | None = None) -> Solve | None:
        """None for a probe that reads nothing, has been tried, or breaks the user's bounds."""
        if not taps or taps in self._tried:
            return None
        genome = self._sources.genome(self._context.task, taps)
        if not within_bounds(genome, self._context.space):
            return None
        self._tried.add(taps)
        rows = self._sources.fitted_rows
        return Solve(key, genome, Sample.everything(rows), parent, budget=Budget(rows, 1))

    def _evaluate(self, tasks: Sequence[Solve | None]) -> list[Trial | None]:
        trials = iter(self._context.evaluate([task for task in tasks if task]))
        return [next(trials) if task else None for task in tasks]
