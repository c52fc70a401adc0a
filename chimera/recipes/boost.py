"""`baseline` and `boost`: one copy of a hand-designed network, or many."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from chimera.config import Settings
from chimera.core.tasks import Budget, Checkpoint, Converge, Fit, Sample
from chimera.core.trials import Ensemble, Trial
from chimera.ensemble.boost import boost, last
from chimera.ensemble.rules import BoostingRules
from chimera.errors import InputError
from chimera.recipes.workflow import Context, Workflow
from chimera.runtime.task import Task
from chimera.search.finals import PAYS_AFTER, Finals
from chimera.spaces.models import check_size, named_model, paper_rate
from chimera.spaces.transfer import native, sized_to


def _resolve(task: Task, settings: Settings, origins: Sequence[Checkpoint]) -> Settings:
    if settings.delta_grid and task.classifies:
        raise InputError("--delta-grid is for the Huber loss, and this task has classes.")
    if origins:
        check_size(settings.model, native(origins[0].genome), settings)
    else:
        named_model(settings.model, task, settings)
    if settings.recipe == "paper" and not settings.learning_rate:
        return settings.model_copy(update={"learning_rate": paper_rate(settings.model)})
    return settings


def _fit(
    context: Context, sample: Sample, key: str, to_come: int, delta: float | None = None
) -> list[Trial]:
    settings, evaluator = context.settings, context.evaluator
    if context.origins:
        job = Converge(key, context.origins[0].genome, sample, context.origins[0].key)
    else:
        job = Converge(key, named_model(settings.model, context.evidence.task, settings), sample)
    job = replace(job, delta=delta)
    adapted = bool(context.origins) and not context.origins[0].ready
    if settings.recipe == "paper":
        trials = evaluator.evaluate([replace(job, genome=native(job.genome)) if adapted else job])
    else:
        finals = Finals(evaluator.evaluate, context.clock, settings, sample, *context.held_out)
        if adapted:
            allowance = finals.allowance(job.genome, context.clock(f"{key}/size"), to_come)
            job = replace(job, genome=sized_to(job.genome, allowance, settings))
        trials = finals.train(
            [
                Fit(
                    key,
                    job.genome,
                    sample,
                    job.parent,
                    delta=delta,
                    budget=Budget(0, 2),
                    adopt=tuple(PAYS_AFTER),
                )
            ],
            to_come,
        )
    context.journal.assign(trials, "population")
    context.journal.settle()
    return trials


def _baseline(context: Context) -> None:
    """With a grid of Huber deltas, one network trains with each, and validation picks one."""
    sample, task = Sample.everything(len(context.evidence.train_targets)), context.evidence.task
    deltas = [delta / statistics.mean(task.scale) for delta in context.settings.delta_grid]
    for number, delta in enumerate(deltas or [None]):
        _fit(context, sample, f"member{number + 1}", len(deltas) - number or 1, delta)


def _boost(context: Context) -> Ensemble | None:
    keys = [f"member{number + 1}" for number in range(context.settings.members)]
    rules = context.settings.part(BoostingRules)
    return last(boost(partial(_fit, context), context.evidence, rules, keys))


BASELINE = Workflow(
    "baseline", _resolve, _baseline, lambda s: len(s.delta_grid) or 1, searches=False, single=True
)
BOOST = Workflow("boost", _resolve, _boost, lambda settings: settings.members, searches=False)
