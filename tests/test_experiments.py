import json
import sys

import numpy as np
import pytest

from experiments import standings
from experiments.generated import GENERATED
from tests.helpers import ROOT, run_process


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


def test_the_benchmark_writes_its_table_and_plot_and_resumes(tmp_path):
    options = (
        "--task strip --method fixed --method fixed-ensemble --seed 0 --seconds 1 --resume --output"
    )
    command = (sys.executable, "-m", "experiments.benchmark", *options.split(), tmp_path)
    assert run_process(*command, cwd=ROOT) == run_process(*command, cwd=ROOT)
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 2
    assert "| strip | 1 | fixed-ensemble | 0 |" in (tmp_path / "table.md").read_text()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_random_rival_draws_without_feedback(client, bands_file, tmp_path):
    options = ("random", "gaggle", "--data", bands_file, "--time-limit", "30s")
    run_process(
        sys.executable, "-m", "experiments.variants", *options, cwd=tmp_path, PYTHONPATH=str(ROOT)
    )
    for version in client.search_model_versions("name = 'bands-candidates'"):
        assert bool(version.tags["parent"]) == ("design" not in version.tags["key"])
