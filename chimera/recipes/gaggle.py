"""`search` and `gaggle`: one search, or boosting over several."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from chimera.config import Settings
from chimera.core.seeds import rng_for
from chimera.core.tasks import Checkpoint, Converge, Refit, Sample, TrainTask
from chimera.core.trials import Ensemble, Trial
from chimera.ensemble.boost import gaggle, last
from chimera.ensemble.rules import BoostingRules
from chimera.errors import InputError
from chimera.recipes.workflow import Context, Workflow
from chimera.runtime.task import Task
from chimera.search.colony import Colony, search
from chimera.search.fast import fast_search
from chimera.spaces.designs import reference
from chimera.spaces.mutations import MUTATIONS, mutate, random_genome
from chimera.spaces.space import Space
from chimera.spaces.transfer import allowed_cuts, native


def _resolve(task: Task, settings: Settings, origins: Sequence[Checkpoint]) -> Settings:
    if unknown := sorted(set(settings.mutations) - set(MUTATIONS)):
        raise InputError(f"There is no mutation {unknown[0]!r}. Use {', '.join(MUTATIONS)}.")
    if settings.recipe == "paper":  # either call fails if no network keeps the bounds
        random_genome(task, settings.part(Space), rng_for(settings.seed, "check"))
    else:
        reference(task, settings)
    if settings.recipe == "fast" and (limit := settings.limit_seconds or 0) > 600:
        # The default caps would leave a long limit unused.
        caps = {"members": min(int(limit / 150), 16), "max_epochs": min(int(limit / 6), 400)}
        unset = {key: cap for key, cap in caps.items() if key not in settings.model_fields_set}
        return settings.model_copy(update=unset)
    return settings


def _resolve_one(task: Task, settings: Settings, origins: Sequence[Checkpoint]) -> Settings:
    return _resolve(task, settings, origins).model_copy(update={"batches": 1, "members": 1})


def _paper_search(context: Context, sample: Sample, key: str, to_come: int) -> Iterator[Colony]:
    """With a time limit, it ends once it has used its share, so that later batches get theirs."""
    settings, task = context.settings, context.evidence.task

    def start(name: str, slot: int) -> TrainTask:
        """The slots take the starts in turn: mutated copies, or random networks."""
        starts = [*context.origins, *[None] * settings.from_scratch]
        origin, rng = starts[slot % len(starts)], rng_for(settings.seed, name)
        if origin is None:
            return Converge(name, random_genome(task, settings.part(Space), rng), sample)
        genome = replace(origin.genome if origin.ready else native(origin.genome), frozen=0)
        genome, mutations = mutate(
            (allowed_cuts(genome, settings) or [genome])[0], 0, settings, rng
        )
        return Converge(name, genome, sample, origin.key, mutations)

    reserve = (context.clock(key).left or 0) * (to_come - 1) / to_come
    for phase, colony in enumerate(
        search(context.evaluator.evaluate, start, sample, settings, settings, key)
    ):
        yield colony
        left = context.clock(f"{key}/phase{phase}").left
        if left is not None and left <= reserve:
            return


def _fast_search(context: Context, sample: Sample, key: str, to_come: int) -> Iterator[Colony]:
    return fast_search(
        context.evaluator.evaluate,
        context.clock,
        context.evidence.task,
        context.held_out,
        sample,
        context.settings,
        key,
        searches_left=to_come,
        origins=context.origins,
        judged=context.judged,
    )


def _fit(context: Context, sample: Sample, key: str, to_come: int) -> list[Trial]:
    """Run one search, and keep the registry's roles in step with its colony."""
    journal, fast = context.journal, context.settings.recipe == "fast"
    run = _fast_search if fast else _paper_search
    held: list[Trial] = []
    for colony in run(context, sample, key, to_come):
        journal.assign(held, "rejected")
        journal.assign(colony.archive, "archive")
        journal.assign(colony.population, "population")
        journal.accepted |= colony.accepted
        journal.settle(keep_starts=fast)
        held = colony.networks
    repeated = {trial.task.parent for trial in held if isinstance(trial.task, Refit)}
    return context.evaluator.fully_scored(trial for trial in held if trial.task.key not in repeated)


def _search(context: Context) -> None:
    _fit(context, Sample.everything(len(context.evidence.train_targets)), "batch1", 1)


def _gaggle(context: Context) -> Ensemble | None:
    rules = context.settings.part(BoostingRules)
    ensemble = last(gaggle(partial(_fit, context), context.evidence, rules))
    # The other selections have the last word, over all the searches' networks.
    return ensemble if context.settings.selection == "paper" else None


def _expected(settings: Settings) -> int:
    population = settings.population or 3
    iterations = 2 if settings.iterations is None else settings.iterations
    if settings.recipe == "paper":
        return settings.batches * population * (1 + 2 * iterations)
    return settings.batches * (8 + population * (1 + 3 * iterations) + settings.members)


SEARCH = Workflow("search", _resolve_one, _search, _expected, searches=True, single=True)
GAGGLE = Workflow("gaggle", _resolve, _gaggle, _expected, searches=True)
