"""What earlier releases stored still opens. These tests and their archives must stay."""

import itertools
import json
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch

from chimera.tracking.candidates import read_candidates
from tests.helpers import FAST, invoke, run_json


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path, monkeypatch):
    """A finished job, killed ones and an export. Unpacked, the store has moved."""
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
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


@pytest.mark.parametrize("stored", [2], indirect=True)
@pytest.mark.parametrize(("file", "name"), [("read.json", "read"), ("taught.json", "folded")])
def test_read_outs_backbones_folds_and_students_predict_as_they_did(stored, file, name):
    images = np.load("bands.npz")["x"][:10]
    for uri, expected in json.loads(Path(file).read_text()).items():
        found = mlflow.pyfunc.load_model(uri).predict(images).iloc[:, 2:]
        assert np.allclose(found, pd.DataFrame(expected).iloc[:, 2:], atol=1e-3), uri
    assert run_json("prune", name)["members"]


def test_a_finished_job_can_be_built_on(stored):
    assert run_json("prune", "finished")["metrics"] == pytest.approx(
        run_json("resume", "finished")["metrics"]
    )
    assert run_json("best", "finished")["exhaustive"]
    assert invoke("report", "finished").exit_code == 0
    assert run_json("search", "--data", "bands.npz", "--from", "finished", *FAST)["champion"]


@pytest.mark.parametrize(
    ("stored", "name"),
    [*itertools.product([1, 2], ["unfinished", "timed"]), (2, "pupil")],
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
