import re
from pathlib import Path

import numpy as np
import pytest

from chimera.paper.voting import VOTES
from chimera.results.figures import adding_and_pruning, report_contents
from chimera.results.pictures import read_galleries
from chimera.results.published import Published
from chimera.store.jobs import training_jobs
from tests.helpers import FAST, bands, brightness, invoke, run_json


def test_a_regression_job_with_no_test_rows(client):
    images, levels = brightness()
    np.savez("r.npz", x=images, y=levels)
    result = run_json("gaggle", "--data", "r.npz", *FAST, "--figures", "--test-share", 0)
    logged = {Path(file.path).stem for file in client.list_artifacts(result["run_id"], "figures")}
    assert {"score_against_time", "family_tree", "residuals"} <= logged
    assert invoke("report", "r", "--output", "new/r.html").exit_code == 0
    page = Path("new/r.html").read_text(encoding="utf-8")
    assert "MAE on validation data" in page and 'id="residuals"' in page
    assert not re.search("https?://", page)
    for arguments in (["absent"], ["r", "--run", "abc"]):
        refusal = invoke("report", *arguments)
        assert refusal.exit_code == 2 and "has a result" in refusal.stderr


def test_the_uncertain_images_are_those_that_the_model_doubts(client):
    import mlflow

    (images, labels), (test_images, test_labels) = bands(), bands(60, seed=1)
    np.savez("b.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels)
    result = run_json(
        "boost", "--data", "b.npz", "--recipe", "paper", "--members", 2, "--max-epochs", 8
    )
    table = mlflow.pyfunc.load_model(result["model_uri"]).predict(test_images)
    doubts = read_galleries(Published.named("b"), {})[0]["doubts"].groups[0]
    expected = table["uncertainty"].nlargest(16).tolist()
    assert [doubt.uncertainty for doubt in doubts] == pytest.approx(expected, abs=0.02)
    [given] = client.get_run(result["run_id"]).inputs.dataset_inputs
    assert given.dataset.name == "b.npz"
    published = Published.of(training_jobs(client, "b")[0])
    pool, steps = adding_and_pruning(published)
    for stage, members in zip(
        report_contents(published).stages, map(pool.take, steps), strict=True
    ):
        votes = VOTES["accuracy"](published.truth.task, members.val, published.truth.val)
        right = votes.combine(members.test).argmax(1) == published.truth.test
        assert (stage.members, stage.test) == pytest.approx((len(members.val), right.mean()))
