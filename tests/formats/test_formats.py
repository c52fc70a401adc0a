"""What earlier releases stored still opens. These tests and their archives must stay."""

import itertools
import json
import pickle
import pickletools
import shutil
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from chimera.store.candidates import read_candidates
from chimera.store.folders import load_model
from tests.helpers import FAST, invoke, run_json
from tests.regions import discs
from tests.shipping import predicted


def unpack(name, folder, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")


@pytest.fixture(params=[1, 2, 3])
def stored(request, tmp_path, monkeypatch):
    """A finished job, killed ones and an export. Unpacked, the store has moved."""
    unpack(f"format-{request.param}", tmp_path, monkeypatch)
    assert invoke("doctor", "--fix").exit_code == 0
    return mlflow.MlflowClient()


def test_models_predict_as_they_did(stored):
    images = np.load("bands.npz")["x"][:10]
    expected = pd.DataFrame(json.loads(Path("expected.json").read_text()))
    np.save("ten.npy", images)
    for model in ("models:/finished@champion", "exported"):
        pd.testing.assert_frame_equal(
            mlflow.pyfunc.load_model(model).predict(images), expected, atol=1e-4
        )
        assert invoke("predict", model, "ten.npy", "--output", "ten.csv").exit_code == 0
        pd.testing.assert_frame_equal(pd.read_csv("ten.csv").iloc[:, 1:], expected, atol=1e-4)
    found = mlflow.pytorch.load_model("exported")(torch.tensor(images[:, None]).float())
    assert np.allclose(found.detach(), expected.iloc[:, 2:], atol=1e-4)


@pytest.mark.parametrize("stored", [2, 3], indirect=True)
@pytest.mark.parametrize(("file", "name"), [("read.json", "read"), ("taught.json", "folded")])
def test_probes_backbones_folds_and_students_predict_as_they_did(stored, file, name):
    images = np.load("bands.npz")["x"][:10]
    for uri, expected in json.loads(Path(file).read_text()).items():
        found = mlflow.pyfunc.load_model(uri).predict(images).iloc[:, 2:]
        assert np.allclose(found, pd.DataFrame(expected).iloc[:, 2:], atol=1e-3), uri
    assert run_json("prune", name)["members"]


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_an_earlier_models_onnx_file_keeps_its_size(stored):
    np.save("large.npy", np.load("bands.npz")["x"][:10].repeat(3, 1))
    assert invoke("export", "exported", "old.onnx").exit_code == 0
    [images] = onnxruntime.InferenceSession("old.onnx").get_inputs()
    assert tuple(images.shape[1:]) == load_model("exported").bundle.task.shape
    wanted, found = (predicted(model, "large.npy") for model in ("exported", "old.onnx"))
    pd.testing.assert_frame_equal(found, wanted, atol=1e-3)


def test_other_libraries_backbones_and_an_onnx_file_predict_as_they_did(tmp_path, monkeypatch):
    """This fails if a library renames its tensors, which then needs a migration."""
    unpack("libraries-3", tmp_path, monkeypatch)
    assert invoke("doctor", "--fix").exit_code == 0
    np.save("ten.npy", np.load("bands.npz")["x"][:10])
    for uri, expected in json.loads(Path("expected.json").read_text()).items():
        found = predicted(uri, "ten.npy").iloc[:, 3:]
        assert np.allclose(found, pd.DataFrame(expected).iloc[:, 2:], atol=1e-3), uri


@pytest.mark.parametrize("stored", [3], indirect=True)
def test_a_segmentation_outlines_as_it_did(stored):
    [(uri, expected)] = json.loads(Path("outlined.json").read_text()).items()
    image = discs(50)[0][None]
    for model in (mlflow.pyfunc.load_model(uri), load_model(uri)):
        pd.testing.assert_frame_equal(model.predict(image), pd.DataFrame(expected), rtol=0.05)
    assert run_json("resume", "outlined")["metrics"]["test_dice"] > 0.5


def test_a_model_of_anomalies_with_corrections_scores_as_it_did(tmp_path, monkeypatch):
    unpack("anomalies-3", tmp_path, monkeypatch)
    assert invoke("doctor", "--fix").exit_code == 0
    expected = pd.DataFrame(json.loads(Path("expected.json").read_text()))
    for load in (mlflow.pyfunc.load_model, load_model):
        found = load("models:/specks@champion").predict(np.load("specks.npz")["x"][:10, ::-1])
        pd.testing.assert_frame_equal(found, expected, atol=0.02, check_dtype=False)
    assert run_json("audit", "specks")["rows"] == 79


def test_a_finished_job_can_be_built_on(stored):
    pruned, first = (run_json(name, "finished")["metrics"] for name in ("prune", "resume"))
    assert pruned.keys() == first.keys() and pruned["test_rows"] == first["test_rows"]
    assert pruned["val_loss"] < 1.5 * first["val_loss"]  # earlier releases selected differently
    assert run_json("best", "finished")["exhaustive"]
    assert invoke("report", "finished").exit_code == 0
    assert run_json("search", "--data", "bands.npz", "--from", "finished", *FAST)["champion"]


@pytest.mark.parametrize(
    ("stored", "name"), [(1, "timed"), (2, "timed"), (2, "pupil")], indirect=["stored"]
)
def test_a_killed_search_of_an_earlier_scheduler_ends_with_its_candidates(stored, name):
    before = read_candidates(stored, name)
    done = invoke("resume", name, "--json")
    assert f"best ensemble of its {len(before)} finished candidates" in done.stderr
    result = json.loads(done.stdout)
    assert result["champion"] and result["candidates"] == len(before) >= 4
    assert (
        len(mlflow.pyfunc.load_model(result["model_uri"]).predict(np.load("bands.npz")["x"][:2]))
        == 2
    )
    assert run_json("resume", name)["model_uri"] == result["model_uri"]


@pytest.mark.parametrize(
    ("stored", "name"),
    [*itertools.product([1, 2, 3], ["unfinished"]), (3, "timed"), (3, "pupil")],
    indirect=["stored"],
)
def test_a_killed_job_resumes(stored, name):
    before = [candidate.model_id for candidate in read_candidates(stored, name)]
    assert run_json("resume", name)["champion"]
    after = read_candidates(stored, name)
    assert [candidate.model_id for candidate in after[: len(before)]] == before
    assert len({candidate.key for candidate in after}) == len(after) > len(before) >= 4
    assert after[-1].metrics["job_seconds"] > after[len(before) - 1].metrics["job_seconds"]


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_a_first_model_gets_each_result_or_is_told_to_train_again(stored):
    np.save("two.npy", np.load("bands.npz")["x"][:2])
    point = run_json("threshold", "finished", "--class", "top", "--specificity", 0.9)
    assert run_json("compare", "finished", point["model_uri"])["rows"] == 40
    assert len(run_json("explain", "exported", "two.npy")["maps"]) == 2
    assert sum(len(name["unfinished"]) for name in run_json("list")["models"]) == 2
    for arguments in (("audit", "finished"), ("predict", "finished", "two.npy", "--novelty")):
        refusal = invoke(*arguments)
        assert refusal.exit_code == 2 and "rain it again" in refusal.stderr


@pytest.mark.parametrize("number", [1, 2, 3])
def test_pickled_estimators_predict_as_they_did(number, tmp_path, monkeypatch):
    unpack(f"extras-{number}", tmp_path, monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/absent.db")
    images = np.load("ten.npy")
    for name, expected in json.loads(Path("pickled.json").read_text()).items():
        model = pickle.loads(Path(f"{name}.pickle").read_bytes())  # the project's own file
        model.predict(images)
        again = pickle.dumps(model)
        texts = (text for _, text, _ in pickletools.genops(again) if isinstance(text, str))
        assert {t for t in texts if t.startswith(("chimera.", "torch"))} == {"chimera.estimator"}
        for one, (method, values) in itertools.product(
            (model, pickle.loads(again)), expected.items()
        ):
            assert np.allclose(getattr(one, method)(images), values, atol=1e-3), (name, method)


def test_jobs_whose_table_is_now_read_differently_open(tmp_path, monkeypatch):
    unpack("extras-2", tmp_path, monkeypatch)
    assert invoke("doctor", "--fix").exit_code == 0
    read = run_json("inspect", "--data", "table.csv")
    assert read["task"] == "classification" and sum(read["groups"].values()) == 40
    before = read_candidates(mlflow.MlflowClient(), "unfinished")

    shutil.move("scans", "away")  # a job that may yet go on is not closed
    interim = run_json("resume", "unfinished")
    assert run_json("resume", "unfinished")["model_uri"] == interim["model_uri"]
    assert sum(len(name["unfinished"]) for name in run_json("list")["models"]) == 1
    shutil.move("away", "scans")

    done = invoke("resume", "unfinished", "--json")
    assert f"best ensemble of its {len(before)} finished candidates" in done.stderr
    result = json.loads(done.stdout)
    assert (
        result["champion"]
        and result["candidates"] == len(before)
        and "test_mae" in result["metrics"]
    )
    assert not any(name["unfinished"] for name in run_json("list")["models"])
    assert invoke("predict", "unfinished", "scans").stdout.count("\n") == 121
    refusal = invoke("distil", "finished")
    assert refusal.exit_code == 2 and "train it again" in refusal.stderr
    assert invoke("report", "finished").exit_code == 0
    refusal = invoke("predict", "finished", "scans", "--interval")
    assert refusal.exit_code == 2 and "chimera prune" in refusal.stderr
    assert "scans/" in Path("report.html").read_text(encoding="utf-8")
    assert run_json("audit", "finished")["rows"] == 120
    pruned = run_json("prune", "finished")["model_uri"]
    assert "prediction_low" in invoke("predict", pruned, "scans", "--interval").stdout
