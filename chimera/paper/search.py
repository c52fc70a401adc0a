"""The paper's search: every network trains to convergence, and is judged by its own loss."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from chimera.core.seeds import rng_for
from chimera.core.space import Space
from chimera.core.tasks import Converge, Sample, TrainTask
from chimera.core.trials import Evaluate, Trial
from chimera.models.network.mutations import mutate
from chimera.search.colony import Bees, Colony, Visit, evolve

Start = Callable[[str, int], TrainTask]  # a new network for this key and slot


@dataclass(frozen=True)
class _Networks:
    evaluate: Evaluate
    start: Start
    sample: Sample
    space: Space
    seed: int

    def children(self, visits: Sequence[Visit]) -> list[Trial]:
        return self.evaluate(list(map(self._child, visits)))

    def _child(self, visit: Visit) -> TrainTask:
        parent, rng = visit.holder.task, rng_for(self.seed, visit.key)
        genome, mutations = mutate(parent.genome, visit.exhaustion, self.space, rng)
        weights = parent.key if visit.holder.ok else None
        return Converge(visit.key, genome, self.sample, weights, mutations)

    def scouts(self, visits: Sequence[Visit]) -> list[Trial]:
        return self.evaluate([self.start(visit.key, visit.slot) for visit in visits])

    def fitness(self, trial: Trial) -> float:
        return trial.val_loss


def search(
    evaluate: Evaluate, start: Start, sample: Sample, bees: Bees, space: Space, key: str
) -> Iterator[Colony]:
    """Yield the colony after its start and after each phase."""
    starts = evaluate([start(f"{key}/start{n + 1}", n) for n in range(bees.population or 1)])
    yield from evolve(_Networks(evaluate, start, sample, space, bees.seed), starts, bees, key)
