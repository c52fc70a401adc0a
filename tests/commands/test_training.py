"""The training commands, with a real store."""

import json
import threading

import mlflow
import numpy as np
import pytest

from chimera.job import evaluator
from chimera.job.journal import Journal
from chimera.store.models import read_weights
from chimera.training.loader import Loader
from chimera.workers.worker import Worker
from tests.helpers import (
    FAST,
    PAPER,
    PAPER_SEARCH,
    RANGE_TESTED,
    bands,
    brightness,
    invoke,
    run_json,
)


def versions(client, name):
    found = client.search_model_versions(f"name = '{name}-candidates'")
    return sorted(found, key=lambda version: int(version.version))


def runs(client, name, kind):
    experiment = client.get_experiment_by_name(name).experiment_id
    return client.search_runs([experiment], f"tags.kind = '{kind}'")


def test_every_candidate_is_a_loadable_model_with_its_record(client, bands_file):
    result = run_json("gaggle", "--data", bands_file, *RANGE_TESTED)
    assert (result["model_uri"], result["candidates"]) == ("models:/bands/1", 12)
    found = versions(client, "bands")
    assert {v.tags["role"] for v in found} == {"population", "rejected"}
    assert [v.tags["batch"] for v in found] == ["1"] * 6 + ["2"] * 6
    assert sum(v.tags["role"] == "population" for v in found) == 4
    images = np.load(bands_file)["x"][:3]
    for version in found:
        tags = version.tags
        assert json.loads(tags["genome"])["inputs"] == [1, 8, 8]
        assert 0 < float(tags["lr_min"]) <= float(tags["lr_max"]) and float(tags["val_loss"]) > 0
        assert bool(tags["parent"]) == bool(tags["mutations"]) == ("iter" in tags["key"])
        model = mlflow.pyfunc.load_model(f"models:/bands-candidates/{version.version}")
        assert set(model.predict(images)["prediction"]) <= {"top", "middle", "low"}
    [job], children = runs(client, "bands", "job"), runs(client, "bands", "candidate")
    assert [child.data.tags["mlflow.parentRunId"] for child in children] == [result["run_id"]] * 12
    assert {run.info.status for run in (job, *children)} == {"FINISHED"}
    assert job.data.params["population"] == "2" and job.data.params["patience"] == "8"
    assert job.data.metrics["test_accuracy"] == result["metrics"]["test_accuracy"]
    adds = [v for v in found if "add" in v.tags["mutations"].split(",")]
    assert job.data.metrics["mutation_add_tried"] == len(adds)
    kept = sum(v.tags["role"] == "population" for v in adds)
    assert kept <= job.data.metrics["mutation_add_accepted"] <= len(adds)


@pytest.mark.parametrize("options", [PAPER, [*FAST, "--batches", 2]])
def test_the_second_batch_trains_on_the_new_sample(client, bands_file, monkeypatch, options):
    served, batches = [], Loader.batches

    def spy(self, sample, *args):
        served.append(frozenset(sample.rows.tolist()))
        return batches(self, sample, *args)

    monkeypatch.setattr(Loader, "batches", spy)
    run_json("gaggle", "--data", bands_file, *options)
    first, second = dict.fromkeys(served)
    assert len(first) == 136 and 68 <= len(second) < 136
    assert served == sorted(served, key=len, reverse=True)
    sizes = {(v.tags["batch"], int(v.tags["train_rows"])) for v in versions(client, "bands")}
    assert sizes == {("1", 136), ("2", len(second))}


@pytest.mark.parametrize("options", [PAPER, FAST])
def test_shuffling_the_test_labels_changes_no_decision(client, options):
    (images, labels), (test_images, test_labels) = bands(150), bands(90, seed=1)
    records, scores = [], []
    for name, truth in (
        ("true", test_labels),
        ("shuffled", np.random.default_rng(0).permutation(test_labels)),
    ):
        np.savez(f"{name}.npz", x_train=images, y_train=labels, x_test=test_images, y_test=truth)
        scores.append(run_json("gaggle", "--data", f"{name}.npz", *options)["metrics"]["test_loss"])
        run_json("prune", name, "--method", "greedy")
        record = [
            [v.tags[k] for k in ("key", "genome", "role", "val_loss")]
            for v in versions(client, name)
        ]
        for number in ("1", "2"):
            tags = client.get_model_version(name, number).tags
            record += [tags["members"].replace(name, ""), tags["votes"]]
        champion = mlflow.pyfunc.load_model(f"models:/{name}@champion")
        record += [
            run_json("best", name)["validation"]["versions"],
            champion.predict(images).to_json(),
        ]
        records.append(record)
    assert records[0] == records[1] and scores[0] != scores[1]


@pytest.mark.parametrize(
    ("strategy", "vote"),
    [("none", "mean"), ("failed", "confusion"), ("resample", "accuracy"), ("loss", "confusion")],
)
def test_the_boosted_model_predicts_what_the_job_reported(client, strategy, vote):
    (images, labels), (test_images, test_labels) = bands(300), bands(90, seed=1)
    np.savez("b.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels)
    options = f"--strategy {strategy} --vote {vote} "
    options += "--recipe paper --members 3 --min-members 2 --max-epochs 4"
    result = run_json("boost", "--data", "b.npz", *options.split())
    assert result["candidates"] == 3 and result["members"] >= 2
    table = mlflow.pyfunc.load_model(result["model_uri"]).predict(test_images)
    loss = -np.log(table.iloc[:, 2:].to_numpy()[np.arange(90), test_labels]).mean()
    assert loss == pytest.approx(result["metrics"]["test_loss"], abs=3e-3)  # a job may use bfloat16
    assert np.mean(table["prediction"] == test_labels.astype(str)) > 0.5


@pytest.mark.parametrize(
    "command",
    [
        ["baseline", "--time-limit", "none", "--max-epochs", 10],
        ["boost", "--recipe", "paper", "--members", 2, "--max-epochs", 20, "--strategy", "loss"],
        ["search", *FAST],
        ["gaggle", *PAPER, "--max-epochs", 30, "--iterations", 0],
        ["gaggle", *FAST],
    ],
)
def test_regression(client, command):
    (images, levels), (test_images, test_levels) = brightness(400), brightness(50, seed=1)
    np.savez("r.npz", x_train=images, y_train=levels, x_test=test_images, y_test=test_levels)
    result = run_json(*command, "--data", "r.npz")
    predicted = mlflow.pyfunc.load_model("models:/r@champion").predict(test_images)["prediction"]
    assert np.abs(predicted - test_levels).mean() == pytest.approx(
        result["metrics"]["test_mae"], abs=0.5
    )
    assert result["metrics"]["test_mae"] < 15  # guessing gives 37
    assert result["members"] == 1 or command[0] in ("boost", "gaggle")
    assert run_json("prune", "r")["metrics"]["val_mae"] < 15
    analysis = run_json("best", "r")
    assert analysis["oracle"]["metrics"]["test_mae"] <= analysis["metrics"]["test_mae"]


def test_if_all_candidates_diverge_the_command_says_so(client, bands_file, tmp_path):
    (tmp_path / "wild.toml").write_text("learning_rate = 1e30")
    result = invoke(
        "boost", "--data", bands_file, "--recipe", "paper", "--members", 2, "--config", "wild.toml"
    )
    assert result.exit_code == 1 and "All 2 candidates failed (diverged" in result.stderr
    assert not client.search_registered_models()
    for run in runs(client, "bands", "job") + runs(client, "bands", "candidate"):
        assert run.info.status == "FAILED" and "diverged" in run.data.tags["failure"]


def test_a_diverged_candidate_never_wins(client, bands_file, monkeypatch):
    from chimera.models.network import runner

    build, built = runner.build, []

    def poison_every_other(*args):
        built.append(network := build(*args))
        if len(built) % 2:
            network.head[-1].weight.data.fill_(np.nan)
        return network

    monkeypatch.setattr(runner, "build", poison_every_other)
    result = run_json("gaggle", "--data", bands_file, *PAPER)
    failed = [run for run in runs(client, "bands", "candidate") if run.info.status == "FAILED"]
    assert len(failed) == result["candidates"] == 6
    assert not {run.info.run_id for run in failed} & {v.run_id for v in versions(client, "bands")}
    table = mlflow.pyfunc.load_model(result["model_uri"]).predict(bands()[0])
    assert table.notna().all(axis=None)


def test_only_a_better_result_on_the_same_data_takes_the_alias(client, bands_file):
    def champion_after(*options):
        run_json("baseline", "--data", bands_file, "--recipe", "paper", "--max-epochs", *options)
        return int(client.get_model_version_by_alias("bands", "champion").version)

    assert champion_after(1) == 1
    assert champion_after(15, "--no-promote") == 1
    assert champion_after(1, "--split-seed", 1) == 1
    assert champion_after(15) == 4
    assert champion_after(15) == 4
    assert champion_after(1) == 4
    assert champion_after(1, "--promote") == 7


@pytest.mark.parametrize(
    "command",
    [
        ["baseline", "--model", "vgg11"],
        ["boost", "--recipe", "paper"],
        ["gaggle"],
        ["gaggle", "--recipe", "paper"],
    ],
)
def test_a_limit_shorter_than_one_candidate_still_registers_a_result(client, bands_file, command):
    result = invoke(*command, "--data", bands_file, "--time-limit", "0.01s")
    assert result.exit_code == 0 and "Give --time-limit" in result.stdout + result.stderr
    assert len(mlflow.pyfunc.load_model("models:/bands@champion").predict(bands(2)[0])) == 2


def test_size_and_cost_limits_hold(client, bands_file):
    result = run_json(
        "gaggle", "--data", bands_file, *FAST, "--max-params", 4000, "--max-mflops", 0.2
    )
    assert max(float(v.tags["params"]) for v in versions(client, "bands")) <= 4000
    assert result["metrics"]["mflops"] <= 0.2


@pytest.mark.parametrize("options", [PAPER, FAST])
def test_six_images_and_no_test_split(client, options):
    np.savez("six.npz", x=bands(6)[0], y=np.arange(6) % 2)
    metrics = run_json("gaggle", "--data", "six.npz", "--test-share", 0, *options)["metrics"]
    assert "val_accuracy" in metrics and "test_accuracy" not in metrics
    assert "oracle" not in run_json("best", "six")


def test_with_many_test_rows_trials_score_a_subset_and_the_result_scores_all(client):
    (images, labels), (test_images, test_labels) = bands(150), bands(1500, seed=1)
    np.savez("b.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels)
    assert run_json("search", "--data", "b.npz", *FAST)["metrics"]["test_rows"] == 1500
    tags = {version.tags["key"]: version.tags for version in versions(client, "b")}
    finalist = tags["batch1/final1"]
    assert (finalist["test_rows"], tags[finalist["parent"]]["test_rows"]) == ("1500", "200")
    assert (finalist["role"], tags[finalist["parent"]]["role"]) == ("population", "archive")


def test_a_candidate_is_logged_while_the_next_trains_from_cached_weights(
    client, bands_file, monkeypatch
):
    second_began, run, write, read = threading.Event(), Worker.run, Journal.write, []

    def running(worker, task, *rest):
        if task.key == "batch1/start2":
            second_began.set()
        return run(worker, task, *rest)

    def writing(journal, *given):
        assert second_began.wait(60)
        return write(journal, *given)

    monkeypatch.setattr(Worker, "run", running)
    monkeypatch.setattr(Journal, "write", writing)
    monkeypatch.setattr(evaluator, "read_weights", lambda *at: read.append(at) or read_weights(*at))
    cached = run_json("search", "--data", bands_file, *PAPER_SEARCH)
    assert not read
    monkeypatch.setattr(evaluator, "_CACHED_WEIGHTS", 1)
    stored = run_json("search", "--data", bands_file, *PAPER_SEARCH)
    assert len(read) == 4 and stored["metrics"]["val_loss"] == cached["metrics"]["val_loss"]


def test_a_job_that_reaches_its_counts_says_why_it_ends_early(client, bands_file):
    result = invoke(
        "baseline", "--data", bands_file, "--time-limit", "1h", "--max-epochs", 1, "--no-figures"
    )
    assert "nothing left to gain" in result.stderr
