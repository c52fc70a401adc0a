"""Turn the portfolio's designs into genomes, each sized for the input and the time."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace

from chimera.core.space import Space
from chimera.models.network.edits import within_bounds
from chimera.models.network.fast_mutations import EVERY_CELL
from chimera.models.network.mutations import no_network_fits
from chimera.models.portfolio import PORTFOLIO, Design
from chimera.runtime.genome import Conv, Genome
from chimera.runtime.shapes import ShapeError, shapes
from chimera.runtime.task import Task

DESIGNS = tuple(design for design in PORTFOLIO.scratch.designs if not design.tiles)
_WIDTHS, _LAST_RESORT_WIDTHS = PORTFOLIO.scratch.widths, PORTFOLIO.scratch.last_resort_widths


def random_design(rng: random.Random) -> Design:
    """The parts of the listed designs, recombined, and heads that keep only rows or columns."""
    stem, head, body = rng.choices(DESIGNS, k=3)
    grid = rng.choice([head.head.grid] * 4 + [(1, EVERY_CELL), (EVERY_CELL, 1)])
    return replace(body, stem=stem.stem, head=replace(head.head, grid=grid))


def designs(task: Task, rng: random.Random) -> Iterator[Design]:
    suited = [d for d in PORTFOLIO.scratch.designs if min(task.shape[1:]) >= d.least_side]
    suited = [design for design in suited if task.dims == 2 or not design.tiles]
    tiled = [design for design in suited if design.tiles]
    yield from suited
    while True:
        design = random_design(rng)
        yield (
            replace(design, tiles=rng.choice(tiled).tiles)
            if tiled and rng.random() < 0.5
            else design
        )


def sized(
    design: Design, task: Task, space: Space, affordable: Callable[[Genome], bool]
) -> Genome | None:
    """The widest affordable network of a design, downsampling sooner only if none is."""
    last, sizes, dims = None, PORTFOLIO.scratch, task.dims
    largest, small = sizes.largest_map[dims] ** dims, sizes.small_map[dims] ** dims
    for shrink in (1, 2, 4, 8, 16, 32, 64):
        for width in _WIDTHS + _LAST_RESORT_WIDTHS:
            try:
                genome = _draw(design, task, space, width, shrink)
                cells = math.prod(shapes(genome)[0][1:])
            except ShapeError:
                break
            if cells > largest or not within_bounds(genome, space):
                continue
            if affordable(genome) or (cells <= small and width <= _WIDTHS[-1]):
                return genome
            last = genome
            if width <= _WIDTHS[-1]:
                break
    return last


def reference(task: Task, space: Space) -> Genome:
    """The smallest network of the first design that keeps the bounds: a yardstick for budgets."""
    for design in DESIGNS:
        if genome := sized(design, task, space, lambda _: False):
            return genome
    raise no_network_fits(task)


def _draw(design: Design, task: Task, space: Space, width: int, shrink: int) -> Genome:
    stem = design.stem
    view = (design.tiles[0], design.tiles[0]) if design.tiles else task.shape[1:]
    if max(view) < 16:  # there is too little to downsample
        stem = replace(stem, kernel=min(stem.kernel, 2), stride=1)
    size = None
    if shrink > 1:  # whitening a large patch is slow, so the stem does only the last halving
        stem = replace(stem, kernel=max(stem.kernel, 1) * 2, stride=stem.stride * 2)
    if shrink > 2:
        size = tuple(max(1, 2 * side // shrink) for side in view)
    genome = Genome(task.shape, len(task.names), (), stem, design.head, size, space.fixed_augment)
    genome = replace(genome, tiles=design.tiles, mirrored=not space.teacher)

    def append(multiple: int, kernel: int = 3, halve: bool = False) -> None:
        nonlocal genome
        if len(genome.layers) < space.max_depth:
            channels = min(max(width * multiple, space.min_channels), space.max_channels)
            kernel = min(max(kernel, space.min_kernel), space.max_kernel)
            conv = Conv(f"conv{len(genome.layers) + 1}", channels, kernel, 1, kernel // 2)
            if halve:
                conv = (
                    replace(conv, pool=2) if "max" in space.layer_types else replace(conv, stride=2)
                )
            genome = replace(genome, layers=(*genome.layers, conv))

    multiple = 2
    for kernel, multiple in design.fine:
        append(multiple, kernel)
    for stage in range(design.stages):
        halve = max(shapes(genome)[-1][1:]) > 4
        if stage and not halve:
            break
        multiple = design.multiples[min(stage, len(design.multiples) - 1)]
        append(multiple, halve=halve)
        append(multiple)
    for _ in range(space.min_depth - len(genome.layers)):
        append(multiple)
    return genome
