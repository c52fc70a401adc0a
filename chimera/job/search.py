"""The default search: the plan's portfolio, networks where they pay, and then the bees."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from chimera.core.trials import Trial
from chimera.job.plan import Fingerprint, Plan
from chimera.models.network.family import Sources
from chimera.models.network.members import MemberSearch
from chimera.models.network.screening import Screening, fit_linear, quick_trial
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.search import ProbeSearch
from chimera.search.colony import Colony
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)


class Search:
    """One search of the fast recipe. It calls nothing but its context, so it can be replayed."""

    def __init__(self, context: SearchContext, job: Fingerprint, plan: Plan, key: str) -> None:
        self._context, self._job, self._plan, self._key = context, job, plan, key
        self._probes = job.probes and ProbeSearch(context, job.probes, f"{key}/probe")
        self._screening: Screening | None = None
        self._networks: MemberSearch | None = None
        self._linear: list[Trial] = []
        self._scratch_leads = False
        self._accepted = frozenset[str]()

    def __iter__(self) -> Iterator[Colony]:
        """Yield the state after each step. Voting probes and long trainings are the population."""
        for colony in self._steps():
            self._accepted |= colony.accepted if colony else frozenset()
            voters = [trial for trial in self._context.table.members if trial.task.genome.probe]
            population = (*voters, *(self._networks.members if self._networks else ()))
            others = (
                *self._linear,
                *(self._probes.portfolio if self._probes else ()),
                *(self._screening.field if self._screening else ()),
            )
            archive = tuple(trial for trial in others if trial not in population)
            yield Colony(population, archive, self._accepted)

    def _steps(self) -> Iterator[Colony | None]:
        context, plan, probes = self._context, self._plan, self._probes
        if probes and plan.portfolio:
            yield from self._fit_entry(probes, 0)
            if not plan.network_seconds:  # on few images, luck could let a network beat one probe
                probes.fit_parts()
        if not context.table.members:
            self._linear = fit_linear(context, self._job.networks, f"{self._key}/linear")
            yield None
        if not probes or not context.table.members or self._training_is_better():
            yield from self._train_finalists(context)
            yield from self._networks.colony(context) if self._networks else ()
            return
        probes.fit_parts()
        for number in range(1, len(plan.portfolio) + len(plan.extras)):
            yield from self._fit_entry(probes, number)
            probes.fit_parts()
        probes.fit_joined()
        yield None
        # Networks must have at least as much time as the colony, or it gets theirs too.
        if context.left(context.clock(f"{self._key}/spare")) >= 2 * plan.colony_seconds:
            yield from self._train_finalists(self._leaving(plan.colony_seconds))
        if not self._networks:
            yield from probes.colony(math.inf)
        elif context.table.probes_lead:
            yield from probes.colony(plan.colony_seconds or math.inf)
            yield from self._networks.colony(context)
        else:
            yield from self._networks.colony(context)
            yield from probes.colony(plan.colony_seconds or math.inf)

    def _leaving(self, seconds: float) -> SearchContext:
        return replace(self._context, reserve=self._context.reserve + seconds)

    def _fit_entry(self, probes: ProbeSearch, number: int) -> Iterator[None]:
        """Fit an entry if it fits the time. Only the portfolio's own may take the colony's."""
        plan, name = self._plan, f"entry{number + 1}"
        entry, speed = (*plan.portfolio, *plan.extras)[number], self._context.clock(name)
        kept = plan.network_seconds + plan.colony_seconds * (number >= len(plan.portfolio))
        seconds = math.inf if speed.left is None else probes.seconds_for(entry, speed)
        if not number or seconds <= self._context.left(speed) - kept:
            probes.fit_entry(entry, name, seconds)
            yield None

    def _training_is_better(self) -> bool:
        """Whether a few seconds from scratch clearly beat the probes so far."""
        trial = quick_trial(self._context, self._job.networks, f"{self._key}/quick")
        self._scratch_leads = bool(trial and self._context.table.beats_ensemble(trial))
        if self._scratch_leads:
            log.info("A network from scratch clearly beats the probes, so networks get the time.")
        return self._scratch_leads

    def _train_finalists(self, context: SearchContext) -> Iterator[None]:
        if not (sources := self._network_sources()):
            return
        self._screening = Screening(context, sources, f"{self._key}/screen")
        yield from self._screening.run()
        if self._screening.field:
            self._networks = MemberSearch(context, self._screening, f"{self._key}/final")
            yield from self._networks.train_finalists()

    def _network_sources(self) -> Sources:
        """Of the portfolio's backbones, only the one with the best probe may be fine-tuned.

        No backbone is fine-tuned if a few seconds from scratch have beaten the probes.
        """
        sources, probes, sizes = self._job.networks, self._job.probes, PORTFOLIO.probes
        if not probes or not {b.name for b in probes.backbones} >= set(sizes.backbones):
            return sources
        if self._scratch_leads:
            return replace(sources, checkpoints=[c for c in sources.checkpoints if c.ready])
        fitted = self._probes.portfolio if self._probes else []
        alone = [trial for trial in fitted if len(trial.task.genome.backbones) == 1]
        leader = self._context.table.ranked(alone)[0].task.genome.backbones if alone else []
        kept = [
            start
            for start in sources.checkpoints
            if start.ready
            or start.genome.backbones in ([], leader)
            or start.genome.backbones[0].name not in (*sizes.backbones, *sizes.larger)
        ]
        return replace(sources, checkpoints=kept)
