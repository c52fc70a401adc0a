"""`baseline` and `boost`: one copy of a hand-designed network, or many."""

import statistics
from collections.abc import Sequence
from functools import partial

from chimera.backbones.architectures import check_size, named_model, paper_rate
from chimera.config import Settings
from chimera.core.space import Space
from chimera.core.tasks import Checkpoint, Sample
from chimera.core.trials import Ensemble, Trial
from chimera.errors import InputError
from chimera.job.recipes import fast, paper
from chimera.job.recipes.workflow import Context, Workflow
from chimera.models.network.transfer import native
from chimera.paper.boosting import boost, last
from chimera.runtime.task import Task
from chimera.search.rules import BoostingRules

_MEMBERS = {"fast": fast.member, "paper": paper.member}


def _resolve(task: Task, settings: Settings, checkpoints: Sequence[Checkpoint]) -> Settings:
    if settings.delta_grid and task.kind != "regression":
        raise InputError("--delta-grid is for the Huber loss, and this task has no numbers.")
    if checkpoints:
        check_size(settings.model, native(checkpoints[0].genome), settings.part(Space))
    else:
        named_model(settings.model, task, settings.part(Space))
    if settings.recipe == "paper" and not settings.learning_rate:
        return settings.model_copy(update={"learning_rate": paper_rate(settings.model)})
    return settings


def _fit(
    context: Context, sample: Sample, key: str, to_come: int, delta: float | None = None
) -> list[Trial]:
    trials = _MEMBERS[context.settings.recipe](context, sample, key, to_come, delta)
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
