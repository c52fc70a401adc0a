"""`search` and `gaggle`: one search, or boosting over several."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from chimera.config import Settings
from chimera.core.seeds import rng_for
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Checkpoint, Refit, Sample
from chimera.core.trials import Ensemble, Trial
from chimera.errors import InputError
from chimera.job.recipes import fast, paper
from chimera.job.recipes.workflow import Context, Workflow
from chimera.models.network.designs import reference
from chimera.models.network.mutations import MUTATIONS, random_genome
from chimera.paper.boosting import gaggle, last
from chimera.runtime.task import Task
from chimera.search.rules import BoostingRules

_SEARCHES = {"fast": fast.search, "paper": paper.search}


def _resolve(task: Task, settings: Settings, checkpoints: Sequence[Checkpoint]) -> Settings:
    if unknown := sorted(set(settings.mutations) - set(MUTATIONS)):
        raise InputError(f"There is no mutation {unknown[0]!r}. Use {', '.join(MUTATIONS)}.")
    if settings.recipe == "paper":  # either call fails if no network keeps the bounds
        random_genome(task, settings.part(Space), rng_for(settings.seed, "check"))
        return settings
    reference(task, settings.part(Space))
    return settings


def timed_counts(limit: float, speed: Speed) -> dict[str, int]:
    """The default counts of a timed job. An untimed job's would leave the time unused."""
    nominal = limit * max(Speed.per_work / speed.per_work, 1)
    return {"members": max(16, speed.workers), "max_epochs": min(max(int(nominal / 6), 100), 400)}


def _resolve_one(task: Task, settings: Settings, checkpoints: Sequence[Checkpoint]) -> Settings:
    return _resolve(task, settings, checkpoints).model_copy(update={"batches": 1, "members": 1})


def run_search(context: Context, sample: Sample, key: str, to_come: int) -> list[Trial]:
    """Run one search, and keep the registry's roles in step with its colony."""
    journal, held = context.journal, list[Trial]()
    for colony in _SEARCHES[context.settings.recipe](context, sample, key, to_come):
        journal.assign(held, "rejected")
        journal.follow(colony)
        held = colony.networks
    repeated = {trial.task.parent for trial in held if isinstance(trial.task, Refit)}
    return context.evaluator.fully_scored(trial for trial in held if trial.task.key not in repeated)


def _search(context: Context) -> None:
    run_search(context, Sample.everything(len(context.evidence.train_targets)), "batch1", 1)


def _gaggle(context: Context) -> Ensemble | None:
    """Only the paper's pruning keeps boosting's ensemble. The others select among all networks."""
    settings = context.settings
    if settings.batches == 1 and settings.selection != "paper":
        _search(context)
        return None
    ensemble = last(
        gaggle(partial(run_search, context), context.evidence, settings.part(BoostingRules))
    )
    return ensemble if settings.selection == "paper" else None


def _expected(settings: Settings) -> int:
    population = settings.population or 2
    iterations = 2 if settings.iterations is None else settings.iterations
    if settings.recipe == "paper":
        return settings.batches * population * (1 + 2 * iterations)
    return settings.batches * (10 + population * (1 + 2 * iterations))


GAGGLE = Workflow("gaggle", _resolve, _gaggle, _expected, searches=True, counts=timed_counts)
SEARCH = replace(GAGGLE, command="search", resolve=_resolve_one, train=_search, single=True)
