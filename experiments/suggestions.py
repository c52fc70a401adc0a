"""Do the images that `suggest` picks teach more than random ones? It runs on cached features.

From 50 labels, four rounds add 25 each. The model is a vote of probes on three backbones, and its
error is that on a held part of the labelled images, so no test image is read.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch

from chimera.metrics import scores
from chimera.models.probe.calibration import CALIBRATIONS
from chimera.models.probe.fitting import PENALTIES
from chimera.models.probe.ridge import solve
from chimera.models.probe.space import ordered
from chimera.paper.voting import equal_votes
from chimera.runtime.images import Array
from chimera.runtime.readout import centre_and_scale, unit_rows
from chimera.runtime.task import Task
from chimera.search.suggestions import most_informative, similarities
from experiments.probe_table import BACKBONES, Entry, Features
from experiments.rows import add_row, commit
from experiments.small import TASKS, loaded
from experiments.standings import CUSHION, markdown

SUITE = (
    "magnetic_tile",
    "radio_galaxies",
    "coffee_symptoms",
    "coffee_severity",
    "spoken_digits",
    "pcb_multilabel",
)
RULES = ("random", "suggested", "doubt alone", "variety alone")
_FIRST, _ROUNDS, _BATCH, _HELD_SHARE, _SIDE = 50, 4, 25, 0.35, 112
_COLUMNS = ["task", "seed", "rule", "error", "commit"]


@dataclass(frozen=True)
class Pool:
    """A task's images, as each probe's kernel and the similarities that `suggest` goes by."""

    task: Task
    targets: Array
    groups: Array
    kernels: list[torch.Tensor]
    similar: Array

    @classmethod
    def of(cls, features: Features) -> "Pool":
        kernels, means = [], []
        for entry in (Entry(backbone, _SIDE) for backbone in BACKBONES):
            features.extract(entry)
            values = {tap: features.values(tap) for tap in ordered(features.taps(entry))}
            rows = [unit_rows(each, *centre_and_scale(each)) for each in values.values()]
            kernels.append(torch.stack([each @ each.T for each in rows]).mean(0))
            means += [each for tap, each in values.items() if tap.pool == "mean"]
        similar = similarities(torch.cat(means, 1).numpy())
        return cls(features.task, features.targets, features.groups, kernels, similar)

    def opinions(self, labelled: Array) -> Array:
        """Each probe's predictions for all images, from these labels."""
        target, said = self.task.target, []
        known, weights = (
            target.encode(self.targets),
            scores.row_weights(self.task, self.targets[labelled]),
        )
        wanted = np.full((len(known), len(self.task.names)), np.nan)
        wanted[labelled] = target.ridge_targets(known[labelled])
        for kernel in (*self.kernels, torch.stack(self.kernels).mean(0)):
            outputs = (
                solve(kernel, torch.from_numpy(wanted).float(), self.groups, PENALTIES)
                .left_out.double()
                .numpy()
            )
            line = CALIBRATIONS[self.task.kind](outputs[labelled], known[labelled], weights)
            said.append(target.decode(line(outputs)))
        return np.stack(said)

    def error(self, metric: str, rule: str, seed: int) -> float:
        rng, target = np.random.default_rng(seed), self.task.target
        held = rng.random(self.groups.max() + 1)[self.groups] < _HELD_SHARE
        labelled, free = np.split(rng.permutation(np.flatnonzero(~held)), [_FIRST])
        votes = equal_votes(len(self.kernels) + 1, len(self.task.names))
        for _ in range(_ROUNDS):
            chosen = np.arange(_BATCH)
            if rule != "random":
                doubts = target.uncertainty(votes, self.opinions(labelled)[:, free])
                doubts = np.ones(len(free)) if rule == "variety alone" else doubts
                similar = (
                    np.eye(len(free)) if rule == "doubt alone" else self.similar[free][:, free]
                )
                chosen = np.array(most_informative(similar, doubts, self.groups[free], _BATCH))
            labelled, free = np.append(labelled, free[chosen]), np.delete(free, chosen)
        said, truth = votes.combine(self.opinions(labelled))[held], self.targets[held]
        value = float(target.headline[metric](said, truth, np.ones(len(truth))))
        return value / truth.std() if metric == "mae" else 1 - value


def table(rows: pd.DataFrame) -> str:
    """A line for each rule: its mean errors, and the geometric mean of their ratios to chance's."""
    means = rows.pivot_table("error", "rule", "task", sort=False)
    ratios = np.exp(np.log((means + CUSHION) / (means.loc["random"] + CUSHION)).mean(axis=1))
    lines = [
        [rule, *(f"{error:.3f}" for error in own), f"{ratios[rule]:.2f}"]
        for rule, own in means.iterrows()
    ]
    return markdown(["Error", *(f"`{task}`" for task in means), "Ratio"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(SUITE), default=SUITE)
@click.option("--seed", "seeds", multiple=True, default=range(5), type=int)
@click.option("--rows", type=click.Path(path_type=Path), default="results/suggestions.csv")
def main(folder: Path, tasks: tuple[str, ...], seeds: tuple[int, ...], rows: Path) -> None:
    rows.parent.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        pool = Pool.of(Features(loaded(str(folder / "small" / task)), 1000))
        for seed, rule in itertools.product(seeds, RULES):
            row = task, seed, rule, pool.error(TASKS[task], rule, seed), commit()
            add_row(rows, dict(zip(_COLUMNS, row, strict=True)), _COLUMNS)
    click.echo(table(pd.read_csv(rows)))


if __name__ == "__main__":
    main()
