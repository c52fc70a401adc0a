"""Kill real jobs with SIGKILL, and check that each resumes to the undisturbed result."""

import itertools
import json
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from mlflow import MlflowClient
from sklearn.datasets import load_digits

from chimera.store.candidates import read_candidates
from chimera.store.registry import member_versions, versions
from experiments.forked import forked

_COUNTS = "--data digits.npz --population 2 --iterations 1 --max-epochs 2 --disk-budget 100kB"
JOBS = {
    "paper": f"gaggle {_COUNTS} --recipe paper --batches 2 --max-params 20000".split(),
    "fast": f"gaggle {_COUNTS} --time-limit none --members 2".split(),
}
_KILLS_PER_JOB = 3


def fingerprint(client: MlflowClient, name: str) -> dict[str, Any]:
    """All of a finished job that a kill must not change."""
    found = read_candidates(client, name)
    keys = {candidate.version: candidate.key for candidate in found}
    champion = client.get_model_version_by_alias(name, "champion")
    experiments = [client.get_run(found[0].job_run).info.experiment_id]
    runs = client.search_runs(experiments)
    return {
        "candidates": sorted(
            (c.key, repr(c.trial.task), c.trial.val_loss, c.role, c.weight_bytes) for c in found
        ),
        "results": len(versions(client, name)),
        "members": [keys[version] for version in member_versions(champion)],
        "champion": [champion.tags[key] for key in ("votes", "val_loss", "test_loss")],
        "runs": Counter(
            (r.data.tags["kind"], r.info.status) for r in runs if r.info.status != "KILLED"
        ),
        "models": Counter(str(model.status) for model in client.search_logged_models(experiments)),
    }


def _run(folder: Path, job: list[str], due: Callable[[], bool]) -> bool:
    """Resume the job, or start it if it has no run yet. Returns whether it was killed."""
    for arguments in (["resume", "digits"], job)[not (folder / "mlflow.db").exists() :]:
        with forked(arguments, folder) as command:
            while (code := command.wait(0.005)) is None:
                if due():
                    command.process.kill()
                    return command.wait() == -signal.SIGKILL
            if not code:
                return False
            if "There is no job named" not in (said := command.said):
                break
    raise click.ClickException(f"{arguments} failed:\n{said}")


def _moment(kind: str, folder: Path, seconds: float, rng: random.Random) -> Callable[[], bool]:
    """A test for whether the moment has come. `seconds` is the undisturbed job's time."""

    def count(pattern: str) -> int:
        return len(list(folder.glob(pattern)))

    pattern, more, delay = {
        "creation": ("mlflow.db.draft/*.db", 1, rng.uniform(0, 0.5)),
        "upload": ("mlruns/*/models/m-*", rng.randint(1, 4), 0),
        "training": ("mlruns/*/models/m-*", rng.randint(1, 12), rng.uniform(0, 0.6)),
        "closing": ("mlruns/*/*/artifacts/figures", 1, 0),
        "any": ("*", 0, rng.uniform(0, seconds)),
    }[kind]
    wanted, seen = count(pattern) + more, list[float]()

    def due() -> bool:
        if not seen and count(pattern) >= wanted:
            seen.append(time.monotonic())
        return bool(seen) and time.monotonic() >= seen[0] + delay

    return due


def _kinds(rng: random.Random) -> Iterator[list[str]]:
    """The moments for each job. The first job has the two that the store is weakest at."""
    yield ["creation", "upload", "training"]
    while True:
        first = rng.choice(["creation", "upload", "any"])
        yield [
            first,
            *rng.choices(
                ["upload", "training", "training", "any", "closing"], k=_KILLS_PER_JOB - 1
            ),
        ]


@click.command(help=__doc__)
@click.option("--kills", default=30, show_default=True)
@click.option(
    "--recipe", "recipes", multiple=True, type=click.Choice(list(JOBS)), default=list(JOBS)
)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, recipes: tuple[str, ...], seed: int) -> None:
    rng, made, digits = random.Random(seed), Counter[str](), load_digits()

    def outcome(job: list[str], kinds: list[str], seconds: float) -> tuple[dict[str, Any], float]:
        with tempfile.TemporaryDirectory() as scratch:
            folder, start = Path(scratch), time.monotonic()
            np.savez(folder / "digits.npz", x=digits.images[:300], y=digits.target[:300])
            for kind in kinds:
                made[kind] += _run(folder, job, _moment(kind, folder, seconds, rng))
            _run(folder, job, lambda: False)
            seconds = time.monotonic() - start
            return fingerprint(MlflowClient(f"sqlite:///{folder}/mlflow.db"), "digits"), seconds

    undisturbed = {recipe: outcome(JOBS[recipe], [], 0) for recipe in recipes}
    for recipe, kinds in zip(itertools.cycle(recipes), _kinds(rng)):
        expected, seconds = undisturbed[recipe]
        found, _ = outcome(JOBS[recipe], kinds[: kills - made.total()], seconds)
        if differing := [key for key in expected if found[key] != expected[key]]:
            details = "".join(f"\n{key}: {found[key]}\n  not {expected[key]}" for key in differing)
            raise click.ClickException(f"The {recipe} job differs after {kinds}:{details}")
        click.echo(f"{recipe}: the same after {', '.join(kinds)}", err=True)
        if made.total() >= kills:
            break
    click.echo(json.dumps(made))


if __name__ == "__main__":
    main()
