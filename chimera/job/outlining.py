"""The search among U-Nets: try the designs, let the bees edit, and train the voters on."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from chimera.core.seeds import rng_for
from chimera.core.tasks import Budget, Fit, Refit, Sample
from chimera.core.trials import Ensemble, Stop, Trial
from chimera.errors import InputError
from chimera.metrics import scores
from chimera.models.portfolio import PORTFOLIO
from chimera.models.unet.space import MUTATIONS
from chimera.runtime.backbones import UNet
from chimera.runtime.genome import Genome
from chimera.runtime.shapes import mflops
from chimera.runtime.votes import Votes
from chimera.search.colony import Colony, Visit, evolve
from chimera.search.context import SearchContext

log = logging.getLogger(__name__)
_SIZES = PORTFOLIO.unets
_WEIGHT = 0.5  # of a child in the ensemble, when its fitness is judged
_HOPELESS = 1.5  # times the best design's loss
_LEAST_SHARE = 0.15  # of the vote; a lighter member is not worth its time
_TWIN = "/thawed"
_DRAWS = 20  # for a child that differs from its parent
_MOST_SCORING = 0.3  # of the time; more test images than that allows are not scored
PLAN = (
    "Train a few U-Nets briefly, on crops: {designs}.",
    "Let the bees edit the better ones, and try fine-tuning.",
    "Train those that vote on, and score the result on every pixel of the test images.",
)


class UNetSearch:
    """Trainings end by the clock. A child goes on from its parent's weights."""

    def __init__(
        self, context: SearchContext, latency: Callable[[Trial], float], rows: tuple[int, int]
    ) -> None:
        """`latency` is a trial's seconds for one image. `rows` are the labelled and the tallied."""
        self._context, self._latency, (self._labelled, self._tallied) = context, latency, rows
        self._total = context.left(context.clock("unet"))
        self._unselected: list[Trial] = []
        self._dice: dict[Trial, float] = {}  # of the starts, and of the last slots
        self._thaws = False  # whether fine-tuning has been tried
        self.result: Ensemble | None = None

    def run(self, designs: Sequence[UNet], flips: Sequence[str]) -> Iterator[Colony]:
        """Yield the state after each step."""
        context, table, task = self._context, self._context.table, self._context.task
        augment = flips if context.space.augment == "auto" else context.space.augment
        genomes = [
            Genome(task.shape, len(task.names), (gene,), pretrained=bool(gene.backbone))
            for gene in designs
        ]
        genomes = [replace(g, augment=tuple(sorted(augment)), mirrored=False) for g in genomes]
        if not (genomes := list(filter(self._allowed, genomes))):
            raise InputError("No U-Net keeps the bounds. Raise --max-params or --max-mflops.")
        seconds = _SIZES.trial_share * self._total
        tasks = [self._task(f"unet/trial{n}", g, seconds) for n, g in enumerate(genomes, 1)]
        if not (starts := [trial for trial in context.evaluate(tasks) if trial.ok]):
            return
        table.add(starts, trusted=False)
        ranked = table.ranked(self._finding(starts))
        slots = [trial for trial in ranked if trial.val_loss <= _HOPELESS * ranked[0].val_loss]
        slots = slots[: context.bees.population]
        for colony in evolve(self, slots, context.bees, "unet/colony"):
            table.add(self._unselected, trusted=False)
            self._unselected = []
            yield replace(colony, archive=(*colony.archive, *starts, *table.members))
        self.result = self._finish(colony.population)
        yield replace(colony, population=self.result.members, archive=(*starts, *colony.population))

    def _finish(self, population: Sequence[Trial]) -> Ensemble:
        """Select among the slots, and share the time left among those members by their votes.

        One design soon stops gaining from more training, and the mean of several gains more.
        """
        context, table = self._context, self._context.table.emptied()
        table.add(self._finding(population), trusted=True)
        room, votes = _SIZES.scoring_share * self._total, dict[Trial, float]()
        for trial, share in zip(table.members, table.shares, strict=True):
            trials = [*votes, trial]
            cheap = sum(map(self._scoring, trials)) <= room and share >= _LEAST_SHARE
            if not votes or (cheap and self._allowed(*(t.task.genome for t in trials))):
                votes[trial] = share
        genomes, closing = [t.task.genome for t in votes], sum(map(self._scoring, votes))
        mirrored = [replace(genome, mirrored=True) for genome in genomes]
        if 2 * closing <= room and self._allowed(*mirrored):
            genomes, closing = mirrored, mirrored[0].passes * closing
        members, shares = list(votes), np.array(list(votes.values())) / sum(votes.values())
        log.info("Training %d of them on.", len(members))
        with suppress(Stop):
            for at, genome in enumerate(genomes):
                speed, trial = context.clock(key := f"unet/final{at + 1}"), members[at]
                left = context.left(speed) - min(closing, _MOST_SCORING * self._total)
                seconds = (
                    left * float(shares[at] / shares[at:].sum())
                    - self._latency(trial)
                    - speed.per_job
                )
                task = self._task(key, genome, seconds, trial.task.key)
                if context.limits.refit:
                    sample = Sample.everything(self._labelled)
                    task = Refit(key, genome, sample, task.parent, budget=task.budget)
                if seconds > 0 and (trained := context.evaluate([task])[0]).ok:
                    members[at] = trained
        return Ensemble(tuple(members), Votes(np.tile(shares[:, None], genomes[0].outputs)))

    def _finding(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that have half the best Dice so far, or else that best one.

        Early in training, the loss can prefer a network that finds nothing at all.
        """
        table = self._context.table
        for trial in trials:
            said = table.predictions(trial)
            error = scores.error(table.scorer.task, said.values, table.scorer.targets[said.rows])
            self._dice[trial] = 1 - error
        best = max(self._dice, key=self._dice.__getitem__)
        return [trial for trial in trials if 2 * self._dice[trial] >= self._dice[best]] or [best]

    def _scoring(self, trial: Trial) -> float:
        """The seconds that the result's scoring would take for this member."""
        return self._tallied * self._latency(trial) if self._total < math.inf else 0

    def fitness(self, trial: Trial) -> float:
        return self._context.table.fitness(trial, _WEIGHT)

    def scouts(self, visits: Sequence[Visit]) -> list[Trial | None]:
        """A new start would have too little time to catch up."""
        return [None] * len(visits)

    def children(self, visits: Sequence[Visit]) -> list[Trial | None]:
        """Train as many as leave the voters their last training."""
        context, seconds = self._context, _SIZES.child_share * self._total
        speed, holder = context.clock(visits[0].key), visits[0].holder
        count = len(visits)
        if self._total < math.inf:
            closing = min(self._scoring(holder), _MOST_SCORING * self._total)
            left = context.left(speed) - closing - _SIZES.final_share * self._total
            each = seconds + context.held_out[0] * self._latency(holder) + speed.per_job
            count = max(round(left / each), 0) * speed.workers
        tasks = [self._child(visit, seconds) for visit in visits[:count]]
        twins = [] if self._thaws else list(filter(None, map(self._thawed, tasks)))
        trials = context.evaluate([*tasks, *twins[:1]])
        self._unselected += trials
        self._thaws = self._thaws or bool(tasks)
        best = (self._better(trials, task.key) for task in tasks)
        return [*best, *[None] * (len(visits) - len(tasks))]

    def _thawed(self, task: Fit) -> Fit | None:
        """A child's twin whose backbone trains, so that the two have trained equally long."""
        gene = task.genome.unet
        if not (gene and gene.backbone):
            return None
        genome, key = replace(task.genome, layers=(replace(gene, tuned=True),)), task.key + _TWIN
        return replace(task, key=key, genome=genome, mutations=(*task.mutations, "thaw"))

    def _better(self, trials: Sequence[Trial], key: str) -> Trial | None:
        pair = [trial for trial in trials if trial.ok and trial.task.key in (key, key + _TWIN)]
        return self._context.table.ranked(pair)[0] if pair else None

    def _child(self, visit: Visit, seconds: float) -> Fit:
        """If no mutation is possible, the parent trains on."""
        parent, rng = visit.holder.task.genome, rng_for(self._context.bees.seed, visit.key)
        assert parent.unet
        for kind in rng.choices(list(MUTATIONS), k=_DRAWS):
            genome = MUTATIONS[kind](parent, parent.unet, rng)
            if genome != parent and self._allowed(genome):
                task = self._task(visit.key, genome, seconds, visit.holder.task.key)
                return replace(task, mutations=(kind,))
        return self._task(visit.key, parent, seconds, visit.holder.task.key)

    def _allowed(self, *genomes: Genome) -> bool:
        space = self._context.space
        affordable = sum(map(mflops, genomes)) <= (space.max_mflops or math.inf)
        return affordable and all(map(space.holds_weights_of, genomes))

    def _task(self, key: str, genome: Genome, seconds: float, parent: str | None = None) -> Fit:
        """A U-Net's budget counts epochs, since only the worker knows how many crops one has."""
        limits, timed = self._context.limits, self._total < math.inf
        epochs = limits.max_epochs if timed else min(_SIZES.epochs, limits.max_epochs)
        budget = Budget(
            epochs, limits.batch_size or _SIZES.batch, max(seconds, 0.1) if timed else None
        )
        return Fit(key, genome, self._context.sample, parent, budget=budget)
