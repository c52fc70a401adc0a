"""`threshold`: register a version of a model that says one class from a chosen probability."""

from dataclasses import replace

import numpy as np

from chimera.data.names import quoted
from chimera.errors import InputError
from chimera.metrics.operating import rates, rows_needed, threshold_for
from chimera.reports.summary import OperatingPoint
from chimera.results.promotion import OPERATING_POINT, promote
from chimera.results.published import Published, register
from chimera.runtime.votes import Array
from chimera.store.jobs import job_run

_COUNTED = {
    "sensitivity": "positives",
    "specificity": "negatives",
    "precision": "images that pass the threshold",
}


def threshold(
    model: str, label: str, rate: str, wanted: float, confidence: float, crown: bool
) -> OperatingPoint:
    base = Published.named(model).of_whole_images("threshold")
    truth, task, settings = base.truth, base.truth.task, base.settings
    if task.kind == "regression":
        raise InputError(f"{base.uri} predicts numbers. A threshold needs classes or labels.")
    if label not in task.names:
        known = quoted(task.names, 20)
        raise InputError(f"{base.uri} has no class {label!r}, only {known}.")
    at, predictions = task.names.index(label), base.members.combined(base.votes)

    def of_the_class(predicted: Array, targets: Array, groups: Array) -> tuple[Array, Array, Array]:
        flags = (targets == at if task.classifies else targets[:, at])[: len(predicted)]
        rows = np.flatnonzero(np.isfinite(flags))
        return (
            task.target.probabilities(predicted)[rows, at].astype(float),
            flags[rows] == 1,
            groups[rows],
        )

    homes = truth.labelled[1] if "cv" in predictions else truth.val_groups
    scores, present, groups = of_the_class(*truth.out_of_sample(predictions), homes)
    if not (found := threshold_for(rate, wanted, confidence, scores, present, groups)):
        raise InputError(
            f"No threshold gives {label!r} a {rate} of {wanted:.1%} on the {len(scores):,} rows "
            f"that can choose one, of which {present.sum():,} have it. Ask for less, or add images."
        )
    cut = found.threshold
    chosen, notes = rates(scores >= cut, present, groups), []
    if not found.shown:
        remedy = "So the threshold lies beyond them all, by a margin from their scores' spread."
        if rate == "precision":
            remedy = "This threshold comes nearest."
        notes.append(
            f"There are too few {_COUNTED[rate]} to show a {rate} of {wanted:.1%} with "
            f"{confidence:.0%} confidence: {chosen[f'{rate}_rows']}, where a flawless record "
            f"takes {rows_needed(wanted, confidence)} from different subjects. {remedy}"
        )
    scores, present, groups = of_the_class(*truth.on_test(predictions["test"]))
    tested = rates(scores >= cut, present, groups) if len(scores) else {}
    others = (None,) * len(task.names) if task.classifies else task.thresholds
    truth = replace(truth, task=replace(task, thresholds=(*others[:at], cut, *others[at + 1 :])))
    point = {
        "class": label,
        rate: wanted,
        "confidence": confidence,
        "threshold": cut,
        "from": base.uri,
    }
    with job_run(base.run.client, "threshold", str(settings.name), settings.experiment) as run:
        run.log_settings(point)
        run.log({f"test_{name}": value for name, value in tested.items()})
        parts = base.members, base.votes, len(base.candidates)
        version = register(run, settings, truth, *parts, tags={OPERATING_POINT: point})
        published = replace(base, run=run, version=version, truth=truth)
        crowned = promote(published, crown)[0]
    return OperatingPoint(run.run_id, published.uri, crowned, label, cut, chosen, tested, notes)
