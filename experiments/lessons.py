"""What a teacher's answers give one fixed student. Prints CSV rows.

A JOB is a folder that `experiments.students` left. The student trains on some of its training
rows for a number of steps, and is scored on the other labelled rows. No test row is read.
"""

import csv
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from chimera.config import load_settings
from chimera.core.folds import folds_of
from chimera.core.space import Space
from chimera.core.tasks import Budget, Fit, Sample, Scored
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.job.starts import resolve_starts
from chimera.job.teaching import Teaching, student_settings
from chimera.metrics import scores
from chimera.models.network.edits import within_bounds
from chimera.models.network.transfer import allowed_cuts, smaller
from chimera.models.portfolio import PORTFOLIO
from chimera.results.published import Published
from chimera.training.options import Training
from chimera.workers.worker import Worker
from experiments.jobs import variables_of
from experiments.rows import commit

ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "labels-only": {"answers": False},
}


def measure(arms: tuple[str, ...], images: int, steps: int) -> list[list[object]]:
    teacher = Published.named("teacher")
    given = {"from": PORTFOLIO.students.starts[0], "augment": "hflip,shift", "time_limit": None}
    settings = student_settings(teacher, load_settings(given))
    starts = resolve_starts(read(settings.data, settings.part(Reading)), settings, True, [], False)
    data, space, [start], found = starts.data, settings.part(Space), starts.checkpoints, []
    genome = next(
        g for g in smaller(allowed_cuts(start.genome, space)[0]) if within_bounds(g, space)
    )
    teaching, options = Teaching.of(teacher, data, settings, starts.source), settings.part(Training)
    worker = Worker(data, options, starts.backbones | teaching.backbones())
    soft_targets = worker.consult(teaching.as_teacher(), teaching.images, math.inf)
    groups = data.groups_of(data.rows["train"])
    taught = folds_of(groups, round(len(groups) / images)) == 0
    task = Fit(
        "student", genome, Sample(np.flatnonzero(taught)), start.key, budget=Budget(steps, 16)
    )
    targets = np.concatenate([data.targets_of("train")[~taught], data.targets_of("val")])
    for arm in arms:
        tuning = replace(options.tuning, **ARMS[arm])
        worker = Worker(data, replace(options, tuning=tuning), starts.backbones)
        worker.teach(soft_targets)
        outcome = worker.run(replace(task, scored=Scored(None, 0)), starts.parents[start.key])
        on_train = worker.predict(genome, outcome.weights, "train", math.inf)
        said = np.concatenate([on_train[~taught], outcome.predictions["val"]])
        error = scores.error(data.task, said, targets) / np.mean(data.task.scale or 1)
        loss = scores.loss(data.task, said, targets, settings.huber_delta)
        found.append([Path(settings.data).stem, arm, images, steps, f"{error:.4f}", f"{loss:.4f}"])
    return found


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--arm", "arms", multiple=True, type=click.Choice(list(ARMS)), default=list(ARMS))
@click.option("--images", default=170, show_default=True, help="About so many teach.")
@click.option("--steps", default=300, show_default=True)
def main(jobs: tuple[Path, ...], arms: tuple[str, ...], images: int, steps: int) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("task", "arm", "images", "steps", "error", "loss", "commit"))
    for job in jobs:
        os.environ.update(variables_of(job))
        writer.writerows([*row, commit()] for row in measure(arms, images, steps))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
