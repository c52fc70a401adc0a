"""The closing tables. Users' text is never read as markup."""

from rich import box
from rich.console import Console
from rich.table import Table

from chimera.reports.numbers import figure
from chimera.reports.summary import Analysis, Result, Row

_SHOWN = 10
_SHORT = {
    "accuracy": "acc.",
    "balanced_accuracy": "bal.",
    "auc": "AUC",
    "average_precision": "AP",
    "label_accuracy": "acc.",
    "loss": "loss",
    "mae": "MAE",
    "dice": "Dice",
    "false_alarm_rate": "alarms",
}
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "average_precision": "Average precision",
    "auc": "AUC",
    "pixel_auc": "AUC of the pixels",
    "f1": "F1",
    "sensitivity": "Anomalies found",
    "false_alarm_rate": "False alarms",
    "mae": "MAE",
    "within_tolerance": "Within tolerance",
    "dice": "Dice",
    "iou": "IoU",
    "area_error": "Area error",
    "count_error": "Count error",
    "loss": "Loss",
}
SCREENED = "* only screened, and not scored on all validation and test rows"
_PICKS = {"validation": "best on validation", "oracle": "oracle: best on test", "all": "all"}


def score(metrics: dict[str, float], split: str, metric: str) -> str:
    return figure(metric, metrics.get(f"{split}_{metric}"))


def plain_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    table.add_column(first, overflow="fold")
    for title in others:
        table.add_column(title, justify="right", overflow="fold")
    return table


def _table(first: str, metric: str, *others: str) -> Table:
    short = _SHORT[metric]
    return plain_table(first, f"Val {short}", f"Test {short}", *others)


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def ranked_rows(result: Result) -> list[Row]:
    return sorted(
        result.rows,
        key=lambda row: (-row.vote, on_subset(result, row.metrics), row.metrics["val_loss"]),
    )


def on_subset(result: Result, metrics: dict[str, float]) -> bool:
    """No candidate that segments is scored on the test rows."""
    keys = ("val_rows",) if "val_dice" in metrics else ("val_rows", "test_rows")
    return any(metrics[key] < result.metrics[key] for key in keys)


def print_result(result: Result) -> None:
    """The leaderboard: the result, its members, then the best of the rest."""
    metric = result.comparison.metric
    left_out = f"cv_{metric}" in result.metrics
    costs = "MFLOPs", "ms", "Vote"
    table = _table("Model", metric, *[f"CV {_SHORT[metric]}"] * left_out, *costs)

    def add(label: str, metrics: dict[str, float], vote: float, style: str = "") -> None:
        subset = on_subset(result, metrics)
        table.add_row(
            label,
            *(score(metrics, split, metric) + "*" * subset for split in ("val", "test")),
            *[score(metrics, "cv", metric)] * left_out,
            f"{metrics['mflops']:,.1f}",
            f"{metrics['latency_ms']:.2f}",
            f"{vote:.0%}" if vote else "",
            style=style,
        )

    members = sum(row.vote > 0 for row in result.rows)
    add(f"ensemble of {members}" if members > 1 else "result", result.metrics, 0, "bold")
    rows = ranked_rows(result)
    for row in rows[: max(members, _SHOWN)]:
        add(f"v{row.version} {row.description}", row.metrics, row.vote)
    out = console()
    out.print(table)
    if any(str(cell).endswith("*") for cell in table.columns[1].cells):
        out.print(SCREENED)
    if left_out:
        out.print("CV is on the training and validation rows, each predicted by a fit without it.")
    out.print(f"\nvN is a version of {result.name}-candidates. This job has {len(rows)}.")


def verdict(result: Result) -> str:
    status = "is now the champion" if result.promoted else "is not the champion"
    return f"{result.model_uri} {status}: {result.reason}."


def print_analysis(analysis: Analysis) -> None:
    table = _table("Combination", analysis.metric, "Candidate versions")
    rows = [(_PICKS[label], combination) for label, combination in analysis.picks.items()]
    rows += [
        (f"best {len(combination.versions)} on validation", combination)
        for combination in analysis.by_size
    ]
    for label, combination in rows:
        versions = ", ".join(map(str, combination.versions))
        figures = (score(combination.metrics, split, analysis.metric) for split in ("val", "test"))
        table.add_row(label, *figures, versions)
    out = console()
    out.print(table)
    out.print(f"\nAll {2**analysis.considered - 1:,} combinations were scored.")
    if "oracle" in analysis.picks:
        out.print("The oracle saw the test labels: it bounds pruning, and is never registered.")
