"""Lopsided, noisy and large images, through the training commands."""

import io
import json

import mlflow
import numpy as np
import pandas as pd
import pytest

from chimera.store.folders import load_model
from chimera.store.ground_truth import read_truth
from tests.helpers import FAST, bands, candidate_tags, invoke, run_json, write, write_folders

BRIEF = ("--time-limit", "none", "--max-epochs", 6)


def test_weighting_finds_the_rare_class(client):
    rng = np.random.default_rng(0)
    labels = rng.random(3000) < 0.06
    np.savez("rare.npz", x=rng.normal(labels[:, None, None] * 0.2, 1, (3000, 8, 8)), y=labels)
    options = ("baseline", "--data", "rare.npz", "--recipe", "paper", "--max-epochs", 2)
    weighted, plain = (run_json(*options, *more) for more in ((), ("--metric", "accuracy")))
    assert weighted["comparison"]["metric"] == "balanced_accuracy"
    recalls = [r["comparison"]["entries"]["result"]["recall"]["True"] for r in (weighted, plain)]
    assert recalls[0] > 0.5 > 0.3 > recalls[1]
    metrics = weighted["metrics"]
    assert 0.5 < metrics["test_balanced_accuracy_low"] < metrics["test_balanced_accuracy"]
    assert not weighted["comparison"]["notes"]
    assert any("no better than the majority" in note for note in plain["comparison"]["notes"])


def test_the_summary_says_when_nothing_was_learnt(client):
    write_folders("noise", bands(120)[0], np.random.default_rng(5).integers(2, size=120))
    printed = invoke("boost", "--data", "noise", *BRIEF, "--members", 2, "--min-members", 2).stdout
    for words in ("Best member", "95% interval", "no better than the majority guess", "no groups"):
        assert words in printed


def test_repeats_test_on_other_rows_and_the_first_is_the_result(client):
    np.savez("r.npz", x=bands(60)[0], y=np.arange(60.0))
    result = run_json("baseline", "--data", "r.npz", *BRIEF, "--repeats", 3)
    repeats = result["repeats"]
    assert (result["model_uri"], result["run_id"]) == ("models:/r/1", repeats["run_ids"][0])
    assert len({v for run in repeats["run_ids"] for v in read_truth(client, run).test[:, 0]}) == 36
    runs = [client.get_run(run).data for run in repeats["run_ids"]]
    assert [run.params["seed"] for run in runs] == ["0", "1", "2"]
    errors = [run.metrics["test_mae"] for run in runs]
    assert runs[0].metrics["test_mae_mean"] == pytest.approx(np.mean(errors))
    assert repeats["std"]["test_mae"] == pytest.approx(np.std(errors, ddof=1))
    assert run_json("prune", "r")["metrics"]["test_mae"] == errors[0]


def test_fine_texture_is_found_by_tiles_and_gives_one_prediction_an_image(client):
    """The classes differ in which way single pixels alternate, and shrinking averages that away."""
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    stripes = (np.indices((192, 192)) % 2)[labels]
    images = (rng.normal(120, 20, stripes.shape) + 12 * stripes).astype(np.uint8)
    np.savez("fine.npz", x=images, y=labels)
    write("narrow.toml", "tuning = { growth = false }")
    brief = ("--iterations", 0, "--max-epochs", 20, "--config", "narrow.toml")
    result = run_json("search", "--data", "fine.npz", "--from", "scratch", *FAST, *brief)
    genomes = [json.loads(tags["genome"]) for tags in candidate_tags(client, "fine").values()]
    assert {bool(genome["tiles"]) for genome in genomes} == {True, False}
    model = mlflow.pyfunc.load_model(result["model_uri"])
    assert load_model(result["model_uri"]).bundle.genomes[0].tiles
    assert (model.predict(images[:10])["prediction"] == labels[:10].astype(str)).all()


def test_predict_and_evaluate_read_tables_and_name_every_bad_file(client):
    images, labels = bands(90)
    files = write_folders("in", images, np.array([0, 5, 10])[labels])
    run_json("baseline", "--data", "in", *BRIEF)
    write(
        "in/new.csv",
        "\n".join(["Filename;label", *(f"{f};" for f in [*files[:3], "gone.png", "lost.png"])]),
    )
    refusal = invoke("predict", "in", "in/new.csv")
    assert refusal.exit_code == 2 and "gone.png" in refusal.stderr and "lost.png" in refusal.stderr
    table = pd.read_csv(io.StringIO(invoke("predict", "in", "in/new.csv", "--skip-bad").stdout))
    assert table["input"].tolist() == [f"in/{file}" for file in files[:3]]
    assert set(table["prediction"]) <= {0, 5, 10}

    fives = [file for file in files if file.startswith("5/")]
    write("in/fives.csv", "\n".join(["path,label", *(f"{file},5" for file in fives)]))
    recall = run_json("evaluate", "in", "--data", "in")["recall"]["5"]
    assert run_json("evaluate", "in", "--data", "in/fives.csv")["metrics"]["accuracy"] == recall
    write("in/other.csv", f"path,label\n{files[0]},7")
    assert (
        "does not know the classes '7'" in invoke("evaluate", "in", "--data", "in/other.csv").stderr
    )
