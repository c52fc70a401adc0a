"""Search among heads: try the designs, read finer maps, and let the bees edit the best."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.seeds import rng_for
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Fit, Sample
from chimera.core.trials import Trial
from chimera.models.head.space import MUTATIONS, designs, passes_for, random_head
from chimera.models.network.edits import within_bounds
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources
from chimera.runtime.backbones import MapHead, Pass
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import map_head_cost
from chimera.search.colony import Colony, Visit, evolve
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)
_SIZES = PORTFOLIO.heads
_SLOTS = 2
_WEIGHT = 0.5  # of a child in the ensemble; with less, a weaker one could end a good line
_DRAWS = 20  # for a child that differs from its parent
_LEAST_BATCH, _MOST_BATCH, _BATCH_VALUES = 4, 16, 2**25
FINER = 1.5  # times the pixels; a smaller step is not worth a pass


class HeadSearch:
    """Trainings end by the clock. A child goes on from its parent's weights, fold by fold."""

    def __init__(self, context: SearchContext, sources: ProbeSources, key: str) -> None:
        self._context, self._sources, self._key = context, sources, key
        self._passes: list[Pass] = []  # that have run
        self._seconds = math.inf  # of one training
        self._recent = deque[Trial](maxlen=len(_SIZES.designs))
        self._unselected: list[Trial] = []  # the children of the phase under way
        self._reserve = 0.0  # seconds that the colony must leave
        self.starts: list[Trial] = []

    def try_designs(self, source: Pass, seconds: float) -> None:
        """Train each design for so many seconds."""
        self._passes, self._seconds = [source], seconds
        log.info("Trying heads, which look at each part of an image before they pool.")
        genes = enumerate(designs(source, self._sources), 1)
        self._start([self._task(f"{self._key}/trial{n}", gene, seconds) for n, gene in genes])

    def train_on(self, seconds: float, finer: bool) -> None:
        """Train the better designs further, in part of these seconds, perhaps on a finer pass."""
        speed = self._context.clock(f"{self._key}/finer")
        source = self._finest(speed, _SIZES.pass_share * seconds) if finer else None
        spent = self._pass_seconds(source, speed, self._sources.images) if source else 0
        self._seconds = max(self._seconds, (seconds - spent) / _SIZES.rounds)
        if source:
            self._passes.append(source)
            log.info("Reading the images at %d x %d pixels, for the heads.", *source.size)
        elif finer:
            log.info("A higher resolution does not fit the time limit, the bounds or the memory.")
        tasks = []
        for number, trial in enumerate(self._context.table.ranked(self.starts)[:_SLOTS], 1):
            gene = replace(_gene(trial), source=self._passes[-1])
            task = self._task(f"{self._key}/finer{number}", gene, self._seconds, trial.task.key)
            tasks.append(task and replace(task, mutations=("resolution",) * bool(source)))
        self._start(tasks)

    def _finest(self, speed: Speed, seconds: float) -> Pass | None:
        """The largest pass that fits the time and the user's bounds, if it is clearly finer."""
        like, images = _gene(self.starts[0]), max(self._sources.images, _SIZES.least_images)
        for source in passes_for(like.source.backbone, self._context.task, self._sources):
            if math.prod(source.size) < FINER * math.prod(like.source.size):
                break
            affordable = self._pass_seconds(source, speed, images) <= seconds
            if affordable and self._genome(replace(like, source=source)):
                return source
        return None

    @staticmethod
    def _pass_seconds(source: Pass, speed: Speed, images: int) -> float:
        """One worker runs it. Early stages are slow for their operations, so all stages count."""
        return images * speed.workers * speed.pass_seconds(source, len(source.backbone.stages) - 1)

    def _start(self, tasks: Sequence[Fit | None]) -> None:
        trials = [trial for trial in self._evaluate(tasks) if trial and trial.ok]
        self.starts += trials
        self._context.table.add(trials, trusted=True)

    def colony(self, seconds: float) -> Iterator[Colony]:
        """Evolve the best heads, for at most so many seconds."""
        context, table, key = self._context, self._context.table, f"{self._key}/colony"
        left = context.left(context.clock(key))
        self._reserve = left - seconds if seconds < left else 0
        starts = table.ranked(self.starts)[: context.bees.population or _SLOTS]
        if context.bees.iterations != 0 and left > 0:
            log.info("The bees now try other designs for the heads.")
            for colony in evolve(self, starts, context.bees, key):
                table.add(self._unselected, trusted=True)
                self._unselected = []
                yield colony

    def children(self, visits: Sequence[Visit]) -> list[Trial | None]:
        return self._fly(visits, mutated=self._context.tuning.bees)

    def scouts(self, visits: Sequence[Visit]) -> list[Trial | None]:
        return self._fly(visits, mutated=False)

    def fitness(self, trial: Trial) -> float:
        return self._context.table.fitness(trial, _WEIGHT)

    def _fly(self, visits: Sequence[Visit], mutated: bool) -> list[Trial | None]:
        """Train as many of these bees' heads as there is time for, and use that time up."""
        speed = self._context.clock(visits[0].key)
        left, seconds, count = self._context.left(speed) - self._reserve, self._seconds, len(visits)
        if left < math.inf:
            usual = speed.per_job + statistics.median(trial.seconds for trial in self._recent)
            overhead = speed.per_job + statistics.median(map(_overtime, self._recent))
            if not (rounds := round(left / usual)) > 0 or left < 2 * overhead:
                return [None] * len(visits)
            seconds, count = left / rounds - overhead, rounds * speed.workers
            seconds = seconds if rounds <= len(visits) else self._seconds
        tasks = [self._draw(visit, mutated, seconds) for visit in visits[:count]]
        trials = self._evaluate(tasks)
        self._unselected += filter(None, trials)
        return trials + [None] * (len(visits) - len(trials))

    def _draw(self, visit: Visit, mutated: bool, seconds: float) -> Fit | None:
        parent, rng = _gene(visit.holder), rng_for(self._context.bees.seed, visit.key)
        for _ in range(_DRAWS):
            kind = rng.choice(list(MUTATIONS)) if mutated else "random"
            gene = MUTATIONS.get(kind, random_head)(parent, self._passes, rng)
            heir_of = visit.holder.task.key if mutated else None
            if gene != parent and (task := self._task(visit.key, gene, seconds, heir_of)):
                return replace(task, mutations=(kind,))
        return None

    def _genome(self, gene: MapHead) -> Genome | None:
        """None for a head that breaks the user's bounds."""
        task = self._context.task
        genome = Genome(task.shape, len(task.names), (gene,), pretrained=True)
        return genome if within_bounds(genome, self._context.space) else None

    def _task(
        self, key: str, gene: MapHead, seconds: float, parent: str | None = None
    ) -> Fit | None:
        if not (genome := self._genome(gene)):
            return None
        rows, limits = self._sources.fitted_rows, self._context.limits
        values = map_head_cost(gene).activations * (1 + genome.outputs / gene.width)
        batch = min(max(int(_BATCH_VALUES / values), _LEAST_BATCH), _MOST_BATCH)
        batch = min(max(limits.batch_size or batch, 2), rows)
        steps = min(_SIZES.epochs, limits.max_epochs) * (rows // batch)
        budget = Budget(steps, batch, seconds if seconds < math.inf else None)
        return Fit(key, genome, Sample.everything(rows), parent, budget=budget)

    def _evaluate(self, tasks: Sequence[Fit | None]) -> list[Trial | None]:
        done = iter(self._context.evaluate([task for task in tasks if task]))
        trials = [next(done) if task else None for task in tasks]
        self._recent += (trial for trial in trials if trial and trial.ok)
        return trials


def _overtime(trial: Trial) -> float:
    """What loading and scoring added to a training's seconds."""
    assert isinstance(trial.task, Fit)
    return max(trial.seconds - (trial.task.budget.seconds or math.inf), 0)


def _gene(trial: Trial) -> MapHead:
    assert trial.task.genome.map_head
    return trial.task.genome.map_head
