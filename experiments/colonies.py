"""The colony of probes against its ablations, on cached features and with equal trials.

Each seed splits a fixed sample of a task's labelled rows in two. The search gets one part, and its
ensemble is scored on the other. No test row is read.
"""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from chimera.config import load_settings
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Sample, TrainTask
from chimera.core.trials import Trial
from chimera.metrics import scores
from chimera.models.probe.search import ProbeSearch
from chimera.models.probe.space import TapSet, taps_of
from chimera.search.colony import Bees
from chimera.search.context import Limits, SearchContext
from chimera.search.rules import SelectionRules
from chimera.search.table import Table
from experiments.portfolio import TASKS
from experiments.probe_table import BACKBONES, Entry, Features, Probes
from experiments.rows import commit
from experiments.small import SUITE, loaded, suite_file
from experiments.standings import CUSHION, markdown

ARMS: dict[str, dict[str, Any]] = {
    "bees": {},
    "random": {"tuning": {"bees": False}},
    "plain-fitness": {"tuning": {"contribution": False}},
    "portfolio-only": {"iterations": 0},
}
_ITERATIONS = 10  # about what three minutes buy


def search(probes: Probes, entries: Sequence[Entry], arm: str, seed: int) -> dict[TapSet, bool]:
    """Run the product's search. Gives every probe that it tried, and whether that is unedited."""
    given = load_settings({"seed": seed, "iterations": _ITERATIONS} | ARMS[arm])
    features, tried = probes.features, dict[TapSet, bool]()

    def evaluate(tasks: Sequence[TrainTask]) -> list[Trial]:
        tried.update({taps_of(task.genome): not task.mutations for task in tasks})
        return [Trial(task) for task in tasks]

    table = Table(
        probes.scorer,
        lambda trial: probes.out_of_fold(taps_of(trial.task.genome)),
        given.part(SelectionRules),
        16,
        given.tuning.contribution,
    )
    context = SearchContext(
        evaluate=evaluate,
        clock=lambda _: Speed(),
        table=table,
        sample=Sample.everything(len(features.rows)),
        groups=features.groups,
        held_out=(0, 0),
        space=given.part(Space),
        limits=given.part(Limits),
        bees=given.part(Bees),
        tuning=given.tuning,
    )
    run = ProbeSearch(context, features.sources, "probe")
    for entry in entries:
        run.fit_entry(features.taps(entry), str(entry), math.inf)
        run.fit_parts()
    run.fit_joined()
    deque(run.colony(math.inf), 0)
    return tried


def table(rows: pd.DataFrame) -> str:
    """Each arm's losses and errors over the bees', as a geometric mean over tasks and seeds."""
    figures = rows.assign(error=rows.error + CUSHION)
    logs = np.log(figures.pivot_table(["loss", "error"], ["task", "seed"], "arm"))
    lines = []
    for arm, own in rows.groupby("arm", sort=False):
        cells = []
        for ratios in (logs[column][arm] - logs[column]["bees"] for column in ("loss", "error")):
            ends = np.exp(ratios.mean() + 1.96 * ratios.sem() * np.array([-1, 1]))
            spread = " ({:.2f} to {:.2f})".format(*ends) * (arm != "bees")
            cells.append(f"{np.exp(ratios.mean()):.2f}{spread}")
        commits = ", ".join(own.commit.astype(str).unique())
        lines.append([f"`{arm}`", len(own), round(own.trials.mean()), *cells, commits])
    return markdown(["Arm", "Runs", "Trials", "Held loss", "Held error", "Commit"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=TASKS)
@click.option("--images", default=600, show_default=True, help="The sample's size.")
@click.option("--side", default=224, show_default=True, help="Of the backbones' passes.")
@click.option("--seeds", default=4, show_default=True)
@click.option("--output", type=click.Path(path_type=Path), default="results/colonies")
def main(
    folder: Path, tasks: tuple[str, ...], images: int, side: int, seeds: int, output: Path
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    entries, rows = [Entry(backbone, side) for backbone in BACKBONES], []
    for task in tasks:
        features = Features(loaded(suite_file(task, folder.resolve(), output.resolve())), images)
        for entry in entries:
            features.extract(entry)
        splits = (Probes(features, seed) for seed in range(seeds))
        for (seed, probes), arm in itertools.product(enumerate(splits), ARMS):
            held = probes.selected(tried := search(probes, entries, arm, seed))
            loss = scores.loss(features.task, held, features.targets[probes.held], 0.1)
            row = {"task": task, "seed": seed, "arm": arm, "commit": commit(), "trials": len(tried)}
            rows.append(row | {"loss": loss, "error": probes.error(SUITE[task], held)})
        pd.DataFrame(rows).to_csv(output / "colonies.csv", index=False, float_format="%.5g")
    click.echo(table(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
