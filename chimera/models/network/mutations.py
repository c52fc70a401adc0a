"""How a bee mutates a genome, and how the paper draws a random one."""

import math
import random
from dataclasses import replace

from chimera.core.space import Space
from chimera.errors import InputError
from chimera.models.network import fast_mutations as fast
from chimera.models.network import paper_mutations as paper
from chimera.models.network import transfer_mutations as transfer
from chimera.models.network.edits import Mutation, within_bounds
from chimera.runtime.genome import Genome, Head
from chimera.runtime.shapes import ShapeError, head_input
from chimera.runtime.task import Task

MUTATIONS: dict[str, Mutation] = {
    "add": paper.add,
    "delete": paper.delete,
    "change": paper.change,
    "reset": paper.reset,
    "widen": fast.widen,
    "deepen": fast.deepen,
    "kernel": fast.kernel,
    "residual": fast.residual,
    "downsample": fast.downsample,
    "stem": fast.stem,
    "head": fast.head,
    "augment": fast.augment,
    "tiles": fast.tiles,
    "resolution": transfer.resolution,
    "stride": transfer.stride,
    "truncate": transfer.truncate,
    "freeze": transfer.freeze,
}
PAPER_HEAD = Head("avg", (4, 4))
_DRAWS = 50


def step_count(exhaustion: int, rng: random.Random) -> int:
    """A slot that keeps failing takes bolder steps."""
    return math.ceil(abs(rng.gauss(1, math.cbrt(1 + exhaustion))))


def mutate(
    genome: Genome, exhaustion: int, space: Space, rng: random.Random
) -> tuple[Genome, tuple[str, ...]]:
    """Apply each step to the result of the one before. Returns the child and the steps' kinds."""
    applied = []
    for _ in range(space.mutation_steps or step_count(exhaustion, rng)):
        odds = {kind: odds for kind, odds in space.mutations.items() if odds}
        while odds:  # the kind changes only if it has no valid draw, so that its odds hold
            [kind] = rng.choices(list(odds), list(odds.values()))
            if child := _valid_draw(MUTATIONS[kind], genome, space, rng):
                genome = child
                applied.append(kind)
                break
            del odds[kind]
    return genome, tuple(applied)


def _valid_draw(
    mutation: Mutation, genome: Genome, space: Space, rng: random.Random
) -> Genome | None:
    for _ in range(_DRAWS):
        try:
            child = mutation(genome, space, rng)
        except ShapeError:
            continue
        kin = child and child.backbones == genome.backbones
        if child and kin and within_bounds(child, space) and _differs(child, genome):
            return child
    return None


def _differs(child: Genome, parent: Genome) -> bool:
    """Two grids that clip to the same cells are one head."""
    regridded = replace(child, head=replace(child.head, grid=parent.head.grid))
    return regridded != parent or head_input(child) != head_input(parent)


def random_genome(task: Task, space: Space, rng: random.Random) -> Genome:
    """The paper's start: up to `start_depth` added layers under the fixed head."""
    head = replace(PAPER_HEAD, hidden=space.head, dropout=0.5 if space.head else 0.0)
    empty = Genome(task.shape, len(task.names), head=head, augment=space.fixed_augment)
    growing = replace(space, min_depth=0)
    least = max(1, space.min_depth)
    for _ in range(_DRAWS):
        genome = empty
        for _ in range(rng.randint(least, max(least, min(space.start_depth, space.max_depth)))):
            genome = _valid_draw(paper.add, genome, growing, rng) or genome
        if genome.layers and within_bounds(genome, space):
            return genome
    raise no_network_fits(task)


def no_network_fits(task: Task) -> InputError:
    return InputError(
        f"No network for {' x '.join(map(str, task.shape[1:]))} images keeps the bounds. "
        "Raise --max-params or --max-mflops, or loosen the bounds on depth, kernels and channels."
    )
