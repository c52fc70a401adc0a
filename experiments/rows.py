"""The raw results: one row for each run, with the commit and the machine that gave it."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

RESULTS = Path(__file__).with_name("results")
CONTEST = ("task", "method", "seconds", "seed", "machine")
_COLUMNS = (*CONTEST, "commit", "error", "auc", "used_seconds", "candidates", "members", "peak_gb")


def commit() -> str:
    """With `-dirty` if the tree has changes. Outside a clone, it is empty."""
    if not (RESULTS.parent.parent / ".git").exists():
        return ""
    described = ["git", "describe", "--always", "--dirty", "--exclude", "*"]
    return subprocess.check_output(described, cwd=RESULTS.parent, text=True).strip()


def read_contests(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=_COLUMNS)
    return pd.read_csv(path, dtype={"machine": str, "commit": str})


def add_row(path: Path, row: dict[str, Any], columns: Sequence[str] = _COLUMNS) -> None:
    line = pd.DataFrame([row]).reindex(columns=columns)
    line.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.5g")
