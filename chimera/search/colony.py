"""Chimera: architecture search by an artificial bee colony.

The colony holds a few models, each in a slot. A bee tries a mutated copy of one, which takes the
slot unless it is less fit. What a model is, and what fitness is, belong to the `Habitat`.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from chimera.core.seeds import rng_for
from chimera.core.trials import Trial, best_first


@dataclass(frozen=True)
class Bees:
    """The colony's settings. Its fields are named after them."""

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


@dataclass(frozen=True)
class Visit:
    """One bee at one slot. Its key names the trial that it makes, and seeds its mutation."""

    key: str
    slot: int
    holder: Trial
    exhaustion: int  # the visits since the slot last improved


class Habitat(Protocol):
    """The models that a colony searches among. A visit that makes no trial gives None."""

    def children(self, visits: Sequence[Visit]) -> Sequence[Trial | None]:
        """Evaluate a mutated copy of each holder."""

    def scouts(self, visits: Sequence[Visit]) -> Sequence[Trial | None]:
        """Evaluate a new start for each exhausted slot."""

    def fitness(self, trial: Trial) -> float:
        """A loss: lower is fitter. It may change after each phase, but not within one."""


def evolve(habitat: Habitat, starts: Sequence[Trial], bees: Bees, key: str) -> Iterator[Colony]:
    """Yield the colony at its start and after each phase. It ends if no bee can make a child."""
    population, slots = list(starts), range(len(starts))
    exhaustion = [0 for _ in slots]
    archive: list[Trial] = []
    accepted: set[str] = set()

    def colony() -> Colony:
        return Colony(tuple(population), tuple(archive), frozenset(accepted))

    def loss(trial: Trial) -> float:
        return habitat.fitness(trial) if trial.ok else math.inf

    def at(name: str, slot: int) -> Visit:
        return Visit(name, slot, population[slot], exhaustion[slot])

    def visit(phase: str, picks: Sequence[int]) -> bool:
        children = habitat.children([at(f"{phase}{n}", slot) for n, slot in enumerate(picks, 1)])
        for slot, child in zip(picks, children, strict=True):
            exhaustion[slot] += 1
            if child and child.ok and loss(child) <= loss(population[slot]):
                population[slot] = child
                if child.task.mutations:  # more training alone is no discovery
                    exhaustion[slot] = 0
                    accepted.add(child.task.key)
        return any(children)

    def scout(phase: str) -> None:
        limit = bees.exhaustion_limit
        if spent := [slot for slot in slots if limit is not None and exhaustion[slot] > limit]:
            fresh = habitat.scouts([at(f"{phase}{slot + 1}", slot) for slot in spent])
            for slot, trial in zip(spent, fresh, strict=True):
                if trial:
                    archive.append(population[slot])
                    population[slot], exhaustion[slot] = trial, 0

    yield colony()
    for iteration in itertools.islice(itertools.count(1), bees.iterations):
        target = bees.target_loss
        if target is not None and min(t.val_loss for t in population + archive) <= target:
            return
        prefix = f"{key}/iter{iteration}"
        employed = visit(f"{prefix}/employed", slots)
        yield colony()
        rng = rng_for(bees.seed, f"{prefix}/onlookers")
        picks = onlooker_picks(list(map(loss, population)), bees, rng)
        if not visit(f"{prefix}/onlooker", picks) and not employed:
            return
        yield colony()
        scout(f"{prefix}/scout")
        yield colony()


def onlooker_picks(losses: list[float], bees: Bees, rng: random.Random) -> list[int]:
    """A slot for each onlooker. Fitter slots are likelier."""
    if bees.onlookers == "rank":  # fitness is nearly flat when losses are small
        odds = [3.0 ** -sorted(losses).index(loss) for loss in losses]
    else:
        odds = [1 / (1 + loss) for loss in losses]
    return rng.choices(range(len(losses)), odds if any(odds) else None, k=len(losses))
