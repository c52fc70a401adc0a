"""Search among patch scorers: fit the portfolio, and if bad images can judge, let the bees edit."""

import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.seeds import rng_for
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Sample, Solve
from chimera.core.trials import Trial
from chimera.errors import InputError
from chimera.models.anomaly import space
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources
from chimera.runtime.backbones import Pass, Patches
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import ensemble_mflops, pass_cost, patches_cost
from chimera.search.colony import Colony, Visit, evolve
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)
_SIZES = PORTFOLIO.anomalies
_SLOTS, _DRAWS = 2, 20  # of the colony, and for a child that has not been tried
_FIT_CELLS = 3 * _SIZES.patches  # one fit takes about as long as scoring so many cells


class PatchSearch:
    """A child shares its parent's maps, and nothing else."""

    def __init__(self, context: SearchContext, sources: ProbeSources) -> None:
        assert context.task.false_alarms
        self._context, self._sources = context, sources
        wanted = max(_SIZES.rows, math.ceil(_SIZES.alarms / context.task.false_alarms))
        self.rows = min(sources.labelled, wanted)  # that are fitted, or that judge
        train, val, test = sources.split_rows
        self.images = min(train, self.rows) + val + test
        self.good = int((context.table.scorer.targets[: self.rows] == 0).sum())
        self.judged = self.good < self.rows
        self._passes: Sequence[Pass] = ()
        self._tried: dict[Patches, Trial] = {}
        self._unselected: list[Trial] = []

    def passes_at(self, side: float) -> list[Pass]:
        """One for each backbone. With bad images to judge by, the first also runs at half size."""
        backbones = self._sources.backbones
        sizes = [(backbone, side) for backbone in backbones]
        sizes += [(backbones[0], side / 2)] * self.judged
        return list(dict.fromkeys(space.pass_at(b, self._context.task, s) for b, s in sizes))

    def seconds(self, passes: Sequence[Pass], speed: Speed) -> float:
        """What these passes and their designs would take. One worker runs them all."""
        return self._seconds(passes, speed, self.images, _SIZES.folds + 1)

    def _seconds(self, passes: Sequence[Pass], speed: Speed, images: int, fits: int) -> float:
        total = 0.0
        for source in passes:
            genes = self._designs(source)
            each = speed.workers * speed.pass_seconds(source, last := max(genes[0].stages))
            for gene in genes:
                per_cell = (
                    each * patches_cost(gene).macs / pass_cost(source, last).macs / gene.cells
                )
                total += per_cell * (images * gene.cells + fits * _FIT_CELLS)
            total += images * each
        return total

    def largest_side(self, speed: Speed) -> float:
        """The largest that fits the time, the disk and the user's bounds, or else the smallest."""
        context, task = self._context, self._context.task
        share = _SIZES.judged_share if self.judged else _SIZES.share
        sides = [side for side in space.sides_for(task) if self._allowed(self.passes_at(side))]
        if not sides:
            raise InputError("No backbone keeps the bounds. Raise --max-params or --max-mflops.")
        for side in sides:
            passes = self.passes_at(side)
            timely = side <= _SIZES.untimed_side
            if speed.left is not None:
                timely = self.seconds(passes, speed) <= share * context.left(speed)
                timely &= self._seconds(passes[:1], speed, 1, 0) <= _SIZES.answer_seconds
            if timely and space.fits_the_disk(passes, self.images):
                return side
        return sides[-1]

    def _allowed(self, passes: Sequence[Pass]) -> bool:
        genomes, bounds = list(map(self._genome, self._designs(passes[0]))), self._context.space
        affordable = ensemble_mflops(genomes) <= (bounds.max_mflops or math.inf)
        return affordable and all(map(bounds.holds_weights_of, genomes))

    def run(self, passes: Sequence[Pass]) -> Iterator[Colony]:
        """Yield the state after each step. With a judge, only the first pass is trusted."""
        context, table, self._passes = self._context, self._context.table, passes
        starts: list[Trial] = []
        for at, source in enumerate(passes):
            edits = ("pass",) * bool(at and self.judged)
            keyed = ((f"patches/{at + 1}{gene.scorer}", gene) for gene in self._designs(source))
            tasks = [replace(self._task(*pair), mutations=edits) for pair in keyed]
            trials = [trial for trial in self._evaluate(tasks) if trial.ok]
            table.add(trials, trusted=not edits)
            starts += trials
            yield Colony(tuple(starts))
        if starts and self.judged and context.bees.iterations != 0:
            log.info("The bees now try other scorers, which the bad images judge.")
            slots = table.ranked(starts)[: context.bees.population or _SLOTS]
            for colony in evolve(self, slots, context.bees, "patches/colony"):
                table.add(self._unselected, trusted=False)
                self._unselected = []
                yield replace(colony, archive=(*colony.archive, *starts, *table.members))

    def fitness(self, trial: Trial) -> float:
        return self._context.table.fitness(trial)

    def scouts(self, visits: Sequence[Visit]) -> list[Trial | None]:
        """Every design has started already."""
        return [None] * len(visits)

    def children(self, visits: Sequence[Visit]) -> list[Trial | None]:
        """Fit as many as there is time for."""
        speed = self._context.clock(visits[0].key)
        each = statistics.median(trial.seconds for trial in self._tried.values()) + speed.per_job
        count, tasks = min(self._context.left(speed) / each, len(visits)), dict[int, Solve]()
        for at, visit in enumerate(visits[: max(int(count), 0)]):
            if task := self._child(visit, [task.genome.patches for task in tasks.values()]):
                tasks[at] = task
        trials = dict(zip(tasks, self._evaluate(list(tasks.values())), strict=True))
        self._unselected += trials.values()
        return list(map(trials.get, range(len(visits))))

    def _child(self, visit: Visit, drawn: Sequence[Patches | None]) -> Solve | None:
        parent, rng = visit.holder.task, rng_for(self._context.bees.seed, visit.key)
        assert parent.genome.patches
        for kind in rng.choices(list(space.MUTATIONS), k=_DRAWS):
            gene = space.MUTATIONS[kind](parent.genome.patches, self._passes, rng)
            if (gene := space.sized(gene, self.good)) not in (*self._tried, *drawn):
                return replace(self._task(visit.key, gene), parent=parent.key, mutations=(kind,))
        return None

    def _designs(self, source: Pass) -> list[Patches]:
        return [
            space.sized(gene, self.good) for gene in space.designs(source, self._sources.levels)
        ]

    def _genome(self, gene: Patches) -> Genome:
        return Genome(self._context.task.shape, 1, (gene,), pretrained=True)

    def _task(self, key: str, gene: Patches) -> Solve:
        sample, budget = Sample.everything(self.rows), Budget(self.rows, 1)
        return Solve(key, self._genome(gene), sample, budget=budget)

    def _evaluate(self, tasks: Sequence[Solve]) -> list[Trial]:
        trials = self._context.evaluate(tasks)
        self._tried |= {t.task.genome.patches: t for t in trials if t.task.genome.patches}
        return trials
