"""A job on masks, and every command on its result."""

import base64
import io
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from chimera.runtime import outlines
from chimera.store.folders import load_model
from tests.backbones import write_backbone
from tests.helpers import invoke, run_json, started, wait_for_candidates
from tests.pretend_gpu import pretend_gpu
from tests.regions import discs, save, write_discs
from tests.shipping import ships

pytestmark = pytest.mark.xdist_group("segmentation")
BRIEF = ["--time-limit", "none", "--iterations", 1, "--population", 2, "--max-epochs", 4]
VALUES = np.uint8([0, 128, 255])


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("segmentation")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_database, folder)}")
        patch.setenv("CHIMERA_CACHE", str(folder / "cache"))
        write_discs(folder / "discs", 30)
        starts = ["--from", "scratch", "--from", write_backbone("net", "test_resnet")]
        yield folder, run_json("gaggle", "--data", "discs", *starts, *BRIEF)


@pytest.fixture
def result(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    return finished[1]


def test_the_job_outlines_and_counts_new_images(result):
    metrics, classes = result["metrics"], result["comparison"]["entries"]["result"]["labels"]
    assert 0.9 < metrics["test_dice_low"] <= metrics["test_dice"] <= metrics["test_dice_high"]
    assert metrics["test_dice"] == pytest.approx(np.mean([c["dice"] for c in classes.values()]))
    assert metrics["test_count_error"] < 0.2 and metrics["test_area_error"] < 20
    assert set(classes) == {"128", "255"} and result["candidates"] >= 6


def test_predict_writes_each_mask_at_its_inputs_size(result, tmp_path):
    image, classes = discs(77, (70, 115), 9)
    save(tmp_path / "new/odd.png", image)
    arguments = ["predict", "discs", tmp_path / "new", "--masks", tmp_path / "out"]
    [row] = pd.read_csv(io.StringIO(invoke(*arguments).stdout)).to_dict("records")
    mask = np.array(Image.open(row["mask"]))
    assert row["mask"] == str(tmp_path / "out/odd.png") and np.mean(mask == VALUES[classes]) > 0.98
    assert (row["count_128"], row["count_255"], row["area_128"]) == (5, 4, (mask == 128).sum())
    assert invoke(*arguments).exit_code == 0
    save(tmp_path / "out/odd.png", VALUES[classes])
    assert "no earlier prediction" in invoke(*arguments).stderr
    assert np.array_equal(Image.open(tmp_path / "out/odd.png"), VALUES[classes])


def test_the_served_model_and_onnx_give_the_same_mask(result, tmp_path):
    image = discs(5, (53, 90), 6)[0]
    model = mlflow.pyfunc.load_model(result["model_uri"])
    assert "mask" not in model.predict(image[None])
    encoded = model.predict(image[None], params={"mask": True})["mask"][0]
    mask = np.array(Image.open(io.BytesIO(base64.b64decode(encoded))))
    file, _, answers = ships("discs", [image] * 5)
    assert mask.any() and np.mean(VALUES[answers[0]["mask"][0]] == mask) > 0.999
    own, shipped = (run_json("evaluate", m, "--data", "discs")["metrics"] for m in ("discs", file))
    assert shipped == pytest.approx(own, abs=0.01)


def test_tiles_leave_no_seam(result, monkeypatch):
    predictor, image = load_model("discs"), discs(3, (700, 333), 600)[0]
    whole = predictor.outline(image[None])
    monkeypatch.setattr(outlines, "TILE", 256)
    assert whole.any() and np.mean(predictor.outline(image[None]) != whole) < 1e-4


def test_audit_ranks_a_wrong_mask_first_and_evaluate_sees_it(result, tmp_path):
    shutil.copytree("discs", moved := tmp_path / "moved")
    before = run_json("evaluate", "discs", "--data", moved)["metrics"]
    save(moved / "masks/07.png", VALUES[discs(8)[1]])
    audit = run_json("audit", "discs", "--data", moved, "--output", tmp_path / "audit.csv")
    assert audit["rows"] == 30 and audit["most_doubted"][0]["input"].endswith("07.png")
    assert 0.8 < run_json("evaluate", "discs", "--data", moved)["metrics"]["dice"] < before["dice"]


def test_evaluate_counts_the_training_images_and_takes_empty_masks(result, tmp_path):
    assert (
        "trained on 24 of these 30 images. Dice"
        in run_json("evaluate", "discs", "--data", "discs")["notes"][-1]
    )
    for number in range(3):
        image, classes = discs(number + 100, count=0)
        save(tmp_path / f"images/{number}.png", image)
        save(tmp_path / f"masks/{number}.png", classes)
    assert run_json("evaluate", "discs", "--data", tmp_path)["metrics"]["count_error"] == 0
    assert "all background" in invoke("inspect", "--data", tmp_path).stderr


def test_the_report_shows_outlines_beside_the_truth(result, tmp_path):
    assert invoke("report", "discs", "--output", tmp_path / "r.html").exit_code == 0
    page = (tmp_path / "r.html").read_text()
    assert all(f"{kind} outlines" in page for kind in ("Best", "Typical", "Worst"))
    assert page.count("data:image/jpeg") >= 6 and "Count error" in page


def test_other_commands_work(result):
    assert run_json("resume", "discs")["metrics"] == result["metrics"]
    assert run_json("inspect", "--data", "discs")["counts"]["255"]["test"] > 0
    assert run_json("list")["models"][0]["name"] == "discs"


@pytest.mark.parametrize(
    "command",
    [
        "prune discs",
        "best discs",
        "compare discs discs",
        "distil discs",
        "explain discs discs/images",
        "threshold discs --class 128 --sensitivity 0.9",
        "predict discs discs/images --novelty",
        "boost --data discs",
        "gaggle --data discs --recipe paper",
        "gaggle --data discs --repeats 2",
        "gaggle --data discs --from models:/discs/1",
    ],
)
def test_what_does_not_apply_says_why_in_one_line(result, command):
    ran = invoke(*command.split())
    assert ran.exit_code == 2 and len(ran.stderr.splitlines()) == 1


def test_a_timed_job_leaves_no_tensor_on_the_wrong_device(client, tmp_path):
    write_discs(tmp_path / "few", 8)
    start = write_backbone("net", "test_resnet")
    with pretend_gpu() as waits:
        brief = ["--time-limit", "10m", "--max-epochs", 1, "--iterations", 1]
        result = run_json("gaggle", "--data", "few", "--from", start, "--device", "cuda", *brief)
    assert waits and result["metrics"]["test_rows"] > 0


def test_a_job_whose_time_runs_out_still_scores_a_result(client, tmp_path):
    write_discs(tmp_path / "few", 30)
    result = run_json("gaggle", "--data", "few", "--from", "scratch", "--time-limit", "0.1s")
    assert result["short_of_time"] and 0 <= result["metrics"]["test_dice"] <= 1


def test_a_killed_job_resumes_to_the_same_result(client, tmp_path):
    write_discs(tmp_path / "few", 10)
    job = ["gaggle", "--data", "few", "--from", "scratch", *BRIEF, "--max-epochs", 2]
    with started(*job, "--name", "killed", cwd=tmp_path) as process:
        wait_for_candidates(process, 3)
    resumed, whole = run_json("resume", "killed"), run_json(*job)
    assert resumed["candidates"] == whole["candidates"]
    assert resumed["metrics"]["test_dice"] == pytest.approx(whole["metrics"]["test_dice"], abs=1e-3)
