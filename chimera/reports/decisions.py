"""What `audit`, `threshold`, `list` and `compare` print."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from chimera.metrics.operating import RATES
from chimera.reports.numbers import figure
from chimera.reports.summary import OperatingPoint
from chimera.reports.tables import METRIC_NAMES, console, plain_table, score

_COSTS = {
    "members": ("Members", ",.0f"),
    "params": ("Weights", ",.0f"),
    "mflops": ("MFLOPs", ",.1f"),
    "latency_ms": ("ms/image", ".2f"),
}


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        console().print(line, soft_wrap=True)


def print_audit(audit: dict[str, Any]) -> None:
    table = plain_table("Most doubted", "Split", "Label", "Prediction", "Doubt")
    for row in audit["most_doubted"]:
        texts = (row[key] for key in ("input", "split", "label", "prediction"))
        table.add_row(*texts, f"{row['label_doubt']:.3f}")
    if audit["most_doubted"]:
        console().print(table, "", sep="\n")
    summary = "{output} has {rows:,} images, with {duplicates:,} repeating another.".format(**audit)
    _say([*audit["notes"], summary])


def print_operating_point(point: OperatingPoint) -> None:
    table = plain_table("", "Rows", "Rate", "95% interval", "Out of")
    for rows, rates in (("that chose it", point.chosen), ("test", point.test)):
        for name in (name for name in RATES if name in rates):
            value, low, high = (f"{rates[name + end]:.1%}" for end in ("", "_low", "_high"))
            table.add_row(
                name.title(), rows, value, f"{low} to {high}", f"{rates[f'{name}_rows']:,}"
            )
    console().print(table, "", sep="\n")
    status = "is now the champion" if point.champion else "is not the champion (see --promote)"
    decision = f"says {point.label!r} from a score of {point.threshold:.4g}"
    _say([*point.notes, f"{point.model_uri} {decision}, and {status}."])


def print_names(listing: dict[str, Any]) -> None:
    table, notes = plain_table("Name", "Champion", "Metric", "Val", "Test", "Date"), []
    for model in listing["models"]:
        version = f"v{model['champion'].rpartition('/')[2]}" if model["champion"] else "-"
        scores = (score(model["metrics"], split, model["metric"]) for split in ("val", "test"))
        date = f"{datetime.fromisoformat(model['date']).astimezone():%Y-%m-%d %H:%M}"
        table.add_row(
            model["name"], f"{version} of {model['versions']}", model["metric"], *scores, date
        )
        notes += [
            f"A job of {model['name']} is "
            + ("running." if job["running"] else f"unfinished. To go on, run: {job['resume']}")
            for job in model["unfinished"]
        ]
    console().print(table if listing["models"] else "There are no jobs here yet.")
    _say(notes)


def print_comparison(comparison: dict[str, Any]) -> None:
    sides, metric = (comparison["a"], comparison["b"]), comparison["metric"]
    title = f"On {comparison['rows']:,} {comparison['split']} images"
    table = plain_table(title, *(f"{key.upper()}: {comparison[key]['model_uri']}" for key in "ab"))
    for name in (name for name in METRIC_NAMES if name in comparison["a"]["metrics"]):
        table.add_row(METRIC_NAMES[name], *(figure(name, s["metrics"].get(name)) for s in sides))
    for key, (label, form) in _COSTS.items():
        table.add_row(label, *(format(side[key], form) for side in sides))
    console().print(table, "", sep="\n")
    value, low, high = (
        figure(metric, comparison[f"difference{end}"]) for end in ("", "_low", "_high")
    )
    gap = f"{METRIC_NAMES[metric]}, B less A: {value} (95% interval {low} to {high})."
    verdict = (
        f"{comparison['better']} is better."
        if comparison["better"]
        else "These rows cannot tell them apart."
    )
    _say([*comparison["notes"], gap, verdict])
