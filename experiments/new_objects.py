"""How far the printed score is from that on new objects, with and without twins. Prints CSV rows.

Each job trains on TRAIN alone, and draws its own test split. Its result is then scored on TEST.
The jobs share the store and the feature cache of the working folder.
"""

import csv
import itertools
import sys
import time

import click

from chimera.commands.evaluate import evaluate
from chimera.commands.train import run_command
from chimera.config import load_settings
from chimera.data.load import read
from experiments.rows import commit

_METRIC = "balanced_accuracy"


@click.command(help=__doc__)
@click.argument("train")
@click.argument("test")
@click.option("--seconds", default=60, show_default=True, help="Each job's time limit.")
@click.option("--seeds", default=5, show_default=True)
def main(train: str, test: str, seconds: int, seeds: int) -> None:
    source, writer = read(train), csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("twins", "split_seed", "seconds", "commit", "printed", "new"))
    for seed, twins in itertools.product(range(seeds), (True, False)):
        given = {"data": train, "time_limit": seconds, "split_seed": seed, "twins": twins}
        settings = load_settings(given | {"figures": False})
        result = run_command("gaggle", source, settings, time.monotonic())
        new = evaluate(result.model_uri, load_settings({"data": test})).metrics[_METRIC]
        printed = result.metrics[f"test_{_METRIC}"]
        writer.writerow((twins, seed, seconds, commit(), f"{printed:.4f}", f"{new:.4f}"))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
