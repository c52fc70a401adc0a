"""The colony of probes against its ablations, on cached features and a simulated clock.

Each seed splits a fixed sample of a task's labelled rows in two. The search gets one part, and its
vote is scored on the other. No test row is read.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import LoadedBackbone, load_backbone
from chimera.backbones.pretrained import levels
from chimera.config import load_settings
from chimera.core.predictions import Predictions
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Sample, TrainTask
from chimera.core.trials import Trial
from chimera.data.dataset import Dataset
from chimera.job.pretrained_starts import examples
from chimera.metrics import scores
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources
from chimera.runtime.backbones import Pass, deepest
from chimera.runtime.shapes import backbone_cost
from chimera.search.blend import read_out_vote
from chimera.search.colony import Bees
from chimera.search.course import Course, Limits
from chimera.search.hive import Hive
from chimera.search.reader import Reader
from chimera.search.rules import SelectionRules
from chimera.search.standings import Judge
from chimera.search.vote import Ballot
from chimera.store.ground_truth import GroundTruth
from chimera.training.options import Training
from chimera.workers.worker import Outcome, Worker
from experiments.rows import commit
from experiments.small import SUITE, loaded, suite_file
from experiments.standings import markdown

ARMS: dict[str, dict[str, Any]] = {
    "bees": {},
    "random": {"tuning": {"bees": False}},
    "plain-fitness": {"tuning": {"contribution": False}},
    "starts-only": {"iterations": 0},
}
# The clock charges as for a job of 1,000 labelled and 400 test images, whatever the sample's size.
_CHARGED_ROWS, _PER_SOLVE, _PER_MAC = 1400, 0.35, 2.2e-11
_HELD_SHARE, _VAL_ROWS = 0.35, 20


class Simulation:
    """Real solves, and a clock that only their nominal costs move."""

    def __init__(self, data: Dataset, worker: Worker, seconds: float) -> None:
        self._worker, self.left, self._passed = worker, seconds, dict[Pass, int]()
        self._rows = {split: len(rows) for split, rows in data.rows.items()}
        self._scale = _CHARGED_ROWS / sum(self._rows.values())
        self.outcomes: dict[str, Outcome] = {}

    def speed(self, published: Sequence[LoadedBackbone]) -> Speed:
        rates = {one.backbone.digest: _PER_MAC * self._scale for one in published}
        return Speed(self.left, per_job=_PER_SOLVE, per_mac=rates)

    def evaluate(self, tasks: Sequence[TrainTask]) -> list[Trial]:
        for task in tasks:
            assert task.genome.probe
            rows = sum(self._rows.values()) - self._rows["test"] * (task.scored.test == 0)
            for one in deepest(task.genome.probe.taps):
                new = max(rows - self._passed.get(one, 0), 0)
                macs = backbone_cost(one.backbone, len(one.backbone.stages) - 1, one.size).macs
                self._passed[one] = self._passed.get(one, 0) + new
                self.left -= new * macs * _PER_MAC * self._scale
            self.left -= _PER_SOLVE
            self.outcomes[task.key] = self._worker.run(task, None)
        return [replace(self.outcomes[task.key].trial, seconds=0) for task in tasks]


def _resplit(data: Dataset, images: int, seed: int) -> Dataset:
    """Twins stay together. The held part takes the place of the test rows."""
    rows = np.concatenate([data.rows["train"], data.rows["val"]])
    groups = data.groups_of(rows)
    kept = np.random.default_rng(0).permutation(groups.max() + 1)[groups].argsort()[:images]
    rows, groups = rows[kept], groups[kept]
    held = np.random.default_rng(seed).random(groups.max() + 1)[groups] < _HELD_SHARE
    train, val = np.split(rows[~held], [-_VAL_ROWS])
    return replace(data, rows={"train": train, "val": val, "test": rows[held]}, twinned=None)


def search(
    data: Dataset, published: Sequence[LoadedBackbone], arm: str, seed: int, seconds: float
) -> dict[str, float]:
    given = load_settings({"seed": seed, "members": 16, "device": "cpu"} | ARMS[arm])
    weights, truth = {one.backbone.digest: one.weights for one in published}, GroundTruth.of(data)
    device = Simulation(data, Worker(data, given.part(Training), weights), seconds)

    def said(trials: Sequence[Trial], split: str) -> np.ndarray:
        return np.stack([device.outcomes[t.task.key].predictions[split] for t in trials])

    task, (targets, groups), rules = data.task, truth.labelled, given.part(SelectionRules)
    known = task, targets, groups, truth.guess, given.huber_delta
    judge = Judge(*known, lambda trial: Predictions.of_first_rows(said([trial], "cv")[0]))
    parts = Sample.everything(len(data.rows["train"])), truth.rows, given.part(Space)
    course = Course(
        device.evaluate,
        lambda _: device.speed(published),
        judge,
        *parts,
        given.part(Limits),
        given.tuning,
    )
    readable = ProbeSources(
        tuple(p.backbone for p in published), levels(examples(data)), len(targets)
    )
    reader = Reader(course, task, readable, math.inf)
    hive = Hive(reader, Ballot(judge, rules, given.members), given.part(Bees), "hive")
    hive.audition(coarse=True)
    for _ in itertools.chain(hive.start(), hive.evolve(math.inf)):
        pass
    assert hive.vote
    members = reader.finish(hive.vote.members)
    genomes = [member.task.genome for member in members]
    kept, votes = read_out_vote(task, genomes, said(members, "cv"), targets, rules)
    held = votes.combine(said(members, "test")[kept])
    return {
        "trials": len(device.outcomes),
        "cv_loss": hive.vote.loss,
        "loss": scores.loss(task, held, truth.test, given.huber_delta),
    }


def table(rows: pd.DataFrame) -> str:
    """Each arm's losses over those of the bees, as a geometric mean over tasks and seeds."""
    logs = np.log(rows.pivot_table(["cv_loss", "loss"], ["task", "seed"], "arm"))
    lines = []
    for arm, own in rows.groupby("arm", sort=False):
        cv, held = (logs[column][arm] - logs[column]["bees"] for column in ("cv_loss", "loss"))
        ends = np.exp(held.mean() + 1.96 * held.sem() * np.array([-1, 1]))
        spread = " ({:.3f} to {:.3f})".format(*ends) * (arm != "bees")
        figures = f"{np.exp(cv.mean()):.3f}", f"{np.exp(held.mean()):.3f}{spread}"
        commits = ", ".join(own.commit.astype(str).unique())
        lines.append([f"`{arm}`", len(own), round(own.trials.mean()), *figures, commits])
    return markdown(["Arm", "Runs", "Trials", "Left-out loss", "Held loss", "Commit"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(SUITE)), default=list(SUITE))
@click.option("--backbone", "names", multiple=True, default=PORTFOLIO.probes.backbones)
@click.option("--images", default=400, show_default=True, help="The sample's size.")
@click.option("--seconds", default=160, show_default=True, help="Of the simulated clock.")
@click.option("--seeds", default=5, show_default=True)
@click.option("--output", type=click.Path(path_type=Path), default="results/colonies")
def main(
    folder: Path,
    tasks: tuple[str, ...],
    names: tuple[str, ...],
    images: int,
    seconds: int,
    seeds: int,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    published, rows = [p for name in names if (p := load_backbone(name, Downloads()))], []
    for task in tasks:
        data = loaded(suite_file(task, folder.resolve(), output.resolve()))
        for seed, arm in itertools.product(range(seeds), ARMS):
            found = search(_resplit(data, images, seed), published, arm, seed, seconds)
            rows.append({"task": task, "seed": seed, "arm": arm, "commit": commit()} | found)
            pd.DataFrame(rows).to_csv(output / "colonies.csv", index=False, float_format="%.5g")
    click.echo(table(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
