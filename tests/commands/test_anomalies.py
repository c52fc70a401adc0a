"""A job on good images alone, and every command on its result."""

import io
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from chimera.models.portfolio import PORTFOLIO
from chimera.store.folders import load_model
from tests.backbones import write_backbone
from tests.helpers import crash_after, invoke, run_json, save_image, specks
from tests.pretend_gpu import pretend_gpu
from tests.shipping import ships

pytestmark = pytest.mark.xdist_group("anomalies")
BRIEF = ["--from", "net", "--time-limit", "none", "--max-mflops", 60]
IMAGES, FLAGS, _ = specks(200)
GOOD, BAD = IMAGES[FLAGS == 0], IMAGES[FLAGS == 1]


def write(folder, images):
    for number, image in enumerate(images):
        save_image(f"{folder}/{number:03}.png", image)


def write_mvtec(root):
    """One training image is bad."""
    write(f"{root}/train/good", [*GOOD[:59], BAD[99]])
    write(f"{root}/test/good", GOOD[60:])
    write(f"{root}/test/speck", BAD[:20])
    for number, image in enumerate(BAD[:20]):
        save_image(f"{root}/ground_truth/speck/{number:03}_mask.png", Image.fromarray(image == 255))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("anomalies")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_database, folder)}")
        patch.setenv("CHIMERA_CACHE", str(folder / "cache"))
        write_mvtec("parts")
        write_backbone("net", "test_resnet")
        yield folder, run_json("gaggle", "--data", "parts", *BRIEF)


@pytest.fixture
def result(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    return finished[1]


def predicted(*arguments):
    return pd.read_csv(io.StringIO(invoke("predict", *arguments).stdout))


def test_mvtecs_layout_needs_no_option_and_one_bad_image_does_no_harm(result):
    metrics = result["metrics"]
    assert metrics["test_auc"] > 0.97 and metrics["test_sensitivity"] > 0.9
    assert metrics["test_false_alarm_rate"] <= 0.15 and metrics["cv_false_alarm_rate"] <= 0.05
    assert (result["members"], metrics["test_rows"]) == (2, 60)


def test_predict_the_served_model_and_the_job_agree(result):
    table = predicted("parts", "parts/test/speck", "parts/test/good")
    assert list(table) == ["input", "prediction", "anomaly_score"]
    flagged = table.prediction == "anomalous"
    assert flagged[:20].mean() == result["metrics"]["test_sensitivity"]
    assert flagged[20:].mean() == result["metrics"]["test_false_alarm_rate"]
    served = mlflow.pyfunc.load_model(result["model_uri"]).predict(BAD[:3])
    assert served.anomaly_score.to_numpy() == pytest.approx(table.anomaly_score[:3], abs=1e-3)


def test_the_map_shows_the_defect_and_evaluate_scores_it(result, tmp_path):
    [written] = run_json("explain", "parts", "parts/test/speck/000.png", "--output", tmp_path)[
        "maps"
    ]
    heat = np.load(written["map"])
    assert written["prediction"] == "anomalous" and heat[BAD[0] == 255].min() > np.median(heat)
    scored = run_json("evaluate", "parts", "--data", "parts", "--include", "test")
    assert scored["metrics"]["auc"] == pytest.approx(result["metrics"]["test_auc"], abs=0.005)
    assert scored["rows"] == 60 and scored["metrics"]["pixel_auc"] > 0.9


def test_audit_names_the_bad_training_image_first(result, tmp_path):
    first = run_json("audit", "parts", "--output", tmp_path / "a.csv")["most_doubted"][0]
    assert first["input"].endswith("train/good/059.png") and first["prediction"] == "anomalous"


def test_threshold_moves_the_false_alarms(result):
    point = run_json("threshold", "parts", "--class", "anomalous", "--specificity", 0.5)
    table = predicted(point["model_uri"], "parts/test/good")
    assert (table.prediction == "normal").mean() == pytest.approx(point["test"]["specificity"])
    assert np.array_equal(table.anomaly_score >= point["threshold"], table.prediction != "normal")
    assert 0.25 < point["test"]["specificity"] < 0.85


def test_an_onnx_file_gives_the_same_scores_decisions_and_map(result):
    _, table, answers = ships("parts", np.concatenate([GOOD[60:63], BAD[:3]]), "--map")
    assert [one["values"].item() for one in answers] == pytest.approx(table.anomaly_score, abs=0.01)
    flags = [bool(one["prediction"].item()) for one in answers]
    assert flags == (table.prediction == "anomalous").tolist() and len(set(flags)) == 2


def test_other_commands_work(result):
    assert run_json("prune", "parts", "--no-promote")["metrics"]["test_auc"] > 0.97
    assert run_json("compare", "parts", "models:/parts-candidates/1")["metric"] == "auc"
    assert run_json("inspect", "--data", "parts")["counts"]["anomalous"]["test"] == 20


@pytest.mark.parametrize(
    "command",
    [
        "best parts",
        "distil parts",
        "boost --data parts",
        "gaggle --data parts --from scratch",
        "gaggle --data parts --from models:/parts/1",
        "predict parts parts/test --novelty",
        "inspect --data digits --false-alarms 0.1",
    ],
)
def test_what_does_not_apply_says_why_in_one_line(result, command):
    ran = invoke(*command.split())
    assert ran.exit_code == 2 and len(ran.stderr.splitlines()) == 1


def test_four_images_give_a_model_that_promises_nothing_and_more_replace_it(client, tmp_path):
    write("good", GOOD[:4])
    write_backbone("net", "test_resnet")
    result = run_json("gaggle", "--data", "good", "--task", "anomaly", *BRIEF)
    assert any("too few to promise 5%" in note for note in result["comparison"]["notes"])
    assert invoke("report", "good").exit_code == 0
    write("good", GOOD[:8])
    with crash_after(mlflow.MlflowClient, "create_model_version", 1):
        invoke("gaggle", "--data", "good", "--task", "anomaly", *BRIEF)
    resumed = run_json("resume", "good")
    assert resumed["champion"] and resumed["candidates"] == 2


def test_bad_images_judge_the_bees_and_audit_scores_the_rows_that_no_fit_saw(client, monkeypatch):
    write("mixed/fine", GOOD[:60])
    write("mixed/speck", BAD[:8])
    write_backbone("net", "test_resnet")
    monkeypatch.setitem(vars(PORTFOLIO.anomalies), "rows", 30)
    options = ["--normal", "fine", "--false-alarms", 0.2, "--iterations", 1, "--device", "cuda"]
    with pretend_gpu():
        result = run_json("gaggle", "--data", "mixed", *BRIEF, *options)
    assert result["candidates"] > 4 and result["metrics"]["cv_auc"] > 0.95
    assert load_model("mixed").bundle.task.normal == ("fine",)
    run_json("audit", "mixed")
    assert pd.read_csv("audit.csv").label_doubt.notna().all()


def test_a_job_whose_time_runs_out_still_has_a_result(client):
    write_mvtec("parts")
    start = write_backbone("net", "test_resnet")
    result = run_json("gaggle", "--data", "parts", "--from", start, "--time-limit", "0.1s")
    assert result["short_of_time"] and len(predicted("parts", "parts/test/speck")) == 20
