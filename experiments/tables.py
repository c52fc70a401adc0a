"""Rebuild the tables of docs/benchmarks.md from the rows in experiments/results."""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import click
import pandas as pd

from experiments import colonies, lessons, new_objects, portfolio, small_tables, standings, students
from experiments.generated import GENERATED
from experiments.held_out import HELD_OUT
from experiments.rows import RESULTS, read_contests

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _contests(tasks: Iterable[str]) -> pd.DataFrame:
    rows = read_contests(RESULTS / "contests.csv")
    return rows[rows.task.isin(list(tasks))]


def _with_summary(tasks: Iterable[str]) -> str:
    return f"{standings.table(_contests(tasks))}\n{standings.summary(_contests(tasks))}"


def _as_stored(name: str) -> str:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return standings.markdown(header, rows)


_DERIVED: dict[str, Callable[[], str]] = {
    "photographs": lambda: standings.table(_contests(["cifar10", "cifar10-augmented"])),
    "generated": lambda: _with_summary(GENERATED),
    "held-out": lambda: _with_summary(HELD_OUT),
    "small": lambda: small_tables.by_task(pd.read_csv(RESULTS / "small.csv")),
    "padded": lambda: small_tables.by_task(pd.read_csv(RESULTS / "padded.csv")),
    "small-costs": lambda: small_tables.costs(pd.read_csv(RESULTS / "small.csv")),
    "portfolio": lambda: portfolio.table(pd.read_csv(RESULTS / "portfolio.csv")),
    "colonies": lambda: colonies.table(pd.read_csv(RESULTS / "colonies.csv")),
    "students": lambda: students.table(pd.read_csv(RESULTS / "students.csv")),
    "lessons": lambda: lessons.table(pd.read_csv(RESULTS / "lessons.csv")),
    "new-objects": lambda: new_objects.table(pd.read_csv(RESULTS / "new-objects.csv")),
}


def rebuilt(page: str) -> str:
    """A table that is not derived from the contests is its own file, row for row."""

    def block(found: re.Match[str]) -> str:
        text = _DERIVED[found[2]]() if found[2] in _DERIVED else _as_stored(found[2])
        return f"{found[1]}\n{text}\n{found[3]}"

    return _BLOCK.sub(block, page)


@click.command(help=__doc__)
def main() -> None:
    PAGE.write_text(rebuilt(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
