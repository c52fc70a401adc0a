"""Rebuild the tables of docs/benchmarks.md from the rows in experiments/results."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

import click
import pandas as pd

from experiments import (
    anomalies,
    anomaly_judges,
    colonies,
    detail,
    embeddings,
    masks,
    portfolio,
    releases,
    shipping,
    small_tables,
    standings,
    suggestions,
)
from experiments.rows import RESULTS

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _as_stored(name: str) -> str:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return standings.markdown(header, rows)


_DERIVED: dict[str, Callable[[], str]] = {
    "small": lambda: small_tables.by_task(pd.read_csv(RESULTS / "small.csv")),
    "small-costs": lambda: small_tables.costs(pd.read_csv(RESULTS / "small.csv")),
    "gpu-small": lambda: small_tables.by_task(pd.read_csv(RESULTS / "gpu-small.csv")),
    "portfolio": lambda: portfolio.table(pd.read_csv(RESULTS / "portfolio.csv")),
    "colonies": lambda: colonies.table(pd.read_csv(RESULTS / "colonies.csv")),
    "detail": lambda: detail.table(pd.read_csv(RESULTS / "detail.csv")),
    "detail-costs": lambda: detail.costs(pd.read_csv(RESULTS / "detail.csv")),
    "head-colonies": lambda: colonies.table(pd.read_csv(RESULTS / "head-colonies.csv")),
    "masks": lambda: masks.table(pd.read_csv(RESULTS / "masks.csv")),
    "anomalies": lambda: anomalies.table(pd.read_csv(RESULTS / "anomalies.csv")),
    "anomaly-decisions": lambda: anomalies.decisions(pd.read_csv(RESULTS / "anomalies.csv")),
    "anomaly-judges": lambda: anomaly_judges.table(pd.read_csv(RESULTS / "anomaly-judges.csv")),
    "suggestions": lambda: suggestions.table(pd.read_csv(RESULTS / "suggestions.csv")),
    "embeddings": lambda: embeddings.table(pd.read_csv(RESULTS / "embeddings.csv")),
    "shipping": lambda: shipping.table(pd.read_csv(RESULTS / "shipping.csv")),
    "incumbent": lambda: standings.errors(pd.read_csv(RESULTS / "incumbent.csv")),
    "releases": lambda: releases.table(pd.read_csv(RESULTS / "releases.csv")),
}


def rebuilt(page: str) -> str:
    """The page with fresh tables. One that is not derived is its own file, row for row."""

    def block(found: re.Match[str]) -> str:
        text = _DERIVED[found[2]]() if found[2] in _DERIVED else _as_stored(found[2])
        return f"{found[1]}\n{text}\n{found[3]}"

    return _BLOCK.sub(block, page)


@click.command(help=__doc__)
def main() -> None:
    PAGE.write_text(rebuilt(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
