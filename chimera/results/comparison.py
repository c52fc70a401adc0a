"""Set a result beside its best member and a blind guess, and say where it is no better."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chimera.config import Settings
from chimera.data.dataset import Split
from chimera.metrics.intervals import intervals
from chimera.metrics.scores import shortfall
from chimera.reports.numbers import figure
from chimera.reports.summary import NO_BETTER, Comparison, Entry
from chimera.reports.tables import METRIC_NAMES
from chimera.results.entries import entry
from chimera.runtime.votes import Array
from chimera.store.ground_truth import GroundTruth

_FEW_GROUPS = 5
_TOO_FEW = "Test groups: {}. With so few, even the interval may be too narrow."
_ROUNDING = 1e-6  # intervals are counted in float32
_NEARLY = 0.8  # of the result's gain over a guess


def lone_group_note(groups: Array) -> str | None:
    """Warn if one group holds most of the rows that select, whose `groups` these are."""
    if len(groups) > 1 and np.unique(groups, return_counts=True)[1].max() >= 0.8 * len(groups):
        return (
            "One group alone decides the selection, so the validation score may be far better "
            "than another subject's. Give validation more groups."
        )
    return None


def _shortcuts(truth: GroundTruth, metric: str, errors: Mapping[str, float]) -> dict[str, str]:
    """A note for each. `errors` are those of the `result` and of the `guess`."""
    enough = errors["guess"] - _NEARLY * max(errors["guess"] - errors["result"], 0)
    return {
        trait: f"The {trait} alone predicts the label nearly as well as the model does "
        f"({METRIC_NAMES[metric]}: {figure(metric, trait_metrics[metric])}). The model may rest on "
        "that shortcut. Unless it belongs to the label, collect and save all images alike."
        for trait, trait_metrics in truth.shortcuts.items()
        if metric in trait_metrics and shortfall(metric, trait_metrics[metric]) <= enough
    }


def compare(
    truth: GroundTruth,
    result: Mapping[str, Array],
    member: Mapping[str, Array] | None,
    metrics: Mapping[str, float],
    settings: Settings,
    short_of_time: bool = False,
) -> Comparison:
    """Compare a result with its rivals on the test rows, or else on the validation rows.

    Any trait would rival a model that is weak, so only one that had its time can show a shortcut.
    """
    task, rows = truth.task, truth.tested(len(result["test"]))
    split: Split = "test" if len(rows) else "val"
    rows = rows if split == "test" else np.arange(len(result["val"]))
    targets, count = (truth.test if split == "test" else truth.val)[rows], len(rows)
    rivals = {"result": result[split][rows]}
    rivals |= {"best_member": member[split][rows]} if member else {}
    entries = {name: entry(task, values, targets, settings) for name, values in rivals.items()}
    blind = np.tile(truth.guess, (count, 1))
    entries["guess"] = entry(replace(task, thresholds=(), priors=()), blind, targets, settings)
    usable = task.goal, "accuracy", "false_alarm_rate", "sensitivity", "loss"
    metric = next(m for m in usable if m in entries["result"].metrics)
    if task.finds_anomalies and metric != task.goal:
        return _of_one_kind(truth, split, metric, entries["result"])
    errors = {name: shortfall(metric, rival.metrics[metric]) for name, rival in entries.items()}
    ends = [
        metrics[key] for end in ("low", "high") if (key := f"{split}_{metric}_{end}") in metrics
    ]
    if split == "val":  # these are stored only for the test rows
        bounds = intervals(task, result[split], targets, truth.val_groups[:count])
        ends = [bounds[key] for end in ("low", "high") if (key := f"{metric}_{end}") in bounds]
    guess = task.target.guess_name
    notes, beats_guess = [], errors["result"] < errors["guess"]
    if not beats_guess:
        notes.append(f"The result is no better than {guess}.")
    elif any(shortfall(metric, end) >= errors["guess"] * (1 - _ROUNDING) for end in ends):
        notes.append(f"The result may be no better than {guess}, which is within its interval.")
    if member and errors["result"] >= errors["best_member"]:
        notes.append(NO_BETTER)
    if split == "val":
        lack = "The test rows were not scored" if len(truth.test) else "There are no test rows"
        if len(result["test"]):
            lack = "Every test image repeats one that training has seen"
        notes.append(f"{lack}. These rows chose the result, so they flatter it.")
    elif (groups := len(np.unique(truth.test_groups[rows]))) < min(_FEW_GROUPS, count):
        notes.append(_TOO_FEW.format(groups))
    if (every := metrics.get(f"test_with_twins_{metric}")) is not None:
        notes.append(f"Test {metric} with the images that are left out: {figure(metric, every)}.")
    elif (new := metrics.get(f"test_without_twins_{metric}")) is not None:  # of format 2
        notes.append(f"Test {metric} without the images that have twins: {figure(metric, new)}.")
    searched, held = (metrics.get(f"val_{part}_{metric}") for part in ("searched", "held_back"))
    if searched is not None and held is not None:
        notes.append(
            f"Validation {metric}: {figure(metric, searched)} on the groups that the search "
            f"scored, and {figure(metric, held)} on those held back."
        )
    notes += [
        f"It says {name!r} from a probability of {cut:.4g}, and the scores are of that."
        for name, cut in zip(task.names, task.thresholds * task.classifies, strict=False)
        if cut is not None
    ]
    shortcuts = _shortcuts(truth, metric, errors) if beats_guess and not short_of_time else {}
    notes = [*shortcuts.values(), *notes, *truth.notes]
    return Comparison(split, metric, entries, notes, list(shortcuts))


def _of_one_kind(truth: GroundTruth, split: Split, metric: str, result: Entry) -> Comparison:
    """Images that are all good, or all anomalous, show no model to be better than another."""
    kind = "anomalous" if metric == "false_alarm_rate" else "good"
    note = f"No {kind} image was scored. To test it on some, run `chimera evaluate`."
    return Comparison(split, metric, {"result": result}, [note, *truth.notes], [])


def of_regions(
    truth: GroundTruth, metrics: Mapping[str, float], by_class: dict[str, dict[str, float]]
) -> Comparison:
    """A segmentation's scores on whole test images, or else on sampled validation pixels."""
    split = "test" if "test_dice" in metrics else "val"
    own = {name: metrics[key] for name in METRIC_NAMES if (key := f"{split}_{name}") in metrics}
    notes, scored, every = [], int(metrics["test_rows"]), len(truth.tested(len(truth.test)))
    if split == "val":
        notes.append("No test image was scored. These images chose the result, and so flatter it.")
    elif scored < every:
        notes.append(f"The time was enough to score only {scored:,} of {every:,} test images.")
    elif (groups := len(np.unique(truth.test_groups))) < _FEW_GROUPS:
        notes.append(_TOO_FEW.format(groups))
    return Comparison(
        split, "dice", {"result": Entry(own, {}, by_class)}, [*notes, *truth.notes], []
    )
