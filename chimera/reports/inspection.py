"""`inspect`: what a job would load."""

from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS, Dataset
from chimera.data.load import Source
from chimera.data.problems import MOST_SHOWN
from chimera.reports.tables import console, plain_table


def describe(source: Source, data: Dataset) -> dict[str, Any]:
    task = data.task
    leads = {split: data.leads(split) for split in SPLITS}
    found: dict[str, Any] = {
        "task": task.kind,
        "metric": task.goal,
        "classes" if task.target.exact else "targets": task.names,
        "shape": dict(zip(("channels", "height", "width"), task.shape, strict=True)),
        "dtype": data.images.dtype.name,
        "splits": {split: len(rows) for split, rows in leads.items()},
    }
    if task.volumes:
        found["slices"] = {split: len(data.rows[split]) for split in SPLITS}
    if data.groups.max() + 1 < len(data.groups):
        found["groups"] = {s: len(np.unique(data.groups[data.items[r]])) for s, r in leads.items()}
    if task.target.exact:
        counts = {
            s: np.bincount(data.targets[r], minlength=len(task.names)) for s, r in leads.items()
        }
        found["counts"] = {
            name: {split: int(counts[split][at]) for split in SPLITS}
            for at, name in enumerate(task.names)
        }
    else:
        ends = zip(data.targets.min(0).tolist(), data.targets.max(0).tolist(), strict=True)
        found["ranges"] = dict(zip(task.names, ends, strict=True))
    return found | {"skipped": source.skipped, "notes": [data.understood, *data.notes]}


def print_description(found: dict[str, Any]) -> None:
    out, shape = console(), found["shape"]
    out.print(f"Task: {found['task']}, selected by {found['metric']}")
    out.print(
        f"Images: {shape['height']} x {shape['width']} x {shape['channels']}, {found['dtype']}"
    )
    for name, (low, high) in found.get("ranges", {}).items():
        out.print(f"Target {name}: {low:g} to {high:g}")
    table = plain_table("", *SPLITS)
    totals = {"Volumes" if "slices" in found else "Images": found["splits"]}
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
