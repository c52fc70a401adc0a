"""The paper's recipe: every network trains until early stopping."""

from collections.abc import Iterator
from dataclasses import replace

from chimera.backbones.architectures import named_model
from chimera.core.seeds import rng_for
from chimera.core.space import Space
from chimera.core.tasks import Converge, Sample, TrainTask
from chimera.core.trials import Trial
from chimera.job.recipes.workflow import Context
from chimera.models.network.mutations import mutate, random_genome
from chimera.models.network.transfer import allowed_cuts, native
from chimera.paper.search import search as run_colony
from chimera.search.colony import Bees, Colony


def search(context: Context, sample: Sample, key: str, to_come: int) -> Iterator[Colony]:
    """Run one search.

    With a time limit, it ends once it has used its share, so that later batches get theirs.
    """
    settings, task = context.settings, context.evidence.task
    space, bees = settings.part(Space), settings.part(Bees)

    def start(name: str, slot: int) -> TrainTask:
        """The slots take the starts in turn: mutated copies, or random networks."""
        starts = [*context.checkpoints, *[None] * settings.from_scratch]
        found, rng = starts[slot % len(starts)], rng_for(settings.seed, name)
        if found is None:
            return Converge(name, random_genome(task, space, rng), sample)
        genome = replace(found.genome if found.ready else native(found.genome), frozen=0)
        genome, mutations = mutate((allowed_cuts(genome, space) or [genome])[0], 0, space, rng)
        return Converge(name, genome, sample, found.key, mutations)

    reserve = (context.clock(key).left or 0) * (to_come - 1) / to_come
    phases = run_colony(context.evaluator.evaluate, start, sample, bees, space, key)
    for phase, found in enumerate(phases):
        yield found
        left = context.clock(f"{key}/phase{phase}").left
        if left is not None and left <= reserve:
            return


def member(
    context: Context, sample: Sample, key: str, to_come: int, delta: float | None
) -> list[Trial]:
    """One copy of the hand-designed network."""
    settings, parent = context.settings, None
    if context.checkpoints:
        start = context.checkpoints[0]
        genome, parent = start.genome if start.ready else native(start.genome), start.key
    else:
        genome = named_model(settings.model, context.evidence.task, settings.part(Space))
    return context.evaluator.evaluate([Converge(key, genome, sample, parent, delta=delta)])
