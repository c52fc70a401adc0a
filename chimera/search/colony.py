"""Chimera: architecture search by an artificial bee colony."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from chimera.core.seeds import rng_for
from chimera.core.space import Space
from chimera.core.tasks import Converge, Sample, TrainTask
from chimera.core.trials import Evaluate, Trial, best_first
from chimera.models.network.mutations import mutate

Start = Callable[[str, int], TrainTask]  # a new network for this key and slot


@dataclass(frozen=True)
class Bees:
    """Its fields are named after the settings."""

    seed: int
    population: int | None
    iterations: int | None
    exhaustion_limit: int | None
    target_loss: float | None
    onlookers: str


@dataclass(frozen=True)
class Colony:
    population: tuple[Trial, ...]
    archive: tuple[Trial, ...] = ()
    accepted: frozenset[str] = frozenset()  # the keys of the mutants that took a slot

    @property
    def networks(self) -> list[Trial]:
        """What the search returns, best first."""
        return best_first(self.population + self.archive)


def search(
    evaluate: Evaluate, start: Start, sample: Sample, bees: Bees, space: Space, key: str
) -> Iterator[Colony]:
    """Yield the colony after its start and after each phase."""
    slots = range(bees.population or 1)
    population = evaluate([start(f"{key}/start{slot + 1}", slot) for slot in slots])
    exhaustion = [0 for _ in slots]
    archive: list[Trial] = []
    accepted: set[str] = set()

    def colony() -> Colony:
        return Colony(tuple(population), tuple(archive), frozenset(accepted))

    def bee(name: str, slot: int) -> TrainTask:
        held, rng = population[slot], rng_for(bees.seed, name)
        genome, mutations = mutate(held.task.genome, exhaustion[slot], space, rng)
        return Converge(name, genome, sample, None if held.failure else held.task.key, mutations)

    def visit(phase: str, picks: Sequence[int]) -> None:
        tasks = [bee(f"{phase}{number + 1}", slot) for number, slot in enumerate(picks)]
        for slot, trial in zip(picks, evaluate(tasks), strict=True):
            exhaustion[slot] += 1
            if not trial.failure and trial.val_loss <= population[slot].val_loss:
                population[slot] = trial
                if trial.task.mutations:  # more training alone is no discovery
                    exhaustion[slot] = 0
                    accepted.add(trial.task.key)

    def scout(phase: str) -> None:
        limit = bees.exhaustion_limit
        if spent := [slot for slot in slots if limit is not None and exhaustion[slot] > limit]:
            fresh = evaluate([start(f"{phase}{slot + 1}", slot) for slot in spent])
            for slot, trial in zip(spent, fresh, strict=True):
                archive.append(population[slot])
                population[slot], exhaustion[slot] = trial, 0

    yield colony()
    for iteration in itertools.islice(itertools.count(1), bees.iterations):
        target = bees.target_loss
        if target is not None and min(t.val_loss for t in population + archive) <= target:
            return
        prefix = f"{key}/iter{iteration}"
        visit(f"{prefix}/employed", slots)
        yield colony()
        rng = rng_for(bees.seed, f"{prefix}/onlookers")
        visit(
            f"{prefix}/onlooker",
            onlooker_picks([trial.val_loss for trial in population], bees, rng),
        )
        yield colony()
        scout(f"{prefix}/scout")
        yield colony()


def wave(losses: list[float], bees: Bees, name: str) -> list[tuple[str, int]]:
    """Keys and places: an employed bee for each place, and then as many onlookers."""
    picks = onlooker_picks(losses, bees, rng_for(bees.seed, f"{name}/onlookers"))
    employed = [(f"{name}/employed{place + 1}", place) for place in range(len(losses))]
    return employed + [(f"{name}/onlooker{n}", place) for n, place in enumerate(picks, 1)]


def onlooker_picks(losses: list[float], bees: Bees, rng: random.Random) -> list[int]:
    if bees.onlookers == "rank":  # fitness is nearly flat when losses are small
        odds = [3.0 ** -sorted(losses).index(loss) for loss in losses]
    else:
        odds = [1 / (1 + loss) for loss in losses]
    return rng.choices(range(len(losses)), odds if any(odds) else None, k=len(losses))
