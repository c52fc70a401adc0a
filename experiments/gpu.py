"""Check and measure a GPU in under eight minutes, and write one small JSON file.

It runs the CUDA tests, a brief job of each kind, a profile of the trainer, and a search of CIFAR-10
from scratch. A step that fails or overruns keeps what it had found, and the others still run.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from experiments.benchmark import gpu_samples
from experiments.jobs import variables_of

_ROOT = Path(__file__).parent.parent
_SECONDS = {"tests": 50, "jobs": 90, "profile": 25, "benchmark": 310}
_FOUND = "found.jsonl"


def run_step(name: str, options: dict[str, Any], seconds: float) -> dict[str, Any]:
    """In a process, a store and a cache of its own."""
    command = [sys.executable, "-m", "experiments.gpu_steps", name, json.dumps(options), _FOUND]
    start, status = time.monotonic(), "out of time"
    with tempfile.TemporaryDirectory() as place, gpu_samples() as busy:
        (store := Path(place, "store")).mkdir()
        variables = os.environ | variables_of(Path(place)) | {"PYTHONPATH": str(_ROOT)}
        step = subprocess.Popen(command, cwd=store, env=variables, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                status = "failed" if step.wait(seconds) else "passed"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(step.pid, signal.SIGKILL)
            step.wait()
        (file := store / _FOUND).touch()
        found = dict(map(json.loads, file.read_text(encoding="utf-8").splitlines()))
    about = {"status": status, "seconds": round(time.monotonic() - start)}
    return about | {"busy_percent": round(statistics.mean(busy)) if busy else None} | found


@click.command(help=__doc__)
@click.option("--cifar10", default="cifar10", help="A local copy, instead of the download.")
@click.option("--device", default="cuda", show_default=True)
@click.option("--step", "steps", multiple=True, type=click.Choice(list(_SECONDS)))
@click.option("--seconds", type=float, help="For each step, in place of its part of eight minutes.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default="gpu.json")
def main(
    cifar10: str, device: str, steps: tuple[str, ...], seconds: float | None, output: Path
) -> None:
    """Time that a step leaves goes to the next."""
    data = str(Path(cifar10).resolve()) if Path(cifar10).exists() else cifar10
    results, end = dict[str, Any](), time.monotonic()
    output.parent.mkdir(parents=True, exist_ok=True)
    for name in steps or _SECONDS:
        click.echo(f"{name}: running")
        end += (own := seconds or _SECONDS[name])
        options = {"device": device, "data": data, "seconds": own}
        results[name] = run_step(name, options, end - time.monotonic())
        output.write_text(json.dumps(results, indent=1), encoding="utf-8")
        click.echo(f"{name}: {results[name]['status']}. Its figures are in {output}.")
    sys.exit(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    main()
