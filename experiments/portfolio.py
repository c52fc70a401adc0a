"""Order a portfolio of linear probes by what each entry adds across tasks, on cached features.

The design under test has no search: it fits the portfolio's entries while the next fits the time,
and selects among their probes. Each task is scored with an order that was found without it. The
rival is the frozen vote on the same features, and each budget is just what its passes take.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import click
import numpy as np
import pandas as pd

from chimera.models.probe.space import by_stage, ordered
from chimera.runtime.backbones import deepest
from chimera.runtime.images import Array
from experiments import frozen_vote
from experiments.probe_table import BACKBONES, Entry, Features, Probes
from experiments.rows import commit
from experiments.small import SUITE, loaded, suite_file
from experiments.standings import CUSHION, markdown

TASKS = [task for task in SUITE if task != "spoken_digits"]  # networks from scratch win there
BUDGETS = (112, 168)  # the rival's sides
ENTRIES = (
    *(Entry(backbone, side) for side in BUDGETS for backbone in BACKBONES),
    *(Entry(backbone, 224) for backbone in ("efficientnet", "resnet")),
    *(Entry(backbone, 112, mirrored=True) for backbone in BACKBONES),
    *(Entry(backbone, 112, crop=0.5) for backbone in ("efficientnet", "dinov2")),
)
Portfolio = tuple[Entry, ...]


def greedy_order(
    entries: Sequence[Entry], error: Callable[[Portfolio], float], fits: Callable[[Portfolio], bool]
) -> Portfolio:
    """Add the entry that lowers the error most, for as long as one fits and lowers it."""
    order: Portfolio = ()
    while options := [(*order, e) for e in entries if e not in order and fits((*order, e))]:
        best = min(options, key=error)
        if order and error(best) >= error(order):
            break
        order = best
    return order


def rival(table: Probes, side: int) -> Array:
    """The held outputs of the frozen vote, with its numbers clipped to the targets' range."""
    features, task = table.features, table.features.task

    def depths(backbone: str) -> list[Array]:
        stages = by_stage(features.taps(Entry(backbone, side)))[:3]
        taps = (
            [t for t in ordered(stage) if t.pool in ("mean", "max", "token")] for stage in stages
        )
        return [np.hstack([features.values(tap).numpy() for tap in own]) for own in taps]

    values, known = list(map(depths, BACKBONES)), features.targets[~table.held]
    fitted, held = (
        [[depth[rows] for depth in own] for own in values] for rows in (~table.held, table.held)
    )
    if task.classifies:
        return frozen_vote.vote(fitted, held, np.eye(len(task.names))[known])
    return frozen_vote.vote(fitted, held, known).clip(known.min(0), known.max(0))


def measure(tables: dict[str, list[Probes]]) -> pd.DataFrame:
    """A row for each budget, task, seed and arm."""
    timed = next(iter(tables.values()))[0].features
    seconds = cache(timed.seconds)

    def cost(entries: Sequence[Entry]) -> float:
        return sum(map(seconds, deepest(tap for entry in entries for tap in timed.taps(entry))))

    @cache
    def errors(task: str, entries: frozenset[Entry]) -> list[float]:
        return [
            t.error(SUITE[task], t.selected(dict.fromkeys(t.of(list(entries)), True)))
            for t in tables[task]
        ]

    def order_on(tasks: Sequence[str], budget: float) -> Portfolio:
        def error(order: Portfolio) -> float:
            return float(
                np.log(np.array([errors(t, frozenset(order)) for t in tasks]) + CUSHION).mean()
            )

        return greedy_order(ENTRIES, error, lambda order: cost(order) <= budget * (1 + 1e-9))

    rows = []
    for side, task in itertools.product(BUDGETS, tables):
        even = tuple(Entry(backbone, side) for backbone in BACKBONES)
        arms = {
            "one size": even,
            "ordered on the other tasks": order_on([t for t in tables if t != task], cost(even)),
            "ordered on all tasks": order_on(list(tables), cost(even)),
        }
        results = {
            "frozen vote": (even, [t.error(SUITE[task], rival(t, side)) for t in tables[task]])
        }
        results |= {arm: (order, errors(task, frozenset(order))) for arm, order in arms.items()}
        rows += [
            {"budget": side, "task": task, "seed": seed, "arm": arm, "error": error}
            | {"ms": 1000 * cost(order), "entries": ", ".join(map(str, order)), "commit": commit()}
            for arm, (order, own) in results.items()
            for seed, error in enumerate(own)
        ]
    return pd.DataFrame(rows)


def table(rows: pd.DataFrame) -> str:
    """Each arm's ratio to the frozen vote, by task and as their geometric mean."""
    errors = rows.pivot_table("error", ["budget", "arm"], "task", sort=False) + CUSHION
    lines = []
    for (budget, arm), own in errors.iterrows():
        if arm != "frozen vote":
            ratios = own / errors.loc[budget, "frozen vote"]
            cells = (f"{ratio:.2f}" for ratio in (*ratios, np.exp(np.log(ratios).mean())))
            lines.append([budget, arm.capitalize(), *cells])
    return markdown(["Budget", "Portfolio", *(f"`{task}`" for task in errors), "Ratio"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--images", default=500, show_default=True, help="The sample's size.")
@click.option("--seeds", default=4, show_default=True, help="With 0, it only fills the cache.")
@click.option("--output", type=click.Path(path_type=Path), default="results/portfolio")
def main(folder: Path, images: int, seeds: int, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    tables = {}
    for task in TASKS:
        features = Features(loaded(suite_file(task, folder.resolve(), output.resolve())), images)
        for entry in ENTRIES:
            click.echo(f"{task}: {entry}", err=True)
            features.extract(entry)
        tables[task] = [Probes(features, seed) for seed in range(seeds)]
    if seeds:
        (rows := measure(tables)).to_csv(output / "portfolio.csv", index=False, float_format="%.5g")
        click.echo(table(rows))


if __name__ == "__main__":
    main()
