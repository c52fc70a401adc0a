"""`inspect`: what a job would load."""

from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS, Dataset
from chimera.data.decoding.problems import MOST_SHOWN
from chimera.data.load import Source
from chimera.reports.tables import console, plain_table
from chimera.runtime.targets.anomalies import ANOMALOUS, NORMAL
from chimera.runtime.votes import Array

_AXES = ("depth", "height", "width")


def describe(source: Source, data: Dataset) -> dict[str, Any]:
    task = data.task
    leads = {split: data.leads(split) for split in SPLITS}
    description: dict[str, Any] = {
        "task": task.kind,
        "metric": task.goal,
        task.target.noun: task.names,
        "shape": dict(zip(("channels", *_AXES[-task.dims :]), task.shape, strict=True)),
        "dims": task.dims,
        "dtype": data.images.dtype.name,
        "splits": {split: len(rows) for split, rows in leads.items()},
    }
    if task.spacing:
        description["spacing"] = task.spacing
    if task.volumes:
        description["slices"] = {split: len(data.rows[split]) for split in SPLITS}
    if data.groups.max() + 1 < len(data.groups):
        description["groups"] = {s: len(np.unique(data.groups_of(r))) for s, r in leads.items()}
    if task.finds_anomalies:
        bad = {split: int(data.targets[rows].sum()) for split, rows in leads.items()}
        good = {split: len(rows) - bad[split] for split, rows in leads.items()}
        description["counts"] = {NORMAL: good, ANOMALOUS: bad}
    elif task.kind != "regression":
        counts = {split: _counts(data, rows) for split, rows in leads.items()}
        description["counts"] = {
            name: {split: int(counts[split][at]) for split in SPLITS}
            for at, name in enumerate(task.names)
        }
    else:
        ends = zip(data.targets.min(0).tolist(), data.targets.max(0).tolist(), strict=True)
        description["ranges"] = dict(zip(task.names, ends, strict=True))
    return description | {"skipped": source.skipped, "notes": [data.understood, *data.notes]}


def _counts(data: Dataset, rows: Array) -> Array:
    if data.masks:  # the images that show each class
        classes, weights = np.moveaxis(data.targets[rows], -1, 0)
        return np.array(
            [((classes == at) * weights).any(1).sum() for at in range(len(data.task.names))]
        )
    if data.task.classifies:
        return np.bincount(data.targets[rows], minlength=len(data.task.names))
    return np.nansum(data.targets[rows], 0)


def print_description(description: dict[str, Any]) -> None:
    out, shape = console(), description["shape"]
    out.print(f"Name: {description['name']}")
    out.print(f"Task: {description['task']}, selected by {description['metric']}")
    size = " x ".join(str(shape[axis]) for axis in (*_AXES, "channels") if axis in shape)
    out.print(f"{'Volumes' if 'depth' in shape else 'Images'}: {size}, {description['dtype']}")
    if "spacing" in description:
        out.print("Voxels: {:.3g} x {:.3g} x {:.3g} mm".format(*description["spacing"]))
    for name, (low, high) in description.get("ranges", {}).items():
        out.print(f"Target {name}: {low:g} to {high:g}")
    table = plain_table("", *SPLITS)
    unit = "Volumes" if "slices" in description or "depth" in shape else "Images"
    totals = {unit: description["splits"]}
    totals |= {key.title(): description[key] for key in ("slices", "groups") if key in description}
    for part in (totals, description.get("counts", {})):
        for label, counts in part.items():
            table.add_row(label, *(f"{counts[split]:,}" for split in SPLITS))
        table.add_section()
    out.print("", table, sep="\n")
    skipped = [f"Skipped {problem}" for problem in description["skipped"]]
    if len(skipped) > MOST_SHOWN:
        skipped = [f"Skipped {len(skipped):,} images that cannot be read. --json names all."]
    for line in (*skipped, *description["notes"]):
        out.print(line, soft_wrap=True)
