"""Turn a number of seconds into a training task: its steps, batch and augmentations."""

import math
from dataclasses import replace

from chimera.core.space import MIRRORS
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Fit
from chimera.models.network.edits import within_bounds
from chimera.models.network.families import family_of
from chimera.models.network.family import Family, TrainingTime
from chimera.models.network.fast_mutations import possible_augmentations
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.search.context import SearchContext


def family(context: SearchContext, genome: Genome) -> Family:
    return family_of(genome, context.space, context.tuning)


def training_time(
    context: SearchContext, speed: Speed, seconds: float, scored: bool = False
) -> TrainingTime:
    """The time for one network. With `scored`, it must also score all held-out rows in that."""
    rows = sum(context.held_out) * scored
    return TrainingTime(speed, seconds, context.rows, rows, context.limits.max_epochs)


def overhead(context: SearchContext, genome: Genome, speed: Speed) -> float:
    """The seconds to build a network, score it on all rows and log it."""
    return speed.per_job + speed.scoring_seconds(genome, sum(context.held_out))


def budget(context: SearchContext, genome: Genome, speed: Speed, seconds: float) -> Budget:
    """The steps for these seconds. In a timed job the seconds bind, whatever the true speed."""
    haste = family(context, genome).haste if context.space.teacher else 1  # it needs more steps
    batch = context.limits.batch_size or speed.batch(genome, seconds, context.rows // haste)
    most = context.limits.max_epochs * max(1, context.rows // batch) * genome.fresh_views
    steps = max(1, min(round(seconds / speed.step_seconds(genome, batch)), most))
    return Budget(steps, batch) if speed.left is None else Budget(steps, batch, seconds, most)


def worth_adopting(context: SearchContext, genome: Genome, planned: Budget) -> tuple[str, ...]:
    """The augmentations that would pay in so long a training, should they prove harmless."""
    space = context.space
    if space.augment != "auto" or not context.tuning.probe:
        return ()
    epochs = min(planned.steps * planned.batch / context.rows, context.limits.max_epochs)
    epochs *= family(context, genome).haste
    missing = [name for name in possible_augmentations(genome) if name not in genome.augment]
    if space.max_mflops and not within_bounds(replace(genome, augment=MIRRORS), space):
        missing = [name for name in missing if name not in MIRRORS]  # they double the cost
    return tuple(name for name in missing if epochs >= PORTFOLIO.pays_after.get(name, math.inf))


def round_seconds(context: SearchContext, genome: Genome, speed: Speed, rounds: int) -> float:
    """The seconds of training in one of so many rounds, which share the time left.

    With no time limit they are nominal: enough for `max_epochs` of a network twice as large.
    """
    if speed.left is None:
        images = context.limits.max_epochs * context.rows * genome.fresh_views
        return 2 * images / speed.rate(genome)
    share = max(context.left(speed), 0) / rounds
    return max(share - overhead(context, genome, speed), share / 2, speed.per_module)


def long_fit(
    context: SearchContext,
    key: str,
    genome: Genome,
    parent: str | None,
    planned: Budget,
    poor: bool = False,
) -> Fit:
    """The task for a long training. If its parent is `poor`, all but shifts are offered midway.

    A network that has learnt only part of a label tolerates the change that erases the rest.
    A training of few epochs has no time to wait for that.
    """
    worth, late = worth_adopting(context, genome, planned), tuple[str, ...]()
    epochs = planned.steps * planned.batch / context.rows
    can_wait = epochs >= PORTFOLIO.scratch.late_changes_from
    if parent is None:
        late = worth
    elif poor and can_wait and family(context, genome).slow_starter:
        late = tuple(name for name in worth if name != "shift")
    adopt = tuple(name for name in worth if name not in late)
    return Fit(key, genome, context.sample, parent, budget=planned, adopt=adopt, adopt_later=late)


def to_the_deadline(context: SearchContext, task: Fit, speed: Speed) -> Fit:
    """Let a job's last training run on. The worker times its scoring, and leaves just that."""
    if speed.left is None or context.reserve:
        return task
    return replace(task, budget=replace(task.budget, seconds=max(speed.left, speed.per_module)))
