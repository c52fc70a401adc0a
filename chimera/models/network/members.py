"""Train networks in full, as members for the ensemble: the finalists, and the bees' children.

The time left is cut into rounds, each long enough for one member on every worker. The finalists
take the first. In the others a child inherits its parent's weights and restarts at the full
learning rate, so it is a new member, and on hard tasks the training adds up.
"""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.seeds import rng_for
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Fit
from chimera.core.trials import Trial
from chimera.models.network import budgets, refits
from chimera.models.network.families import family_of
from chimera.models.network.mutations import mutate
from chimera.models.network.screening import Screening
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import mflops
from chimera.search.colony import Colony, Visit, evolve
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)


class MemberSearch:
    """Trains the finalists, and is the habitat of the colony of networks.

    `members` has every long training so far, with its refit or its folds.
    """

    def __init__(self, context: SearchContext, screening: Screening, key: str) -> None:
        self._context, self._screening, self._key = context, screening, key
        self._finalists: list[Trial] = []
        self._unselected: list[Trial] = []  # the children of the phase under way
        self._planned = 1  # the trainings that share the limit on operations
        self._most = 0  # the trainings that the user's counts still allow
        self.members: list[Trial] = []

    def train_finalists(self) -> Iterator[None]:
        """Widen the best of the screening to suit a round, and train them. Yields after each."""
        context, (contenders, challenger) = self._context, self._screening.finalists()
        speed, bees = context.clock(self._key), context.bees
        if context.left(speed) <= 0:
            return
        slots = bees.population or speed.workers
        self._most = context.limits.members
        if bees.iterations is not None:
            self._most = max(slots * (1 + 2 * bees.iterations), self._most)
        self._planned = self._trainings(contenders[0].task.genome, speed)
        # Each finalist should have time for an employed bee and an onlooker after it.
        count = max(min(len(contenders), self._planned // 3), min(slots, self._planned))
        if bees.iterations is not None:  # finalists take the rounds that the bees may not
            count = max(count, self._planned // (1 + 2 * bees.iterations))
        parents = [
            *itertools.islice(itertools.cycle(contenders), count),
            *filter(None, [challenger]),
        ]
        self._planned, self._most = (max(n, len(parents)) for n in (self._planned, self._most))
        log.info("Training %d of them in full.", len(parents))
        for first in range(0, len(parents), speed.workers):
            wave = dict(enumerate(parents[first : first + speed.workers], first + 1))
            if (waiting := min(len(parents) - first, self._most)) <= 0:  # folds took their places
                return
            self._finalists += self._train_wave(wave, waiting)
            self._select()
            yield

    def colony(self, context: SearchContext) -> Iterator[Colony]:
        """Evolve the finalists that are not clearly behind, in the time that `context` has."""
        if not self._finalists:
            return
        self._context, table = context, context.table
        starts = table.contenders(self._finalists)
        for colony in evolve(self, starts, context.bees, f"{self._key}/colony"):
            self._select()
            yield colony

    def children(self, visits: Sequence[Visit]) -> list[Trial | None]:
        return self._fly(visits, fresh=False)

    def scouts(self, visits: Sequence[Visit]) -> list[Trial | None]:
        return self._fly(visits, fresh=True)

    def fitness(self, trial: Trial) -> float:
        return self._context.table.fitness(trial)

    def _trainings(self, genome: Genome, speed: Speed) -> int:
        """How many more members like this one the time, the counts and the operations allow."""
        context, family = self._context, budgets.family(self._context, genome)
        most = self._most
        if limit := context.space.max_mflops:
            most = min(most, int(limit / mflops(genome)))
        if speed.left is not None:
            seconds = family.member_images(context.rows) / speed.rate(family.trainable(genome))
            seconds += budgets.overhead(context, genome, speed)
            most = min(most, max(int(context.left(speed) / seconds), 1) * speed.workers)
        return max(most, context.limits.min_members - len(self.members), 1)

    def _member_space(self, genome: Genome) -> Space:
        """The bounds with one member's share of the operations. A flip would double its own."""
        space = self._context.space
        parts = min(self._planned, self._context.limits.members) * (1 + genome.mirrored)
        limit = space.max_mflops and max(space.max_mflops / parts, mflops(genome))
        return replace(space, max_mflops=limit)

    def _train_wave(self, parents: dict[int, Trial], waiting: int) -> list[Trial]:
        """Train one finalist on each worker. `waiting` counts these and all that follow."""
        context = self._context
        speed = context.clock(f"{self._key}{min(parents)}")
        first = next(iter(parents.values())).task.genome
        rounds = math.ceil(max(self._trainings(first, speed), waiting) / speed.workers)
        keys = {f"{self._key}{number}": parent for number, parent in parents.items()}
        origins = {
            key: origin
            for key, parent in keys.items()
            if (origin := self._screening.origins.get(parent.task.key))
            and refits.affords_folds(context, parent.task.genome, speed, min(rounds, self._most))
        }
        rounds = max(rounds, refits.FOLDS + 1) if origins else rounds

        def task(key: str, parent: Trial, grown: bool) -> Fit:
            genome = parent.task.genome
            genome = self._grown(genome, speed, rounds) if grown else genome
            fit = self._task(key, genome, parent, speed, rounds, key in origins)
            return replace(fit, mutations=("grow",) * (fit.genome != parent.task.genome and grown))

        trials = self._train(
            [task(key, p, True) for key, p in keys.items()], rounds, speed, origins
        )
        failed = [trial.task.key for trial in trials if trial.failure and trial.task.mutations]
        if failed:  # perhaps they outgrew the memory
            speed = context.clock(f"{failed[0]}/again")
            again = [task(f"{key}/again", keys[key], False) for key in failed]
            trials += self._train(again, rounds, speed, {})
        return [trial for trial in trials if trial.ok]

    def _grown(self, genome: Genome, speed: Speed, rounds: int) -> Genome:
        context = self._context
        if speed.left is None:
            time = budgets.training_time(
                context, speed, budgets.round_seconds(context, genome, speed, 1)
            )
        else:
            time = budgets.training_time(context, speed, context.left(speed) / rounds, scored=True)
        return family_of(genome, self._member_space(genome), context.tuning).finalist(genome, time)

    def _fly(self, visits: Sequence[Visit], fresh: bool) -> list[Trial | None]:
        """Train these bees' networks, a wave of workers at a time, while a round is left."""
        context, trials = self._context, list[Trial | None]()
        while waiting := visits[len(trials) :]:
            speed, genome = context.clock(waiting[0].key), waiting[0].holder.task.genome
            if self._most <= 0 or context.left(speed) <= 3 * budgets.overhead(
                context, genome, speed
            ):
                break
            rounds = math.ceil(self._trainings(genome, speed) / speed.workers)
            wave = waiting[: min(speed.workers, self._most)]
            tasks = [self._bee_task(visit, fresh, speed, rounds) for visit in wave]
            trials += self._train(tasks, rounds, speed, {})
        return trials + [None] * (len(visits) - len(trials))

    def _bee_task(self, visit: Visit, fresh: bool, speed: Speed, rounds: int) -> Fit:
        context, genome = self._context, visit.holder.task.genome
        if fresh and (start := self._screening.fresh_start(speed, visit.key)):
            genome = self._grown(start.genome, speed, rounds)
            return replace(self._task(visit.key, genome, None, speed, rounds), parent=start.parent)
        mutations: tuple[str, ...] = ()
        if context.tuning.bees:
            rng, space = rng_for(context.bees.seed, visit.key), context.space
            genome, mutations = mutate(genome, visit.exhaustion, space, rng)
        task = replace(
            self._task(visit.key, genome, visit.holder, speed, rounds), mutations=mutations
        )
        # The probe would only undo a mutation of the augmentations.
        return replace(task, adopt=(), adopt_later=()) if "augment" in mutations else task

    def _task(
        self,
        key: str,
        genome: Genome,
        parent: Trial | None,
        speed: Speed,
        rounds: int,
        folded: bool = False,
    ) -> Fit:
        """A long training of one round. One that is refitted leaves most of the round for that."""
        context = self._context
        genome = budgets.family(context, genome).trainable(genome)
        seconds = budgets.round_seconds(context, genome, speed, rounds)
        poor = parent is not None and context.table.is_poor(parent)
        budget = budgets.budget(context, genome, speed, seconds)
        weights = parent.task.key if parent else None
        task = budgets.long_fit(context, key, genome, weights, budget, poor)
        if not folded and refits.applies(context, genome):
            return refits.shortened(context, task, speed, seconds)
        return budgets.to_the_deadline(context, task, speed) if rounds == 1 else task

    def _train(
        self, tasks: Sequence[Fit], rounds: int, speed: Speed, origins: dict[str, str]
    ) -> list[Trial]:
        """Evaluate one round. Those with an origin then get folds, and others may be refitted."""
        context = self._context
        trials = context.evaluate(tasks)
        self.members += (trained := [trial for trial in trials if trial.ok])
        self._unselected += trained
        self._most -= len(tasks) + refits.FOLDS * len(origins)
        leads = [trial for trial in trained if trial.task.key in origins]
        folds = [f for t in leads for f in refits.folds(context, t.task, origins[t.task.key])]
        self.members += context.evaluate(folds)
        if again := [
            t for t in trained if t not in leads and refits.applies(context, t.task.genome)
        ]:
            later = (rounds - 1) / rounds * context.left(speed) if speed.left else 0
            self.members += refits.refit(replace(context, reserve=context.reserve + later), again)
        return trials

    def _select(self) -> None:
        self._context.table.add(self._unselected, trusted=True)
        self._unselected = []
