"""Decide whether a result takes the alias `champion`."""

import math
from collections.abc import Mapping

import numpy as np

from chimera.config import Settings
from chimera.errors import ChimeraError
from chimera.metrics import scores
from chimera.metrics.paired import paired_difference
from chimera.results.pairs import as_of
from chimera.results.published import Published
from chimera.results.short_of_time import SHORT_OF_TIME
from chimera.runtime.votes import Array
from chimera.store import registry

OPERATING_POINT = "operating_point"  # a version's tag
_OVERRIDE = "--promote overrides this"
_CLEAR = 2  # standard errors


def promote(published: Published, asked: bool | None) -> tuple[bool, str]:
    """Whether it does, and why."""
    client, version = published.run.client, published.version
    holder = registry.champion(client, version.name)
    if asked is not None:
        verdict = asked, "as asked"
    elif holder is None:
        verdict = True, "there was none before"
    elif holder.run_id == published.run.run_id:
        verdict = True, "it is the latest result of the champion's own job"
    elif published.settings.teacher and _over_budget(holder.tags, published.settings):
        verdict = True, "the old one is over this budget"
    elif OPERATING_POINT in holder.tags:
        verdict = False, f"the champion has an operating point, which this lacks; {_OVERRIDE}"
    elif _has_no_judge(published):
        verdict = (
            (False, f"it was short of time; {_OVERRIDE}")
            if SHORT_OF_TIME in version.tags and SHORT_OF_TIME not in holder.tags
            else (True, "no bad image can tell which is better, and it is the later")
        )
    elif holder.tags.get("val_data") == version.tags["val_data"]:
        new, old = (_rank(side.tags, published.truth.task.goal) for side in (version, holder))
        verdict = _verdict(new, old, "the validation data")
    else:
        verdict = _on_shared_rows(published, holder)
    if verdict[0]:
        registry.crown(client, version)
    return verdict


def _has_no_judge(published: Published) -> bool:
    truth = published.truth
    return truth.task.finds_anomalies and not truth.task.target.observations(*truth.labelled)


def _over_budget(tags: Mapping[str, str], settings: Settings) -> bool:
    mflops, params = float(tags["mflops"]), float(tags["params"])
    return mflops > (settings.max_mflops or mflops) or params > (settings.max_params or params)


def _rank(tags: Mapping[str, str], metric: str) -> tuple[float, ...]:
    """A result that had time to score only some rows ranks below one that scored more."""
    error = scores.shortfall(metric, float(tags.get(f"val_{metric}", 0)))
    return -float(tags["val_rows"]), error, float(tags["val_loss"])


def _verdict(new: tuple[float, ...], holder: tuple[float, ...], rows: str) -> tuple[bool, str]:
    if new < holder:
        return True, f"it beats the old one on {rows}"
    return False, f"the champion is as good on {rows}; {_OVERRIDE}"


def _on_shared_rows(published: Published, holder: registry.Version) -> tuple[bool, str]:
    """Compare out-of-sample predictions for the images that both have, by the new labels.

    The new result's test images take no part. If the two held out mostly the same images, they meet
    on those. If not, each is scored on its own, and the new one must lead beyond chance.
    """
    unknown = False, f"the champion was scored on other images; {_OVERRIDE}"
    try:
        old = Published.of_version(published.run.client, holder)
        segments = published.truth.task.segments or old.truth.task.segments
        if segments or not (published.manifest and old.manifest):
            return unknown
        task, (targets, groups) = published.truth.task, published.truth.labelled
        labelled = published.manifest.identities[: len(targets)]
        _, entries, theirs = np.intersect1d(labelled, old.manifest.identities, return_indices=True)
        old_task, old_said = as_of(task, old, _out_of_sample(old)[theirs])
    except ChimeraError:  # a champion that cannot be read must not cost the job its end
        return unknown
    sides = (task, _out_of_sample(published)[entries]), (old_task, old_said)
    targets, groups, delta = targets[entries], groups[entries], published.settings.huber_delta
    held = [np.isfinite(predicted).all(1) for _, predicted in sides]
    both = held[0] & held[1]
    together = 2 * both.sum() > len(old.truth.val)
    if together:
        held = [both, both]
    elif min(rows.sum() for rows in held) < 2:
        return unknown
    errors, losses = [], []
    for (side_task, predicted), rows in zip(sides, held, strict=True):
        errors.append(scores.error(side_task, predicted[rows], targets[rows]))
        each = scores.row_losses(side_task, predicted[rows], targets[rows], delta)
        losses.append(paired_difference(each, np.zeros_like(each), groups[rows]))
    if together:
        new, before = ((error, loss.mean) for error, loss in zip(errors, losses, strict=True))
        return _verdict(new, before, f"{both.sum():,} images, each predicted out of sample")
    chance = _CLEAR * math.hypot(losses[0].error, losses[1].error)
    if errors[0] < errors[1] and losses[1].mean - losses[0].mean > chance:
        return True, "it clearly beats the old one, each on the shared images that it held out"
    return False, f"the champion had another split, and this is not clearly better; {_OVERRIDE}"


def _out_of_sample(side: Published) -> Array:
    """A prediction for each entry of its manifest, or NaN where it has none out of sample."""
    assert side.manifest
    by_split = side.members.combined(side.votes)
    table = np.full((len(side.manifest.splits), len(side.truth.task.names)), np.nan)
    if "cv" in by_split:
        table[: len(by_split["cv"])] = by_split["cv"]
    for split in ("val", "test"):
        entries = side.manifest.entries(split)[: len(by_split[split])]
        lacking = np.isnan(table[entries, 0])
        table[entries[lacking]] = by_split[split][lacking]
    return table
