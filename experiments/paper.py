"""Reproduce one of the paper's results. Run the same command again to resume it.

OPTIONS, after `--`, go to every job, and become part of the jobs' names.
"""

import hashlib
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np

from chimera.cli.main import main as chimera
from chimera.data.readers.simulated import is_simulated
from chimera.store.jobs import StoredJob, training_jobs
from chimera.store.store import open_store
from experiments.jobs import overridden
from experiments.paper_arms import Arm, arms_of
from experiments.paper_views import COLUMNS, Views
from experiments.tasks import write_subset

_SMALL_PER_CLASS, _SMALL_TEST = 500, 2000
_HEADER = "| Job | View | Repeats | Members | Training | Validation | Test | The paper's test |"


def _chimera(*arguments: object) -> None:
    with redirect_stdout(sys.stderr):
        if code := chimera(list(map(str, arguments)), standalone_mode=False):
            sys.exit(code)


def _data(result: str, scale: str, given: tuple[str, ...], output: Path) -> str:
    if result == "ct":
        if len(given) == 1 and is_simulated(Path(given[0])):
            return given[0]
        if not is_simulated(folder := output / f"ct-{scale}"):
            preset = "paper" if scale == "paper" else "default"
            _chimera("ct", "simulate", *given, "--output", folder, "--preset", preset)
        return str(folder)
    data, subset = given[0] if given else "cifar10", output / "cifar10-small.npz"
    if scale == "small" and not subset.exists():
        write_subset(data, subset, _SMALL_PER_CLASS, _SMALL_TEST)
    return data if scale == "paper" else str(subset)


def _for(arm: Arm, options: tuple[str, ...]) -> list[str]:
    """The user's options, less those of a search where the arm has none."""
    kept = list(options)
    if arm.command.startswith(("baseline", "boost")):
        for name in {"--population", "--iterations", "--batches"}.intersection(kept):
            del kept[kept.index(name) : kept.index(name) + 2]
    return kept


def _finished(name: str, arguments: list[str], views: list[str]) -> StoredJob:
    """Train what is missing, and score it."""
    if not (jobs := training_jobs(open_store(), name)):
        _chimera(*arguments, "--name", name)
    elif not jobs[0].finished:
        _chimera("resume", name)
    job = training_jobs(open_store(), name)[0]
    if missing := [view for view in views if f"table/{view}/test" not in job.metrics]:
        scorer = Views(job)
        for view in missing:
            scorer.log(view)
    return job


def _rows(arm: Arm, jobs: list[StoredJob], view: str, paper: str) -> list[str]:
    """From MLflow: the mean and standard deviation over the repeats, for each of a view's steps."""
    if not jobs:
        return [f"| {arm.name} | {view} | 0 | | | | not run | {paper} |"]
    found = np.array([[job.run.curve(f"table/{view}/{c}") for c in COLUMNS] for job in jobs])
    factor, digits = (100, 2) if jobs[0].record.settings["task"] == "classification" else (1, 4)

    def cell(values: np.ndarray) -> str:
        spread = f" \xb1 {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
        return f"{values.mean():.{digits}f}{spread}"

    return [
        f"| {arm.name} | {view} | {len(jobs)} | {members.mean():g} | "
        f"{' | '.join(cell(factor * values) for values in splits)} | {paper} |"
        for *splits, members in found.T
    ]


@click.command(help=__doc__)
@click.argument("result", type=click.Choice(["cifar10", "strategies", "curve", "ct"]))
@click.argument("options", nargs=-1)
@click.option("--scale", type=click.Choice(["small", "paper"]), default="small", show_default=True)
@click.option(
    "--data", multiple=True, help="A copy of CIFAR-10; or each CT scan, or their data set."
)
@click.option("--only", default="", metavar="REGEX", help="Train only the jobs with such a name.")
@click.option("--repeats", type=click.IntRange(1), help="In place of the scale's own.")
@click.option("--output", type=click.Path(path_type=Path), default="results/paper")
def main(
    result: str,
    options: tuple[str, ...],
    scale: str,
    data: tuple[str, ...],
    only: str,
    repeats: int | None,
    output: Path,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    source, lines = _data(result, scale, data, output.resolve()), [_HEADER, "| --- " * 8 + "|"]
    variant = f"-{hashlib.sha256(repr(options).encode()).hexdigest()[:6]}" * bool(options)
    for arm in arms_of(result, scale):
        views, jobs = {"curve": ""} if result == "curve" else arm.views, []
        for seed in range(repeats or arm.repeats):
            name = f"{scale}{variant}-{arm.name}-{seed + 1}"
            seeds = ["--seed", seed, "--split-seed", seed, "--experiment", f"paper-{scale}"]
            if re.search(only, arm.name) or any(
                j.finished for j in training_jobs(open_store(), name)
            ):
                arguments = [*arm.command.split(), "--data", source, *seeds, *_for(arm, options)]
                jobs.append(_finished(name, overridden(arguments), list(views)))
        lines += [row for view, paper in views.items() for row in _rows(arm, jobs, view, paper)]
        if result == "curve" and jobs:
            picture = "figures/add_and_prune.png"
            jobs[0].run.client.download_artifacts(jobs[0].run.run_id, picture, str(output))
    (output / f"{result}-{scale}.md").write_text(text := "\n".join(lines) + "\n", encoding="utf-8")
    click.echo(text)


if __name__ == "__main__":
    main()
