"""Run the main job as a new user would: in a process of its own, with an empty store and cache."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from chimera.cli.main import main

ROOT = Path(__file__).parent.parent
# A child's peak memory starts at its parent's, so a small process stands in between.
_WITH_PEAK_MEMORY = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


def overridden(arguments: Sequence[object]) -> list[str]:
    """Keep only the last value of each option that takes one, since `chimera` refuses two."""
    kept = list(map(str, arguments))
    command = main.commands.get(kept[0]) if kept else None
    for option in command.params if command else ():
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            while kept.count(option.opts[0]) > 1:
                at = kept.index(option.opts[0])
                del kept[at : at + 2]
    return kept


def store_in(folder: Path) -> str:
    return f"sqlite:///{folder}/store/mlflow.db"


def variables_of(folder: Path) -> dict[str, str]:
    return {"MLFLOW_TRACKING_URI": store_in(folder), "CHIMERA_CACHE": str(folder / "cache")}


def with_peak_memory(
    folder: Path, arguments: Sequence[object], code: Path = ROOT
) -> tuple[bytes, float]:
    """Run a command of the checkout `code`, on the folder's store. Gives its output and its GB."""
    (store := folder / "store").mkdir(parents=True, exist_ok=True)
    variables = variables_of(folder) | {"PYTHONPATH": str(code)}
    command = [sys.executable, "-m", "chimera", *overridden(arguments)]
    # MLflow keeps its files in the working folder.
    job = subprocess.run(
        [sys.executable, "-c", _WITH_PEAK_MEMORY, *command],
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        cwd=store,
    )
    if job.returncode:
        raise click.ClickException(f"This failed: {' '.join(command)}")
    printed, peak_kb = job.stdout.rsplit(maxsplit=1)
    return printed, int(peak_kb) / 2**20


def fresh_job(
    folder: Path, options: Sequence[object], name: str = "gaggle", code: Path = ROOT
) -> dict[str, Any]:
    """Run a training command. Gives its JSON, and what it took."""
    printed, peak = with_peak_memory(folder, [name, *options, "--json"], code)
    result, files = json.loads(printed), (folder / "store").rglob("*")
    return result | {
        "used_seconds": result["seconds"],
        "peak_gb": peak,
        "store_mb": sum(file.stat().st_size for file in files if file.is_file()) / 1e6,
    }
