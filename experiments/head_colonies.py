"""The colony of heads against random heads, with equal trials, seconds and selection.

Each seed holds out a third of a task's labelled groups, on which the search's ensemble is scored.
No test image is read.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import load_backbone
from chimera.backbones.pretrained import levels
from chimera.config import load_settings
from chimera.core.folds import even_folds
from chimera.core.predictions import Predictions
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Sample, TrainTask
from chimera.core.trials import Trial
from chimera.data.dataset import Dataset
from chimera.job.pretrained_starts import examples
from chimera.metrics import scores
from chimera.models.head.search import HeadSearch
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources, at_side
from chimera.results.pool import scorer_of
from chimera.search.colony import Bees
from chimera.search.context import Limits, SearchContext
from chimera.search.rules import SelectionRules
from chimera.search.selection import Entry, select
from chimera.search.table import Table
from chimera.store.ground_truth import GroundTruth
from chimera.training.device import keep_freed_memory
from chimera.training.options import Training
from chimera.training.outcome import Outcome, Parent
from chimera.workers.worker import Worker
from experiments.colonies import ARMS, table
from experiments.detail import SUITE, contest_on
from experiments.rows import add_row, commit
from experiments.small import labelled

_HELD, _DELTA = 3, 0.1
_COLUMNS = ["task", "seed", "arm", "commit", "trials", "loss", "error"]


def with_held_third(data: Dataset, seed: int, most: int) -> Dataset:
    """The held images take the place of the test split, and the search gets `most` of the rest."""
    rows = np.random.default_rng(seed).permutation(labelled(data))
    strata = data.task.target.as_predictions(data.targets[rows])
    held = even_folds(data.groups_of(rows), strata, _HELD) == seed % _HELD
    train, val = np.split(own := rows[~held][:most], [len(own) * 5 // 6])
    return replace(data, rows={"train": train, "val": val, "test": rows[held]}, twinned=None)


def contest(
    data: Dataset, metric: str, scale: float, seconds: float, given: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Each arm's figures. All arms start from the same trained portfolio."""
    loaded = load_backbone(PORTFOLIO.probes.backbones[0], Downloads())
    assert loaded
    backbone, truth, task = loaded.backbone, GroundTruth.of(data), data.task
    worker = Worker(data, load_settings(given).part(Training), {backbone.digest: loaded.weights})
    train, val, held = (len(data.rows[split]) for split in ("train", "val", "test"))
    sources = ProbeSources((backbone,), levels(examples(data)), (train, val, held), train + val)
    source = at_side(backbone, task, scale * math.sqrt(math.prod(task.shape[1:])))
    outcomes, scorer = dict[str, Outcome](), scorer_of(truth, _DELTA)

    def evaluate(tasks: Sequence[TrainTask]) -> list[Trial]:
        for new in (one for one in tasks if one.key not in outcomes):
            parent = Parent(outcomes[new.parent].weights) if new.parent else None
            outcomes[new.key] = worker.run(new, parent)
        return [outcomes[one.key].trial for one in tasks]

    def predictions(trial: Trial) -> Predictions:
        return Predictions(np.arange(train + val), outcomes[trial.task.key].predictions["cv"])

    for arm in ("portfolio-only", "bees", "random"):
        settings = load_settings(given | ARMS[arm])
        rules = settings.part(SelectionRules)
        context = SearchContext(
            evaluate=evaluate,
            clock=lambda _: Speed(),
            table=Table(scorer, predictions, rules, 16),
            sample=Sample.everything(train),
            groups=data.groups_of(data.rows["train"]),
            held_out=(val, held),
            space=settings.part(Space),
            limits=settings.part(Limits),
            bees=settings.part(Bees),
            tuning=settings.tuning,
        )
        search = HeadSearch(context, sources, "head")
        search.try_designs(source, seconds)
        deque(search.colony(math.inf), 0)
        tried = [outcome for outcome in outcomes.values() if outcome.trial.ok]
        entries = [Entry(o.trial.task.genome, predictions(o.trial), True) for o in tried]
        chosen = select(entries, scorer, rules, 16)
        on_held = chosen.votes.combine(
            np.stack([tried[at].predictions["test"] for at in chosen.members])
        )
        value = task.target.headline[metric](on_held, truth.test, np.ones(held))
        error = value / truth.test.std() if metric == "mae" else 1 - value
        loss = scores.loss(task, on_held, truth.test, _DELTA)
        yield {"arm": arm, "trials": len(tried), "loss": loss, "error": error}
        for key in outcomes.keys() - {trial.task.key for trial in search.starts}:
            del outcomes[key]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(SUITE)), default=list(SUITE))
@click.option("--images", default=400, show_default=True, help="That the search gets, at most.")
@click.option("--scale", default=0.6, show_default=True, help="Of the images' sides.")
@click.option("--seconds", default=2.0, show_default=True, help="For each training.")
@click.option("--iterations", default=3, show_default=True, help="Each has four trials.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--output", type=click.Path(path_type=Path), default="results/head-colonies")
def main(
    folder: Path,
    tasks: tuple[str, ...],
    images: int,
    scale: float,
    seconds: float,
    iterations: int,
    seeds: int,
    output: Path,
) -> None:
    keep_freed_memory()
    output.mkdir(parents=True, exist_ok=True)
    record = output / "head-colonies.csv"
    for seed, task in itertools.product(range(seeds), tasks):
        data = with_held_third(contest_on(task, folder.resolve(), output).data, seed, images)
        given = {"seed": seed, "iterations": iterations}
        for row in contest(data, SUITE[task], scale, seconds, given):
            add_row(record, row | {"task": task, "seed": seed, "commit": commit()}, _COLUMNS)
    click.echo(table(pd.read_csv(record)))


if __name__ == "__main__":
    main()
