import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

from chimera.cli.main import main
from chimera.cli.options import given
from chimera.config import load_settings
from chimera.tracking.jobs import training_jobs
from experiments import paper, standings
from experiments.generated import GENERATED
from experiments.paper_arms import arms_of
from tests.helpers import ROOT, bands, crash_after, run_process


@pytest.mark.parametrize("name", GENERATED)
def test_generated_tasks_repeat_with_their_seed(name):
    first, again, other = (GENERATED[name](np.random.default_rng(seed))[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_ratios_are_cushioned_and_floored(tmp_path):
    accuracies = {
        ("a", "fixed"): 0.91,
        ("a", "gaggle"): 0.99,
        ("b", "fixed"): 1,
        ("b", "gaggle"): 0.99,
    }
    lines = [
        {
            "contest": {"task": task, "method": method, "seconds": 9, "seed": 0},
            "result": {"metrics": {"test_accuracy": accuracy}},
        }
        for (task, method), accuracy in accuracies.items()
    ]
    (tmp_path / "record").write_text("\n".join(map(json.dumps, lines)))
    table = standings.table(standings.read_results(tmp_path / "record"), ["a", "b"])
    assert "| 9 | gaggle | 2 | 1.00 | 2.00 |" in table  # 0.2 counts as 0.5, and 0.02 / 0.01 is 2


@pytest.mark.slow
def test_the_benchmark_writes_its_table_and_plot_and_resumes(tmp_path):
    options = (
        "--task strip --method fixed --method fixed-ensemble --seed 0 --seconds 1 --resume --output"
    )
    command = (sys.executable, "-m", "experiments.benchmark", *options.split(), tmp_path)
    assert run_process(*command, cwd=ROOT) == run_process(*command, cwd=ROOT)
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 2
    assert "| strip | 1 | fixed-ensemble | 0 |" in (tmp_path / "table.md").read_text()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("result", ["cifar10", "strategies", "curve", "ct"])
def test_the_papers_jobs_have_valid_options(result, scale):
    for arm in arms_of(result, scale):
        name, *arguments = arm.command.split()
        values = main.commands[name].make_context(name, arguments).params
        load_settings(given(values | {"as_json": None}))


@pytest.mark.slow
def test_the_papers_table_comes_from_mlflow_and_resumes(client):
    (images, labels), (test_images, test_labels) = bands(), bands(60, seed=1)
    np.savez("b.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels)

    def table(result):
        options = "--data b.npz --only boosted|chimera-shallow -- --max-epochs 1 --population 2"
        done = CliRunner().invoke(paper.main, [result, *options.split()], catch_exceptions=False)
        return [line.split(" | ") for line in done.stdout.splitlines()[2:] if line]

    with crash_after(MlflowClient, "log_outputs", 3):
        table("cifar10")
    rows, jobs = table("cifar10"), training_jobs(client)
    assert len(jobs) == 2 and sum("not run" in "".join(row) for row in rows) == 7
    [boosted] = [row for row in rows if row[0] == "| boosted"]
    assert boosted[6] == f"{100 * jobs[1].metrics['test_accuracy']:.2f}"
    assert [row[3] for row in table("curve")] == list("1234321") and len(training_jobs(client)) == 2


@pytest.mark.slow
def test_the_random_rival_draws_without_feedback(client, bands_file, tmp_path):
    options = ("random", "gaggle", "--data", bands_file, "--time-limit", "30s")
    run_process(
        sys.executable, "-m", "experiments.variants", *options, cwd=tmp_path, PYTHONPATH=str(ROOT)
    )
    for version in client.search_model_versions("name = 'bands-candidates'"):
        assert bool(version.tags["parent"]) == ("design" not in version.tags["key"])
