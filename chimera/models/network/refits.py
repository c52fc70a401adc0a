"""Let a fine-tuned network learn from the validation images too, where images are few.

A refit goes on training on all labelled rows. Folds are copies that each leave out a part of the
training groups, so that every labelled row gets a prediction from a network that never saw it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from chimera.core.folds import folds_of
from chimera.core.speed import Speed
from chimera.core.tasks import ALL_ROWS, Fit, Fold, Refit, Sample, Scored, TrainTask
from chimera.core.trials import Trial
from chimera.models.network import budgets
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.search.context import SearchContext

FOLDS = PORTFOLIO.fine_tuned.folds
_FEW_ROWS = 3000
_BEFORE_REFIT = 0.35  # the first training's share of the round
_SCORING_SHARE = 0.03  # of the round: past this, the first training scores few test rows


def applies(context: SearchContext, genome: Genome) -> bool:
    few = context.rows <= _FEW_ROWS and context.limits.batches == 1
    return context.limits.refit and few and budgets.family(context, genome).refits


def shortened(context: SearchContext, task: Fit, speed: Speed, seconds: float) -> Fit:
    """The training before a refit, in a round of these seconds."""
    budget = budgets.budget(context, task.genome, speed, _BEFORE_REFIT * seconds)
    slow = budgets.overhead(context, task.genome, speed) > _SCORING_SHARE * seconds
    return replace(
        task, budget=budget, scored=Scored(None, 200) if slow and speed.left else ALL_ROWS
    )


def refit(context: SearchContext, trials: Sequence[Trial]) -> list[Trial]:
    """Train these on, on all labelled rows, for the time that the context has left."""
    everything = Sample.everything(context.rows + context.held_out[0])
    context, tasks = replace(context, sample=everything), list[Fit]()
    speed = context.clock(f"{trials[0].task.key}/refit")
    for key, genome in ((trial.task.key, trial.task.genome) for trial in trials):
        seconds = budgets.round_seconds(context, genome, speed, 1)
        budget = budgets.budget(context, genome, speed, seconds)
        task = Refit(f"{key}/refit", genome, everything, key, budget=budget)
        tasks.append(budgets.to_the_deadline(context, task, speed))
    return context.evaluate(tasks)


def affords_folds(context: SearchContext, genome: Genome, speed: Speed, rounds: int) -> bool:
    """Whether a finalist can have folds.

    Each fold counts as a member, and takes a round. Only a timed job has them.
    """
    timed = speed.left is not None
    enough = min(rounds, context.limits.members, len(np.unique(context.groups))) > FOLDS
    return timed and enough and applies(context, genome) and not context.space.max_mflops


def folds(context: SearchContext, lead: TrainTask, origin: str) -> Iterator[Fold]:
    """The lead's ancestors saw every training row, so these start from its `origin`."""
    assert isinstance(lead, Fit)
    dealt = np.append(folds_of(context.groups, FOLDS), np.full(context.held_out[0], -1))
    for fold in range(FOLDS):
        key, sample = f"{lead.key}/fold{fold + 1}", Sample(np.flatnonzero(dealt != fold))
        yield Fold(key, lead.genome, sample, origin, budget=lead.budget, lead=lead.key)
