"""`distil`: one search of students, within a budget."""

from dataclasses import replace

from chimera.core.tasks import Sample
from chimera.core.trials import Ensemble
from chimera.job.recipes.fast import judge_of
from chimera.job.recipes.gaggle import SEARCH, run_search
from chimera.job.recipes.workflow import Context
from chimera.models.portfolio import PORTFOLIO
from chimera.paper.voting import equal_votes


def _distil(context: Context) -> Ensemble | None:
    """The finalist trained for longest, so it is the result unless another is clearly better."""
    sample, judge = Sample.everything(len(context.evidence.train_targets)), judge_of(context)
    if not (trials := run_search(context, sample, "batch1", 1)):
        return None
    best = trials[int(judge.losses(trials)[1].mean(1).argmin())]
    finalists = (t for t in trials if context.journal[t.task.key].role == "population")
    near = (t for t in finalists if not judge.lead(best, t).beyond(context.settings.tuning.behind))
    return Ensemble((next(near, best),), equal_votes(1, len(judge.task.names)))


DISTIL = replace(
    SEARCH,
    command="distil",
    train=_distil,
    taught=True,
    counts=lambda limit, speed: {"max_epochs": PORTFOLIO.students.epochs},
)
