"""`chimera` with one part swapped: the random-search rival, and the ablations.

Usage: python -m experiments.variants VARIANT COMMAND [OPTIONS]
"""

import itertools
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from unittest import mock

from chimera.cli.main import main

if TYPE_CHECKING:
    from chimera.search.colony import Colony


def _random_search(
    screen: Any, genomes: Any, plan: Any, speed: Any, sample: Any, settings: Any, key: str
) -> Iterator["Colony"]:
    """The colony's starts, then random designs with up to three random mutations.

    No draw depends on a score. The trials' length, the last stage and the selection are the
    colony's own.
    """
    from chimera.core.seeds import rng_for
    from chimera.core.tasks import TrainTask
    from chimera.core.trials import best_first
    from chimera.search.colony import Colony
    from chimera.spaces.mutations import mutate

    trials = []
    for number in itertools.count(1):
        name, genome = f"{key}/design{number}", next(genomes)
        rng = rng_for(settings.seed, name)
        for _ in range(rng.randint(0, 3) if number > plan.starts else 0):
            genome, _kinds = mutate(genome, 0, settings, rng)
        trials += screen([TrainTask(name, genome, sample)])
        if screen.out_of_time:
            break
    yield Colony(tuple(best_first(trials)))


def _orphaned(job: Any, parent: Any, deadline: float) -> Any:
    """A job of no steps only scores its parent, so it keeps that."""
    from chimera.execution.executor import Order

    return Order(job, None if job.budget.steps else parent, deadline)


VARIANTS: dict[str, tuple[str, Any]] = {
    "random": ("chimera.search.fast.explore", _random_search),
    "no-probe": ("chimera.training.infer.tolerated", lambda *_: ()),
    "no-inheritance": ("chimera.engine.evaluator.Order", _orphaned),
    "no-growth": ("chimera.search.finals.grow", lambda genome, *_: genome),
}

if __name__ == "__main__":
    started = time.monotonic()  # patching imports torch, which the time limit must pay for
    with (
        mock.patch(*VARIANTS[sys.argv[1]]),
        mock.patch("chimera.cli.training.started", lambda: started),
    ):
        main(sys.argv[2:])
