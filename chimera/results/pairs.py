"""Two results on the images that both held out, found by their pixels."""

from dataclasses import dataclass, replace

import numpy as np

from chimera.data.dataset import Split
from chimera.errors import InputError
from chimera.results.published import Published
from chimera.runtime.task import Task
from chimera.runtime.votes import Array


@dataclass(frozen=True)
class Pair:
    """Two results' predictions for the same images.

    Each side has its own thresholds. The labels and their names are those of the later job.
    """

    tasks: tuple[Task, ...]
    predictions: tuple[Array, ...]
    targets: Array
    groups: Array


def paired(first: Published, second: Published, split: Split) -> Pair:
    sides = (first, second)
    predicted = [side.members.combined(side.votes)[split] for side in sides]
    if first.truth.digest == second.truth.digest:
        rows = [np.arange(min(map(len, predicted)))] * 2
    else:
        identities = [
            _identities(side, split)[: len(values)]
            for side, values in zip(sides, predicted, strict=True)
        ]
        rows = list(np.intersect1d(identities[0], identities[1], return_indices=True)[1:])
    if split == "test":
        counted = np.logical_and(
            *(
                np.isin(r, s.truth.tested(len(values)))
                for s, values, r in zip(sides, predicted, rows, strict=True)
            )
        )
        rows = [side_rows[counted] for side_rows in rows]
    later = int(np.argmax([s.job.client.get_run(s.job.run_id).info.start_time for s in sides]))
    truth, at = sides[later].truth, rows[later]
    targets, groups = (
        (truth.test, truth.test_groups) if split == "test" else (truth.val, truth.val_groups)
    )
    tasks, predictions = zip(
        *(
            as_of(truth.task, s, values[r])
            for s, values, r in zip(sides, predicted, rows, strict=True)
        ),
        strict=True,
    )
    return Pair(tasks, predictions, targets[at], groups[at])


def _identities(side: Published, split: Split) -> Array:
    if not side.manifest:
        raise InputError(
            f"{side.uri} had other data or another split, and is of a release that did not "
            "record its images. Train it again."
        )
    return side.manifest.identities[side.manifest.entries(split)]


def as_of(task: Task, side: Published, predictions: Array) -> tuple[Task, Array]:
    """A side's predictions and decision rule, for the names of `task`.

    A class that the side lacks has no probability there.
    """
    side_task = side.truth.task
    if side_task.kind == task.kind and side_task.names == task.names:
        return replace(task, thresholds=side_task.thresholds, priors=side_task.priors), predictions
    if not (side_task.classifies and task.classifies) or set(side_task.names).isdisjoint(
        task.names
    ):
        raise InputError(
            f"The models predict different things: {side_task.names[:5]}, {task.names[:5]}."
        )
    places = [side_task.names.index(name) if name in side_task.names else -1 for name in task.names]
    return replace(task, thresholds=(), priors=()), np.pad(predictions, ((0, 0), (0, 1)))[:, places]
