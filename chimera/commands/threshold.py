"""`threshold`: register a version of a model that says one class from a chosen probability."""

from dataclasses import replace

from chimera.data.names import quoted
from chimera.errors import InputError
from chimera.metrics.operating import rows_needed
from chimera.reports.summary import OperatingPoint
from chimera.results.operating import ClassScores
from chimera.results.promotion import OPERATING_POINT, promote
from chimera.results.published import Published, register
from chimera.store.jobs import job_run

_COUNTED = {
    "sensitivity": "positives",
    "specificity": "negatives",
    "precision": "images that pass the threshold",
}


def threshold(
    model: str, label: str, rate: str, wanted: float, confidence: float, crown: bool
) -> OperatingPoint:
    base = Published.named(model, "threshold")
    truth, task, settings = base.truth, base.truth.task, base.settings
    if task.kind == "regression":
        raise InputError(f"{base.uri} predicts numbers. A threshold needs classes or labels.")
    if label not in task.names:
        known = quoted(task.names, 20)
        raise InputError(f"{base.uri} has no class {label!r}, only {known}.")
    scores = ClassScores.of(base, at := task.names.index(label))
    if not (found := scores.cut(rate, wanted, confidence)):
        present = scores.choosing.present
        raise InputError(
            f"No threshold gives {label!r} a {rate} of {wanted:.1%} on the {len(present):,} rows "
            f"that can choose one, of which {present.sum():,} have it. Ask for less, or add images."
        )
    cut = found.threshold
    chosen, notes = scores.choosing.rates(cut), []
    if not found.shown:
        remedy = "So the threshold lies beyond them all, by a margin from their scores' spread."
        if rate == "precision":
            remedy = "This threshold comes nearest."
        notes.append(
            f"There are too few {_COUNTED[rate]} to show a {rate} of {wanted:.1%} with "
            f"{confidence:.0%} confidence: {chosen[f'{rate}_rows']}, where a flawless record "
            f"takes {rows_needed(wanted, confidence)} from different subjects. {remedy}"
        )
    tested = scores.test.rates(cut)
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
