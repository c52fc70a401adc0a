"""Several labels, and whole volumes, through every command."""

from pathlib import Path

import mlflow
import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from mlflow import MlflowClient
from sklearn.metrics import average_precision_score, f1_score

from chimera import GaggleClassifier
from chimera.store.candidates import read_candidates
from tests.backbones import write_backbone
from tests.helpers import FAST, PAPER_ONE, PAPER_SEARCH, crash_after, invoke, run_json, write
from tests.shipping import predicted, ships


def corners(count, seed=0):
    """Each of three corners is bright, or not."""
    rng = np.random.default_rng(seed)
    flags, images = rng.random((count, 3)) < (0.5, 0.3, 0.2), rng.normal(100, 30, (count, 8, 8))
    for label, (y, x) in enumerate(((0, 0), (0, 4), (4, 0))):
        images[flags[:, label], y : y + 4, x : x + 4] += 50
    return images.clip(0, 255).astype(np.uint8), flags.astype(int)


def exported(model, images):
    assert invoke("export", model, "m.onnx").exit_code == 0
    return onnxruntime.InferenceSession("m.onnx").run(None, {"images": np.float32(images)})[0]


def test_several_labels(client):
    (x, y), (new, truth) = corners(150), corners(60, 1)
    y = np.where(np.random.default_rng(2).random(y.shape) < 0.2, np.nan, y)
    np.savez("l.npz", x_train=x, y_train=y, x_test=new, y_test=truth)
    np.savez("new.npz", x=new, y=truth)
    starts = ("--from", "scratch", "--from", write_backbone("net", "test_resnet"), "--members", 2)
    with crash_after(MlflowClient, "create_model_version", 3):
        invoke("gaggle", "--data", "l.npz", "--task", "multilabel", *FAST, *starts, "--figures")
    result = run_json("resume", "l")
    table, metrics = predicted("l", "new.npz"), result["metrics"]
    found = table.filter(like="probability_").to_numpy()
    said = [[name in cell.split("|") for name in "012"] for cell in table.prediction]
    assert metrics["test_average_precision_low"] > 0.7
    assert metrics["test_average_precision"] == pytest.approx(
        average_precision_score(truth, found), abs=0.01
    )
    evaluation = run_json("evaluate", "l", "--data", "new.npz")
    each = [evaluation["labels"][name]["f1"] for name in "012"]
    assert each == pytest.approx(f1_score(truth, said, average=None))
    assert metrics["test_f1"] == pytest.approx(np.mean(each), abs=0.03)
    _, shipped, answers = ships("l", new[:10])
    flagged = ["|".join(np.array(one["names"])[one["prediction"][0] == 1]) for one in answers]
    assert flagged == shipped.prediction.tolist()
    assert run_json("prune", "l", "--method", "paper")["comparison"]["entries"]["result"]["labels"]
    assert run_json("best", "l")["metrics"]["test_label_accuracy"] > 0.8
    assert (
        invoke("report", "l").exit_code == 0 and "label_scores" in Path("report.html").read_text()
    )
    assert (
        "Average precision"
        in invoke("boost", "--data", "new.npz", *PAPER_ONE, "--members", 2).stdout
    )


def test_the_estimator_takes_several_labels(client):
    (x, y), (new, truth) = corners(120), corners(40, 1)
    settings = {"max_epochs": 2, "members": 1, "iterations": 0}
    model = GaggleClassifier(None, settings=settings).fit(x, y)
    assert model.predict_proba(new).shape == truth.shape and model.score(new, truth) > 0.7


def test_volumes(client):
    rng, rows = np.random.default_rng(0), []
    for number in range(60):
        voxels = rng.normal(100, 20, (10, 8, 6)).astype(np.float32)
        voxels[:, :, :3] += 40 * (-1) ** number
        scan = nibabel.Nifti1Image(voxels, np.diag([1.0, 1, 2, 1]))
        turn = np.column_stack([rng.permutation(3), rng.choice([1, -1], 3)])
        nibabel.save(scan.as_reoriented(turn), f"{number}.nii.gz")
        rows.append(f"{number}.nii.gz,{['low', 'high'][number % 2]}\n")
    write("v.csv", "path,label\n" + "".join(rows))
    nibabel.save(scan, "plain.nii")
    starts = ("--from", "scratch", "--from", write_backbone("net", "test_resnet"), "--members", 2)
    with crash_after(MlflowClient, "create_model_version", 3):
        invoke("gaggle", "--data", "v.csv", "--dims", 3, *FAST, *starts, "--figures")
    assert run_json("resume", "v")["metrics"]["test_accuracy"] > 0.9
    assert run_json("evaluate", "v", "--data", "v.csv")["metrics"]["accuracy"] > 0.9
    assert all(invoke(command, "v").exit_code == 0 for command in ("prune", "best", "report"))

    found = read_candidates(client, "v")
    network = next(c for c in reversed(found) if c.genome.layers and not c.genome.probe)
    for candidate in (network, next(c for c in reversed(found) if c.genome.probe)):
        uri = f"models:/v-candidates/{candidate.version}"
        plain, turned = predicted(uri, "plain.nii", "59.nii.gz").filter(like="prob").to_numpy()
        model, array = mlflow.pyfunc.load_model(uri), voxels.T[None]
        for given in (array, pd.DataFrame({"image": [Path("59.nii.gz").read_bytes()]})):
            assert np.allclose(model.predict(given).filter(like="prob"), [plain, turned], atol=1e-5)
        Path("m.onnx").unlink(missing_ok=True)
        assert np.allclose(exported(uri, array[:, None]), plain, atol=1e-3)
        assert np.allclose(predicted("m.onnx", "59.nii.gz").filter(like="prob"), turned, atol=1e-3)
    with pytest.raises(ValueError, match=r"volume\[None\]"):
        model.predict(voxels)


def test_cubes_in_the_papers_recipe_and_from_a_flat_model(client):
    cubes = np.random.default_rng(0).integers(0, 255, (30, 6, 6, 6), np.uint8)
    np.savez("c.npz", x=cubes, y=cubes.mean((1, 2, 3)))
    run_json("search", "--data", "c.npz", *PAPER_SEARCH)
    run_json("baseline", "--data", "c.npz", *PAPER_ONE, "--dims", 2, "--name", "flat")
    run_json("search", "--data", "c.npz", *PAPER_SEARCH, "--from", "flat", "--name", "again")
    dims = [{c.genome.dims for c in read_candidates(client, name)} for name in ("c", "again")]
    assert dims == [{3}, {2}]
    refusal = invoke("search", "--data", "c.npz", "--from", "vgg11")
    assert refusal.exit_code == 2 and "--dims 2" in refusal.stderr
