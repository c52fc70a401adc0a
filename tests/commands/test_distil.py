"""Small networks that learn from a result."""

import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
from mlflow import MlflowClient

from chimera.models.probe.fitting import ProbeFitter
from chimera.reports.students import advice
from chimera.results.published import Published
from chimera.store.jobs import training_jobs
from experiments.stress import fingerprint
from tests.backbones import write_backbone
from tests.helpers import FAST, bands, crash_after, invoke, run_json, write_folders

BRIEF = [*FAST, "--iterations", 0, "--max-epochs", 2]
RESUME = ("resume", "few-small", "--unlabelled")


def test_a_student_learns_within_its_budget_resumes_and_ships(client, cache):
    (x, y), (new, answers) = bands(90, size=20), bands(30, 1, size=20)
    np.savez("few.npz", x_train=x, y_train=y, x_test=new, y_test=answers)
    net = write_backbone("net", "test_resnet")
    teacher = run_json("search", "--data", "few.npz", *BRIEF, "--from", net, "--augment", "none")
    write_folders("more", np.concatenate([bands(50, 2, size=20)[0], new[:5]]), [0] * 55)
    job = ["distil", "few", *BRIEF, "--max-mflops", 8, "--unlabelled", "more", "--augment", "hflip"]
    job += ["--from", "scratch", "--from", net]

    result = run_json(*job, "--name", "calm")
    assert result.keys() - teacher.keys() == {"teacher"} and result["members"] == 1
    assert result["teacher"]["metrics"]["test_loss"] == teacher["metrics"]["test_loss"]
    assert result["metrics"]["test_accuracy"] > 0.8
    published = Published.named("calm")
    assert published.version.tags["teacher"] == teacher["model_uri"]
    assert published.truth.digest == Published.named("few").truth.digest
    assert client.get_run(result["run_id"]).data.metrics["unlabelled_rows"] == 50
    assert {c.genome.pretrained for c in published.candidates} == {True, False}
    assert all(c.metrics["mflops"] <= 8 and c.genome.passes == 1 for c in published.candidates)

    with crash_after(MlflowClient, "create_model_version", 3):
        invoke(*job)
    shutil.rmtree(cache)
    Path("more").rename("moved")
    assert "There is nothing at more" in invoke("resume", "few-small").stderr
    assert "49 of the job's unlabelled" in invoke(*RESUME, "moved/0/00000.png").stderr
    said = invoke(*RESUME, "moved")
    assert "5 copies of labelled ones" in said.stderr and "models:/few/1" in said.stdout
    assert fingerprint(client, "few-small") == fingerprint(client, "calm")

    assert invoke("report", "few-small").exit_code == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "Its teacher has" in page and "Its teacher has" in said.stdout
    table = page.partition('id="students"')[2].partition("</table>")[0]
    assert 'id="error_against_cost"' in page and table.count("<tr") == result["candidates"] + 2
    assert invoke("export", "few-small", "small.onnx").exit_code == 0
    expected = mlflow.pyfunc.load_model("models:/few-small@champion").predict(new).iloc[:, 2:]
    session = onnxruntime.InferenceSession("small.onnx")
    graph, *_ = session.run(None, {"images": new[:, None].astype(np.float32)})
    assert np.allclose(graph, expected, atol=1e-3)


def test_bad_input_is_refused_before_any_run_and_a_tighter_budget_wins(client, bands_file):
    run_json("baseline", "--data", bands_file, *FAST[:2], "--max-epochs", 2, "--no-figures")
    np.savez("other.npz", x=bands(200, 1)[0], y=bands(200, 1)[1])
    Path("split.toml").write_text("split_seed = 3")
    Path("extra.toml").write_text("unlabelled = 'more'")
    Path("broken.png").write_bytes(b"no image")
    for arguments, message in (
        (["distil", "nobody"], "nobody is no candidate or ensemble"),
        (["distil", "bands", "--data", "other.npz"], "are not those that models:/bands/1"),
        (["distil", "bands", "--name", "bands"], "would replace its teacher"),
        (["distil", "bands", "--config", "split.toml"], "leave out split_seed"),
        (["distil", "bands", "--max-mflops", 1e-6], "keeps the bounds"),
        (["distil", "bands", "--unlabelled", "broken.png"], "broken.png"),
        (["gaggle", "--config", "extra.toml"], "Only `chimera distil`"),
    ):
        done = invoke(*arguments)
        assert done.exit_code == 2 and message in done.stderr
    assert len(training_jobs(client)) == 1
    assert run_json("distil", "bands", *BRIEF, "--max-epochs", 12)["metrics"]["params"] > 150
    tiny = run_json("distil", "bands", *BRIEF, "--max-params", 150)
    assert tiny["champion"] and tiny["metrics"]["params"] <= 150
    result = Published.named("bands-small").as_it_stands()
    rows = [replace(row, metrics=row.metrics | {"test_accuracy": 0.7}) for row in result.rows]
    result = replace(result, rows=rows)
    for accuracy, advised in ((0, False), (1, True)):
        teacher = replace(
            result.teacher, metrics=result.teacher.metrics | {"test_accuracy": accuracy}
        )
        assert bool(advice(replace(result, teacher=teacher))) == advised


def test_a_teacher_with_no_test_score_teaches_and_compares(client, monkeypatch):
    images, labels = bands(90, size=20)
    np.savez("few.npz", x=images, y=labels)
    net = write_backbone("net", "test_resnet")
    with monkeypatch.context() as patch:  # as if the deadline came before the test images
        patch.setattr(ProbeFitter, "predict", lambda *_: np.zeros((0, 3), np.float32))
        result = run_json("search", "--data", "few.npz", *BRIEF, "--from", net)
    assert result["metrics"]["test_rows"] == 0
    teacher = result["model_uri"]  # a probe, which has fitted the validation rows too
    done = invoke("distil", teacher, *BRIEF, "--from", "scratch")
    assert done.exit_code == 0 and "on the validation images: the student" in done.stdout
    assert invoke("report", "few-small").exit_code == 0
    assert run_json("compare", teacher, "few-small")["split"] == "val"
