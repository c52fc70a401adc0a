"""A short job on 500 of the digits, beside processes that keep the cores busy."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from sklearn.datasets import load_digits


@click.command(help=__doc__)
@click.option("--loops", default=4, show_default=True)
@click.option("--seconds", default=45.0, show_default=True)
def main(loops: int, seconds: float) -> None:
    digits = load_digits()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "digits.npz"), x=digits.images[:500], y=digits.target[:500])
        job = f"-m chimera gaggle --data digits.npz --time-limit {seconds} --json".split()
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
        busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(loops)]
        try:
            start = time.monotonic()
            printed = subprocess.check_output([sys.executable, *job], cwd=folder, env=environment)
            wall = time.monotonic() - start
        finally:
            for process in busy:
                process.kill()
                process.wait()
    result = json.loads(printed)
    figures = {"accuracy": result["metrics"]["test_accuracy"], "candidates": result["candidates"]}
    click.echo(json.dumps(figures | {"wall_seconds": round(wall, 1)}))


if __name__ == "__main__":
    main()
