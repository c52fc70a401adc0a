"""`baseline` and `boost`: one copy of a hand-designed network, or many."""

from dataclasses import replace
from functools import partial

from chimera.algorithms.boost import boost, last
from chimera.algorithms.finals import PAYS_AFTER, Finals
from chimera.algorithms.jobs import Ensemble, Job, Sample, Trial
from chimera.algorithms.models import named_model, paper_rate
from chimera.config import Settings
from chimera.runtime.task import Task
from chimera.workflows.job import Context, Workflow


def _resolve(task: Task, settings: Settings) -> Settings:
    named_model(task, settings)
    if settings.recipe == "paper" and not settings.learning_rate:
        return settings.model_copy(update={"learning_rate": paper_rate(settings.model)})
    return settings


def _fit(context: Context, sample: Sample, key: str, to_come: int) -> list[Trial]:
    settings, evaluator = context.settings, context.evaluator
    job = Job(key, named_model(context.evidence.task, settings), sample)
    if settings.recipe == "paper":
        trials = evaluator.evaluate([job])
    else:
        finals = Finals(evaluator.evaluate, context.clock, settings, sample, context.scored_rows)
        trials = [finals.train(replace(job, adopt=tuple(PAYS_AFTER)), to_come)]
    evaluator.assign(trials, "population")
    return trials


def _baseline(context: Context) -> None:
    _fit(context, Sample.everything(len(context.evidence.train_targets)), "member1", 1)


def _boost(context: Context) -> Ensemble | None:
    keys = [f"member{number + 1}" for number in range(context.settings.members)]
    return last(boost(partial(_fit, context), context.evidence, context.settings, keys))


BASELINE = Workflow("baseline", _resolve, _baseline, lambda _: 1, single=True)
BOOST = Workflow("boost", _resolve, _boost, lambda settings: settings.members)
