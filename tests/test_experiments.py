import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

from chimera.cli.main import main
from chimera.cli.options import given
from chimera.config import load_settings
from chimera.core.tuning import Tuning
from chimera.job.parameters import refuse_idle
from chimera.store.jobs import training_jobs
from experiments import benchmark, gpu, paper, standings, tables
from experiments.contest import ABLATIONS
from experiments.generated import GENERATED
from experiments.held_out import HELD_OUT
from experiments.jobs import overridden
from experiments.paper_arms import arms_of
from experiments.rows import add_row, read_contests
from tests.helpers import bands, crash_after


@pytest.mark.parametrize("draw", (GENERATED | HELD_OUT).values())
def test_generated_tasks_repeat_with_their_seed(draw):
    first, again, other = (draw(np.random.default_rng(seed))[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_ratios_are_cushioned_and_floored(tmp_path):
    errors = {("a", "fixed"): 0.09, ("a", "gaggle"): 0.01, ("b", "fixed"): 0, ("b", "gaggle"): 0.01}
    for (task, method), error in errors.items():
        row = {"task": task, "method": method, "seconds": 9, "machine": "M", "error": error}
        add_row(tmp_path / "rows.csv", row)
    table = standings.summary(read_contests(tmp_path / "rows.csv"))
    assert "| `gaggle` | 2 | 2 | 1.00 | 2.00 |" in table  # 0.2 counts as 0.5, and 0.02 / 0.01 is 2


def test_the_benchmarks_page_has_the_tables_of_the_committed_rows():
    page = tables.PAGE.read_text(encoding="utf-8")
    assert tables.rebuilt(page) == page and tables.rebuilt(page.replace("| 180 |", "| 1 |")) == page


def test_the_benchmark_writes_its_table_and_plot_and_resumes(tmp_path):
    options = "--task tally --method fixed-ensemble --seed 0 --seconds 1 --resume --output"
    first, again = (
        CliRunner().invoke(benchmark.main, [*options.split(), tmp_path], catch_exceptions=False)
        for _ in range(2)
    )
    assert first.stdout == again.stdout and len(read_contests(tmp_path / "contests.csv")) == 1
    assert "| `tally` | 1 | `fixed-ensemble` | 1 |" in (tmp_path / "table.md").read_text()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_gpu_check_records_each_step_that_fails_or_overruns(tmp_path):
    def run(*options):
        done = CliRunner().invoke(gpu.main, [*options, "--output", tmp_path / "gpu.json"])
        assert done.exit_code == 1
        return json.loads((tmp_path / "gpu.json").read_text())

    late = run("--step", "tests", "--step", "jobs", "--seconds", "0.05")
    assert [step["status"] for step in late.values()] == ["out of time"] * 2
    [step] = run("--step", "profile", "--device", "cuda:99", "--seconds", "300").values()
    assert step["status"] == "failed" and "no device 'cuda:99'" in step["error"]


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("result", ["cifar10", "strategies", "curve", "ct"])
def test_the_papers_jobs_have_valid_options(result, scale):
    for arm in arms_of(result, scale):
        name, *arguments = overridden(arm.command.split())
        values = main.commands[name].make_context(name, arguments).params
        typed = given(values | {"as_json": None})
        refuse_idle(typed, load_settings(typed).stored(), name)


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


@pytest.mark.parametrize("switch", ABLATIONS.values())
def test_each_ablation_is_a_switch_that_a_job_stores(tmp_path, switch):
    (tmp_path / "ablation.toml").write_text(f"tuning.{switch} = false")
    stored = load_settings({}, tmp_path / "ablation.toml").stored()
    assert load_settings(stored).tuning == replace(Tuning(), **{switch: False}) != Tuning()
