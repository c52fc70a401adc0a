"""The closing tables. Users' text is never read as markup."""

from rich import box
from rich.console import Console
from rich.table import Table

from chimera.reports.summary import Analysis, Result

_SHOWN = 10
_PICKS = {"validation": "best on validation", "oracle": "oracle: best on test", "all": "all"}


def score(metrics: dict[str, float], split: str) -> str:
    if (accuracy := metrics.get(f"{split}_accuracy")) is not None:
        return f"{accuracy:.2%}"
    return f"{metrics[f'{split}_mae']:.4g}" if f"{split}_mae" in metrics else "-"


def _table(first: str, metrics: dict[str, float], *others: str) -> Table:
    metric = "acc." if "val_accuracy" in metrics else "MAE"
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    table.add_column(first, no_wrap=True, max_width=27)
    for title in (f"Val {metric}", f"Test {metric}", *others):
        table.add_column(title, justify="right")
    return table


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def print_result(result: Result) -> None:
    """The leaderboard: the result, its members, then the best of the rest."""
    table = _table("Network", result.metrics, "Weights", "MFLOPs", "ms/image", "Vote")

    def add(label: str, metrics: dict[str, float], vote: float, style: str = "") -> None:
        subset = any(metrics[key] < result.metrics[key] for key in ("val_rows", "test_rows"))
        table.add_row(
            label,
            *(score(metrics, split) + "*" * subset for split in ("val", "test")),
            f"{metrics['params']:,.0f}",
            f"{metrics['mflops']:,.1f}",
            f"{metrics['latency_ms']:.2f}",
            f"{vote:.0%}" if vote else "",
            style=style,
        )

    members = sum(row.vote > 0 for row in result.rows)
    add(f"ensemble of {members}" if members > 1 else "result", result.metrics, 0, "bold")
    rows = sorted(result.rows, key=lambda row: (-row.vote, row.metrics["val_loss"]))
    for row in rows[: max(members, _SHOWN)]:
        add(f"v{row.version} {row.key.removeprefix('batch1/')}", row.metrics, row.vote)
    console = _console()
    console.print(table)
    if any(str(cell).endswith("*") for cell in table.columns[1].cells):
        console.print("* briefly screened, and scored on a subset of the rows")
    console.print(f"\nvN is a version of {result.name}-candidates; there are {len(rows)} here.")
    console.print(verdict(result), soft_wrap=True)


def verdict(result: Result) -> str:
    status = "is now the champion" if result.promoted else "is not the champion"
    return f"{result.model_uri} {status}: {result.reason}."


def print_analysis(analysis: Analysis) -> None:
    table = _table("Combination", analysis.picks["all"].metrics, "Candidate versions")
    rows = [(_PICKS[label], found) for label, found in analysis.picks.items()]
    rows += [(f"best {len(found.versions)} on validation", found) for found in analysis.by_size]
    for label, found in rows:
        versions = ", ".join(map(str, found.versions))
        table.add_row(label, score(found.metrics, "val"), score(found.metrics, "test"), versions)
    console = _console()
    console.print(table)
    console.print(f"\nAll {2**analysis.considered - 1:,} combinations were scored.")
    if "oracle" in analysis.picks:
        console.print("The oracle saw the test labels: it bounds pruning, and is never registered.")
