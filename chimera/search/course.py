"""What every stage of a fast search runs with, and how it turns seconds into a task."""

import math
from dataclasses import dataclass, replace

from chimera.core.space import MIRRORS, Space
from chimera.core.speed import Clock, Speed
from chimera.core.tasks import ALL_ROWS, Budget, Sample, Scored
from chimera.core.trials import Evaluate
from chimera.core.tuning import Tuning
from chimera.models.network.edits import within_bounds
from chimera.models.network.families import family_of
from chimera.models.network.family import Family, TrainingTime
from chimera.models.network.fast_mutations import possible_augmentations
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array
from chimera.search.standings import Judge


@dataclass(frozen=True)
class Limits:
    """Its fields are named after the settings."""

    members: int
    min_members: int
    max_epochs: int
    batch_size: int | None
    refit: bool
    batches: int


@dataclass(frozen=True)
class Course:
    evaluate: Evaluate
    clock: Clock
    judge: Judge
    sample: Sample
    held_out: tuple[int, int]  # the validation and the test rows
    space: Space
    limits: Limits
    tuning: Tuning
    reserve: float = 0.0  # seconds that belong to later searches
    groups: Array | None = None  # of the training rows
    raced: Sample | None = None  # what trains before the finalists, where other rows judge

    @property
    def rows(self) -> int:
        return len(self.sample.rows)

    def family(self, genome: Genome) -> Family:
        return family_of(genome, self.space, self.tuning)

    def left(self, speed: Speed) -> float:
        return math.inf if speed.left is None else speed.left - self.reserve

    def time(self, speed: Speed, seconds: float, scored: bool = False) -> TrainingTime:
        """With `scored`, the seconds must also score all rows."""
        rows = sum(self.held_out) * scored
        return TrainingTime(speed, seconds, self.rows, rows, self.limits.max_epochs)

    def overhead(self, genome: Genome, speed: Speed) -> float:
        """The seconds to build a network, score it on all rows and log it."""
        return speed.per_job + speed.scoring_seconds(genome, sum(self.held_out))

    def subset(self, rows: int) -> Scored:
        """So many validation rows. No decision reads the test rows, so they get far fewer."""
        return ALL_ROWS if sum(self.held_out) <= rows else Scored(rows, self.tuning.least_rows)

    def budget(self, genome: Genome, speed: Speed, seconds: float, batch: int = 0) -> Budget:
        """In a timed job the seconds bind, so a wrong speed neither wastes time nor overruns."""
        haste = self.family(genome).haste if self.space.teacher else 1  # it needs more steps
        batch = batch or self.limits.batch_size or speed.batch(genome, seconds, self.rows // haste)
        most = self.limits.max_epochs * max(1, self.rows // batch) * genome.fresh_views
        steps = max(1, min(round(seconds / speed.step_seconds(genome, batch)), most))
        return Budget(steps, batch) if speed.left is None else Budget(steps, batch, seconds, most)

    def worth_adopting(self, genome: Genome, images: float) -> tuple[str, ...]:
        """The augmentations that would pay over so many images, should they prove harmless."""
        if self.space.augment != "auto" or not self.tuning.probe:
            return ()
        epochs = min(images / self.rows, self.limits.max_epochs) * self.family(genome).haste
        missing = [name for name in possible_augmentations(genome) if name not in genome.augment]
        if self.space.max_mflops and not within_bounds(
            replace(genome, augment=MIRRORS), self.space
        ):
            missing = [name for name in missing if name not in MIRRORS]  # they double the cost
        return tuple(name for name in missing if epochs >= PORTFOLIO.pays_after.get(name, math.inf))
