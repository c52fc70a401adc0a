"""The default search: probes, then heads and networks where they pay, and then the bees."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from chimera.core.trials import Trial
from chimera.job.plan import Fingerprint, Plan, with_less_for_probes
from chimera.models.head.search import FINER, HeadSearch
from chimera.models.network.family import Sources
from chimera.models.network.members import MemberSearch
from chimera.models.network.screening import Screening, fit_linear, quick_trial
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.search import ProbeSearch
from chimera.models.probe.space import ordered
from chimera.search.colony import Colony
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)
_COARSE = 4  # a pass that merges more pixels than this into one may hide what the label rests on


class Search:
    """One search of the fast recipe. It calls nothing but its context, so it can be replayed."""

    def __init__(self, context: SearchContext, job: Fingerprint, plan: Plan, key: str) -> None:
        self._context, self._job, self._plan, self._key = context, job, plan, key
        self._probes = job.probes and ProbeSearch(context, job.probes, f"{key}/probe")
        self._heads = job.probes and HeadSearch(context, job.probes, f"{key}/head")
        self._screening: Screening | None = None
        self._networks: MemberSearch | None = None
        self._linear: list[Trial] = []
        self._scratch_leads = False
        self._accepted = frozenset[str]()

    def __iter__(self) -> Iterator[Colony]:
        """Yield the state after each step. Voters and long trainings are the population."""
        for colony in self._steps():
            self._accepted |= colony.accepted if colony else frozenset()
            voters = [trial for trial in self._context.table.members if trial.task.genome.reader]
            population = (*voters, *(self._networks.members if self._networks else ()))
            others = (
                *self._linear,
                *(self._probes.portfolio if self._probes else ()),
                *(self._heads.starts if self._heads else ()),
                *(t for t in (colony.population if colony else ()) if t.task.genome.map_head),
                *(self._screening.field if self._screening else ()),
            )
            archive = tuple(trial for trial in dict.fromkeys(others) if trial not in population)
            yield Colony(population, archive, self._accepted)

    def _steps(self) -> Iterator[Colony | None]:
        context, probes, heads = self._context, self._probes, self._heads
        if probes and heads and self._plan.portfolio:
            yield from self._fit_entry(probes, 0)
            # On few images, luck could let another kind beat one probe.
            if not self._plan.network_seconds:
                probes.fit_parts()
            if self._plan.head_pass and context.table.members:
                heads.try_designs(self._plan.head_pass, self._plan.head_seconds)
                yield None
        if not context.table.members:
            self._linear = fit_linear(context, self._job.networks, f"{self._key}/linear")
            yield None
        if not (probes and heads and context.table.members) or self._training_is_better():
            yield from self._train_finalists(context)
            yield from self._networks.colony(context) if self._networks else ()
            return
        probes.fit_parts()
        promising, detailed = self._heads_promise(heads, probes), self._unseen >= FINER
        if promising and detailed:  # heads that read more pixels also take time from networks
            kept = 0 if self._heads_lead(heads, probes) else self._plan.network_seconds / 2
            self._plan = replace(self._plan, network_seconds=kept)
            heads.train_on(self._shared_seconds("finer"), finer=True)
            yield None
        alone = promising and detailed and self._heads_lead(heads, probes)
        if promising:
            self._shrink_probes(0 if alone else 0.5)
        for number in range(1, len(self._plan.portfolio) + len(self._plan.extras)):
            yield from self._fit_entry(probes, number)
            probes.fit_parts()
        probes.fit_joined()
        yield None
        if promising and not detailed:
            heads.train_on(self._shared_seconds("heads"), finer=False)
            yield None
        plan, left = self._plan, context.left(context.clock(f"{self._key}/spare"))
        # Networks must have at least as much time as the colony, or it gets theirs too.
        if left >= 2 * plan.colony_seconds and (not alone or plan.network_seconds):
            yield from self._train_finalists(self._leaving(plan.colony_seconds))
        yield from self._colonies(heads if promising else probes)

    @property
    def _unseen(self) -> float:
        """How many of the images' pixels went into one pixel of the heads' trial."""
        source = self._plan.head_pass
        return math.prod(self._context.task.shape[1:]) / math.prod(source.size) if source else 0

    def _heads_promise(self, heads: HeadSearch, probes: ProbeSearch) -> bool:
        """Whether they outweigh the probes, or a finer pass may show what none has learnt."""
        table = self._context.table
        hidden = self._unseen > _COARSE and table.is_poor(table.ranked(probes.portfolio)[0])
        return bool(heads.starts) and (table.share("head") > 0.5 or hidden)

    def _heads_lead(self, heads: HeadSearch, probes: ProbeSearch) -> bool:
        """Whether the best head is clearly better than the best probe."""
        table = self._context.table
        return table.clearly_behind(
            table.ranked(probes.portfolio)[0], table.ranked(heads.starts)[0]
        )

    def _shared_seconds(self, reading: str) -> float:
        """What is left for probes and heads."""
        speed = self._context.clock(f"{self._key}/{reading}")
        return self._context.left(speed) - self._plan.network_seconds

    def _shrink_probes(self, share: float) -> None:
        """Leave the other backbones this share of the time, and the heads the rest."""
        log.info("Heads get %s of the time that is left.", "half" if share else "all")
        if (seconds := self._shared_seconds("share")) < math.inf:
            speed = self._context.clock(f"{self._key}/share")
            self._plan = with_less_for_probes(self._plan, self._job, speed, share * seconds)

    def _colonies(self, readers: ProbeSearch | HeadSearch) -> Iterator[Colony]:
        """Networks are edited first if they have most of the ensemble's weight, and else last."""
        context, table = self._context, self._context.table
        if not self._networks:
            yield from readers.colony(math.inf)
        elif table.share("network") < 0.5:
            yield from readers.colony(self._plan.colony_seconds or math.inf)
            yield from self._networks.colony(context)
        else:
            yield from self._networks.colony(context)
            yield from readers.colony(self._plan.colony_seconds or math.inf)

    def _leaving(self, seconds: float) -> SearchContext:
        return replace(self._context, reserve=self._context.reserve + seconds)

    def _fit_entry(self, probes: ProbeSearch, number: int) -> Iterator[None]:
        """Fit an entry if it fits the time. Only the portfolio's own may take the colony's."""
        plan, name = self._plan, f"entry{number + 1}"
        entry, speed = (*plan.portfolio, *plan.extras)[number], self._context.clock(name)
        kept = plan.network_seconds + plan.colony_seconds * (number >= len(plan.portfolio))
        seconds = math.inf if speed.left is None else probes.seconds_for(entry, speed)
        if not number or seconds <= self._context.left(speed) - kept:
            probes.fit_entry(entry, name, seconds, ordered(entry)[0].source == plan.head_pass)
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
