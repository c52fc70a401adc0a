"""`inspect`: what a job would load."""

from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS, Dataset
from chimera.data.decoding.problems import MOST_SHOWN
from chimera.data.load import Source
from chimera.reports.tables import console, plain_table
from chimera.runtime.votes import Array

_AXES = ("depth", "height", "width")


def describe(source: Source, data: Dataset) -> dict[str, Any]:
    task = data.task
    leads = {split: data.leads(split) for split in SPLITS}
    found: dict[str, Any] = {
        "task": task.kind,
        "metric": task.goal,
        task.target.noun: task.names,
        "shape": dict(zip(("channels", *_AXES[-task.dims :]), task.shape, strict=True)),
        "dims": task.dims,
        "dtype": data.images.dtype.name,
        "splits": {split: len(rows) for split, rows in leads.items()},
    }
    if task.spacing:
        found["spacing"] = task.spacing
    if task.volumes:
        found["slices"] = {split: len(data.rows[split]) for split in SPLITS}
    if data.groups.max() + 1 < len(data.groups):
        found["groups"] = {s: len(np.unique(data.groups_of(r))) for s, r in leads.items()}
    if task.kind != "regression":
        counts = {split: _counts(data, rows) for split, rows in leads.items()}
        found["counts"] = {
            name: {split: int(counts[split][at]) for split in SPLITS}
            for at, name in enumerate(task.names)
        }
    else:
        ends = zip(data.targets.min(0).tolist(), data.targets.max(0).tolist(), strict=True)
        found["ranges"] = dict(zip(task.names, ends, strict=True))
    return found | {"skipped": source.skipped, "notes": [data.understood, *data.notes]}


def _counts(data: Dataset, rows: Array) -> Array:
    if data.task.classifies:
        return np.bincount(data.targets[rows], minlength=len(data.task.names))
    return np.nansum(data.targets[rows], 0)


def print_description(found: dict[str, Any]) -> None:
    out, shape = console(), found["shape"]
    out.print(f"Name: {found['name']}")
    out.print(f"Task: {found['task']}, selected by {found['metric']}")
    size = " x ".join(str(shape[axis]) for axis in (*_AXES, "channels") if axis in shape)
    out.print(f"{'Volumes' if 'depth' in shape else 'Images'}: {size}, {found['dtype']}")
    if "spacing" in found:
        out.print("Voxels: {:.3g} x {:.3g} x {:.3g} mm".format(*found["spacing"]))
    for name, (low, high) in found.get("ranges", {}).items():
        out.print(f"Target {name}: {low:g} to {high:g}")
    table = plain_table("", *SPLITS)
    totals = {"Volumes" if "slices" in found or "depth" in shape else "Images": found["splits"]}
    totals |= {key.title(): found[key] for key in ("slices", "groups") if key in found}
    for part in (totals, found.get("counts", {})):
        for label, counts in part.items():
            table.add_row(label, *(f"{counts[split]:,}" for split in SPLITS))
        table.add_section()
    out.print("", table, sep="\n")
    skipped = [f"Skipped {problem}" for problem in found["skipped"]]
    if len(skipped) > MOST_SHOWN:
        skipped = [f"Skipped {len(skipped):,} images that cannot be read. --json names all."]
    for line in (*skipped, *found["notes"]):
        out.print(line, soft_wrap=True)
