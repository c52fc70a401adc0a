"""Probabilities, names, champions and options mean what users take them to."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from chimera.cli.main import main
from chimera.runtime.task import Task
from tests.data.test_twins import scenes, shots
from tests.helpers import PAPER_ONE, bands, brightness, invoke, run_json, write, write_folders

BRIEF = ["--time-limit", "none", "--no-figures", "--max-epochs"]


def test_probabilities_hold_for_the_training_shares_and_predictions_serve_the_metric(client):
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.05).astype(int)
    images = (rng.normal(100, 30, (3000, 8, 8)) + 4 * labels[:, None, None]).astype(np.uint8)
    x, y = images[2000:], labels[2000:]
    np.savez("rare.npz", x_train=images[:2000], y_train=labels[:2000], x_test=x, y_test=y)
    result = run_json("baseline", "--data", "rare.npz", *BRIEF, 3)
    table, metrics = mlflow.pyfunc.load_model(result["model_uri"]).predict(x), result["metrics"]
    said = table.prediction.astype(int)
    assert table.probability_1.mean() == pytest.approx(0.05, abs=0.015) and said.mean() > 0.15
    assert balanced_accuracy_score(y, said) == pytest.approx(
        metrics["test_balanced_accuracy"], abs=0.02
    )
    assert roc_auc_score(y, table.probability_1) == pytest.approx(metrics["test_auc"], abs=0.01)
    assert metrics["test_calibration_error"] < 0.05

    ask = ("threshold", "rare", "--class", "1", "--specificity", 0.9)
    point, surer = run_json(*ask), run_json(*ask, "--confidence", 0.99)
    cut = mlflow.pyfunc.load_model(point["model_uri"]).predict(x)
    assert cut.probability_1.equals(table.probability_1) and point["threshold"] < surer["threshold"]
    assert ((cut.prediction == "1") == (cut.probability_1 >= point["threshold"])).all()

    plain = run_json("prune", "rare", "--metric", "accuracy")
    table = mlflow.pyfunc.load_model(plain["model_uri"]).predict(x)
    assert table.probability_1.mean() == pytest.approx(0.05, abs=0.015)
    assert ((table.prediction == "1") == (table.probability_1 > 0.5)).all()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("followed", [0, 1])
def test_priors_give_each_class_its_share_whether_or_not_training_kept_the_weights(seed, followed):
    rng, shares = np.random.default_rng(seed), np.array([0.85, 0.12, 0.03])
    task = Task("classification", (1, 8, 8), ("a", "b", "c"), balanced=True, priors=tuple(shares))

    def drawn(chances):
        targets = rng.choice(3, 20_000, p=chances)
        logits = rng.normal(np.eye(3)[targets]) + (1 - followed) * np.log(shares)
        return task.target.decode(logits), targets

    priors = task.target.fit_priors(*drawn([1 / 3] * 3), shares)  # validation has other shares
    found = replace(task, priors=priors).target.probabilities(drawn(shares)[0])
    assert found.mean(0) == pytest.approx(shares, rel=0.08)


def test_a_name_from_a_path_stays_with_its_data_and_inspect_shows_the_jobs_split(client):
    (images, labels), job = bands(150), ("baseline", *PAPER_ONE, "--data")
    write_folders("one/data", images[:100], np.array(["a", "b", "c"])[labels[:100]])
    write_folders("two/data", bands(60, 1)[0], np.array(["a", "y", "z"])[bands(60, 1)[1]])
    assert run_json(*job, "one/data")["name"] == "data"
    other = invoke(*job, "two/data", "--json")
    assert json.loads(other.stdout)["name"] == "data-2" and "belongs to other data" in other.stderr
    assert "probability_b" in invoke("predict", "data", "two/data").stdout

    run_json("audit", "data")
    for file in pd.read_csv("audit.csv").query("split == 'test' and label == 'c'").input:
        shutil.move(file, "one/data/a")  # a new draw would even these out
    shutil.move("one", "moved")
    write_folders("moved/data", images[100:], ["d"] * 50)
    shutil.copytree("moved/data/a", "three/data/left")
    shutil.copytree("moved/data/b", "three/data/right")
    shown = run_json("inspect", "--data", "moved/data")
    assert shown["name"] == run_json(*job, "moved/data")["name"] == "data"
    run_json("audit", "models:/data/2")
    used = pd.read_csv("audit.csv").groupby(["label", "split"]).size()
    assert used.to_dict() == {
        (c, s): n for c, own in shown["counts"].items() for s, n in own.items() if n
    }
    assert shown["counts"] != run_json("inspect", "--data", "moved/data", "--name", "new")["counts"]
    assert run_json("inspect", "--data", "two/data")["name"] == "data-2"
    assert run_json("inspect", "--data", "three/data")["name"] == "data-3"  # other classes


def test_a_far_better_model_on_another_split_becomes_the_champion(client):
    images, labels = bands(200, noise=20)
    np.savez("b.npz", x=images, y=labels)
    write("idle.toml", "learning_rate = 1e-9")
    job = ("baseline", "--data", "b.npz", *BRIEF)
    assert run_json(*job, 1, "--config", "idle.toml")["metrics"]["val_accuracy"] < 0.6
    assert run_json(*job, 20, "--split-seed", 1)["champion"]
    assert not run_json(*job, 1, "--config", "idle.toml", "--split-seed", 2)["champion"]


def test_the_headline_leaves_out_test_images_that_training_has(client):
    images, labels = scenes(100), np.arange(100) % 2
    x, y = np.r_[images[70:], shots(images[:20])], np.r_[labels[70:], labels[:20]]
    np.savez("t.npz", x_train=images[:70], y_train=labels[:70], x_test=x, y_test=y)
    result = run_json("baseline", "--data", "t.npz", *BRIEF, 10)
    right = mlflow.pyfunc.load_model(result["model_uri"]).predict(x).prediction.astype(int) == y
    metrics = result["metrics"]
    assert metrics["test_rows"] == run_json("compare", "t", "t")["rows"] == 30
    assert metrics["test_accuracy"] == pytest.approx(right[:30].mean())
    assert metrics["test_with_twins_accuracy"] == pytest.approx(right.mean()) != right[:30].mean()
    assert (
        result["comparison"]["entries"]["result"]["metrics"]["accuracy"] == metrics["test_accuracy"]
    )
    assert invoke("report", "t").exit_code == 0
    assert "On 30 test images" in Path("report.html").read_text(encoding="utf-8")


def test_evaluate_matches_targets_by_name(client):
    images, levels = brightness(60)
    files = write_folders(".", images, [0] * 60)
    table = pd.DataFrame({"path": files, "target_w": levels, "target_h": -levels / 7})
    table.to_csv("t.csv", index=False)
    run_json("baseline", "--data", "t.csv", *PAPER_ONE)
    table.iloc[:, ::-1].assign(target_z=levels).to_csv("turned.csv", index=False)
    scores = [run_json("evaluate", "t", "--data", f"{n}.csv")["metrics"] for n in ("t", "turned")]
    assert scores[0] == scores[1]
    table.rename(columns={"target_w": "target_age"}).to_csv("other.csv", index=False)
    refusal = invoke("evaluate", "t", "--data", "other.csv")
    assert (
        refusal.exit_code == 2
        and "'target_age'" in refusal.stderr
        and "'target_w'" in refusal.stderr
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("baseline --from resnet18", "--from does not apply here: `baseline` trains --model"),
        ("baseline --population 3", "--population does not apply"),
        ("boost --iterations 3", "--iterations does not apply"),
        ("search --batches 3", "--batches does not apply"),
        ("gaggle --vote mean", "--vote does not apply"),
        ("gaggle --strategy loss", "--strategy does not apply"),
        ("gaggle --recipe paper --members 3", "--members does not apply"),
        ("gaggle --tolerance 1", "--tolerance does not apply"),
        ("inspect --test-share 0.3", "--test-share does not apply"),
        ("inspect --path-column a --path_column b", "--path-column takes one value"),
        ("gaggle --seed 1 --seed=2", "--seed takes one value"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(client, arguments, cause):
    (x, y), (new, answers) = bands(60), bands(12, 1)
    np.savez("b.npz", x_train=x, y_train=y, x_test=new, y_test=answers)
    refusal = CliRunner().invoke(main, [*arguments.split(), "--data", "b.npz"])
    assert refusal.exit_code == 2 and cause in refusal.stderr
    assert not client.search_runs([e.experiment_id for e in client.search_experiments()])
