"""What chooses the best patch scorers: the fixed portfolio, made-up defects, or ten real ones?

It reads only the tasks' training images. Some good ones are fitted, others get made-up defects,
and the rest are scored beside the real defects that did not judge.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np
import pandas as pd

from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import load_backbone
from chimera.config import load_settings
from chimera.core.predictions import Predictions
from chimera.core.tasks import Budget, Sample, Solve
from chimera.data.dataset import Dataset
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.metrics import scores
from chimera.models.anomaly.space import designs, pass_at
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.genome import Genome
from chimera.runtime.images import Array
from chimera.runtime.task import Task
from chimera.search.rules import SelectionRules
from chimera.search.scorer import Scorer
from chimera.search.selection import Entry, select
from chimera.training.options import Training
from chimera.workers.worker import Worker
from experiments.anomalies import SUITE, split_of
from experiments.rows import add_row, commit
from experiments.standings import CUSHION, markdown

_SIDES, _MOST_GOOD, _REAL = (308, 154), 300, 10
_COST = 2  # the operations of all the candidates' passes, over the first one's, at least
_COLUMNS = ["task", "seed", "rule", "error", "commit"]


def with_defect(image: Array, other: Array, rng: np.random.Generator) -> Array:
    """A scratch or a blot of any size, which is darker, brighter, or cut from another image."""
    size, mask = np.array(image.shape[1::-1]), np.zeros(image.shape[:2], np.float32)
    centre = rng.uniform(0.15, 0.85, 2) * size
    reach = math.sqrt(size.prod()) * math.exp(rng.uniform(math.log(0.01), math.log(0.08)))
    if rng.random() < 0.5:
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.4, 6).cumsum()
        points = centre + 0.7 * reach * np.c_[np.cos(angles), np.sin(angles)].cumsum(0)
        cv2.polylines(mask, [points.astype(np.int32)], False, 1, max(round(reach / 6), 1))
    else:
        angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        rim = reach * rng.uniform(0.5, 1.2, (8, 1)) * np.c_[np.cos(angles), np.sin(angles)]
        cv2.fillPoly(mask, [(centre + rim).astype(np.int32)], 1)
    if rng.random() < 0.5:
        fill = np.roll(other, rng.integers(size), (1, 0))[::-1]
    else:
        sign = -1 if rng.random() < image[mask > 0].mean() / 255 else 1
        fill = image + sign * image.std() * rng.uniform(0.7, 2)
    cover = cv2.GaussianBlur(mask, (0, 0), max(reach / 25, 0.5))[..., None]
    return (image * (1 - cover) + fill * cover).clip(0, 255).astype(np.uint8)


def errors(images: Array, bad: Array, seed: int) -> Iterator[tuple[str, float]]:
    """Each rule's 1 - AUC."""
    rng = np.random.default_rng(seed)
    good, real = (rng.permutation(np.flatnonzero(flags))[:_MOST_GOOD] for flags in (~bad, bad))
    fitted, spoilt, held = np.split(good, (len(good) * np.array([0.45, 0.65])).astype(int))
    made_up = [with_defect(images[row], images[rng.choice(fitted)], rng) for row in spoilt]
    parts = [images[fitted], np.stack(made_up), *map(images.__getitem__, (real[:_REAL], held))]
    parts.append(images[real[_REAL:]])
    kinds = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    rows, flags = np.arange(len(kinds)), np.isin(kinds, (1, 2, 4))[:, None].astype(np.float32)
    task = Task("anomaly", (images.shape[3], *images.shape[1:3]), ("anomalous",), metric="auc")
    train, test = rows[kinds < 3], rows[kinds >= 3]
    splits = {"train": train[:-1], "val": train[-1:], "test": test}
    data = Dataset(task, np.concatenate(parts), flags, splits, rows, rows, rows)  # type: ignore[arg-type]
    loaded = [load_backbone(name, Downloads()) for name in PORTFOLIO.anomalies.backbones]
    settings = load_settings({"seed": seed})
    weights = {one.backbone.digest: one.weights for one in loaded if one}
    worker, levels = Worker(data, settings.part(Training), weights), ((0.0, 255.0),) * task.shape[0]
    genomes = [
        Genome(task.shape, 1, (replace(gene, smoothing=smoothing),))
        for one, side, smoothing in itertools.product(filter(None, loaded), _SIDES, (1, 3))
        for gene in designs(pass_at(one.backbone, task, side), levels)
    ]
    assert loaded[0]
    finer = pass_at(loaded[0].backbone, task, math.sqrt(_COST) * _SIDES[0])
    genomes += [Genome(task.shape, 1, (gene,)) for gene in designs(finer, levels)]
    sample, budget = Sample.everything(len(train)), Budget(1, 1)
    said = [worker.run(Solve("any", g, sample, budget=budget), None).predictions for g in genomes]
    tested = np.stack([predictions["test"] for predictions in said])
    for rule, values in {
        "portfolio": tested[:2].mean(0),
        "portfolio, at a search's cost": tested[-2:].mean(0),
        "residual": tested[0],
        "nearest": tested[1],
    }.items():
        yield rule, scores.error(task, values, flags[test])
    scorer = Scorer(task, flags[train], train, np.zeros(1), 0)
    for rule, kind in (("made-up defects", 1), ("ten real defects", 2)):
        judges = np.flatnonzero(np.isin(kinds, (0, kind)))
        entries = [
            Entry(genome, Predictions(judges, predictions["cv"][judges]), trusted=at < 2)
            for at, (genome, predictions) in enumerate(zip(genomes[:-2], said, strict=False))
        ]
        chosen = select(entries, scorer, settings.part(SelectionRules), settings.members)
        yield rule, scores.error(task, chosen.votes.combine(tested[chosen.members]), flags[test])


def table(rows: pd.DataFrame) -> str:
    """A line for each rule: its mean 1 - AUC, and the ratio to the portfolio's."""
    means = rows.pivot_table("error", "rule", "task", sort=False)
    ratios = np.exp(np.log((means + CUSHION) / (means.loc["portfolio"] + CUSHION)).mean(axis=1))
    lines = [
        [rule, *(f"{error:.3f}" for error in own), f"{ratios[rule]:.2f}"]
        for rule, own in means.iterrows()
    ]
    return markdown(["1 \u2212 AUC", *(f"`{task}`" for task in means), "Ratio"], lines)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, default=list(SUITE)[1:])
@click.option("--seeds", default=3, show_default=True)
@click.option("--rows", type=click.Path(path_type=Path), default="results/anomaly-judges.csv")
def main(folder: Path, tasks: tuple[str, ...], seeds: int, rows: Path) -> None:
    rows.parent.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        file = next((folder / "detail" / task).glob("train-*"))
        images, bad = read(str(file), Reading()).images, split_of(folder, task, "train")[1]
        for seed in range(seeds):
            for rule, error in errors(images, bad, seed):
                add_row(
                    rows,
                    dict(zip(_COLUMNS, (task, seed, rule, error, commit()), strict=True)),
                    _COLUMNS,
                )
    click.echo(table(pd.read_csv(rows)))


if __name__ == "__main__":
    main()
