"""Measure what a second worker gains, and what the driver pays for each candidate."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import psutil
from mlflow import MlflowClient

from chimera.store.registry import versions
from experiments.generated import generate, position


@contextmanager
def _search(folder: str, name: str, options: str) -> Iterator[psutil.Popen]:
    """A search of the paper recipe, in which every process has one thread."""
    environment = {"OMP_NUM_THREADS": "1", "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
    arguments = f"-m chimera search --recipe paper --data data.npz --name {name} {options}"
    with psutil.Popen(
        [sys.executable, *arguments.split()],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        yield process
        said = process.stderr.read()
    if process.returncode:
        raise click.ClickException(said)


def _timings(folder: str, name: str) -> np.ndarray:
    """For each candidate, when its training began, when its logging began, and when that ended."""
    client, rows = MlflowClient(f"sqlite:///{folder}/mlflow.db"), []
    for version in versions(client, f"{name}-candidates"):
        began = client.get_run(str(version.run_id)).info.start_time / 1000
        rows.append(
            (began, began + float(version.tags["seconds"]), version.creation_timestamp / 1000)
        )
    return np.array(rows)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--population", default=12, show_default=True)
@click.option("--max-epochs", default=6, show_default=True)
def workers(population: int, max_epochs: int) -> None:
    """The same search with one worker and with two."""
    options = f"--population {population} --iterations 1 --max-epochs {max_epochs} --max-mflops 8"
    with tempfile.TemporaryDirectory() as folder:
        generate(position, Path(folder, "data.npz"))
        seconds = []
        for count in (1, 2):
            start = time.monotonic()
            with _search(folder, f"w{count}", f"{options} --workers {count}"):
                pass
            whole, times = time.monotonic() - start, _timings(folder, f"w{count}")
            seconds.append((np.ptp(times), whole))
            click.echo(f"{count}: {len(times)} candidates, {np.ptp(times):.0f} s of {whole:.0f} s")
    searching, whole = np.divide(seconds[0], seconds[1])
    click.echo(f"Two workers search {searching:.2f} times as fast; the command, {whole:.2f} times.")


@main.command()
@click.option("--candidates", default=2000, show_default=True)
def driver(candidates: int) -> None:
    """The driver's memory and logging time, at a tenth of the candidates and at all."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), x=rng.random((90, 8, 8)), y=np.arange(90) % 3)
        brief = "learning_rate = 1e-3\nmax_params = 20000\nexhaustion_limit = 'none'"
        Path(folder, "brief.toml").write_text(brief)
        options = (
            f"--population 10 --iterations {candidates // 20} --max-epochs 1 --config brief.toml"
        )
        with _search(folder, "many", options) as process:
            memory = [process.memory_info().rss for line in process.stderr if " batch1/" in line]
        times = _timings(folder, "many")
    for count in (candidates // 10, candidates):
        last = times[max(count - 101, 0) : count]
        training, logging = np.diff(last)[1:].T
        whole = (np.diff(last[:, 2]) - training).mean()  # also mutating, roles and reading parents
        click.echo(
            f"{count}: {memory[count - 1] / 2**20:.0f} MB. For each candidate, "
            f"{np.median(logging):.3f} s to log, {whole:.3f} s for all of the driver's work, "
            f"and {np.median(training):.3f} s to train"
        )


if __name__ == "__main__":
    main()
