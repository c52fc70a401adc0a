"""Jobs that fit probes on frozen backbones."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow import MlflowClient

from chimera.models.portfolio import PORTFOLIO
from chimera.results.pool import choose, reader
from chimera.results.published import Published
from chimera.results.review import Review
from chimera.runtime.shapes import ensemble_mflops
from chimera.search.rules import SelectionRules
from chimera.store.candidates import read_candidates
from chimera.store.jobs import training_jobs
from chimera.store.lineage import networks_of
from experiments.stress import fingerprint
from tests.backbones import ON_THE_NET, write_backbone, write_open_clip, write_transformers
from tests.helpers import (
    FAST,
    bands,
    brightness,
    candidate_tags,
    crash_after,
    invoke,
    run_json,
    run_process,
    settings,
    specks,
)
from tests.shipping import ships

BRIEF = [*FAST, "--max-epochs", 1, "--members", 2]
STANDS_ALONE = """
import sys
sys.modules["chimera"] = None
import mlflow, numpy
print(mlflow.pyfunc.load_model("shipped").predict(numpy.load("new.npy")).to_json(orient="values"))
"""


@pytest.fixture
def job(client):
    (x, y), (new, answers) = bands(90, size=20, noise=60), bands(30, 1, size=20, noise=60)
    np.savez("few.npz", x_train=x, y_train=y, x_test=new, y_test=answers)
    np.save("new.npy", new)
    return ["gaggle", "--data", "few.npz", *BRIEF, "--from", write_backbone("vit", "test_vit")]


def probes(client, name="few"):
    return [found for found in read_candidates(client, name) if found.genome.probe]


def assert_the_best_needs_no_test_scores(client, published):
    """Among these, a probe that had no time for the test images wins only with a clear lead."""
    ranked = sorted(probes(client), key=lambda probe: probe.metrics["cv_loss"])
    late = replace(ranked[0], metrics=ranked[0].metrics | {"test_rows": 0})

    def read(candidate):
        stored = reader(client)(candidate)
        return stored | {"test": stored["test"][:0]} if candidate is late else stored

    for rival, dropped in ((ranked[1], True), (ranked[-1], False)):
        members, _ = choose([rival, late], read, published.truth, settings().part(SelectionRules))
        assert (late not in members.candidates) == dropped == bool(members.test.size)


def test_probes_are_candidates_like_any_other(client, job, cache, tmp_path):
    result = run_json(*job, "--from", write_backbone("net", "test_resnet"), "--figures")
    found, images, answers = probes(client), np.load("new.npy"), np.load("few.npz")["y_test"]
    tested = [one for one in found if "test_accuracy" in one.metrics]
    assert len(tested) == len({one.genome for one in found}) == len(found) > 12
    assert all({"cv_loss", "val_loss"} <= one.metrics.keys() for one in found)
    assert any(one.genome.trunk for one in read_candidates(client, "few"))
    assert result["metrics"]["test_accuracy"] > 0.8
    assert run_json("best", "few")["candidates"] > 12
    notes = run_json("evaluate", "few", "--data", "few.npz")["notes"]
    assert any("trained on 90 of these 120" in note for note in notes)
    assert invoke("report", "few").exit_code == 0
    assert run_json("prune", "few")["metrics"] == pytest.approx(result["metrics"])
    assert_the_best_needs_no_test_scores(client, Published.named("few"))
    shared = [f for f in Path("mlruns").rglob("backbone-*") if "bundle" not in f.parts]
    assert len([file for file in shared if file.is_file()]) == 2

    for folder in ("vit", "net", cache):
        shutil.rmtree(folder)
    table = mlflow.pyfunc.load_model(f"models:/few-candidates/{tested[0].version}").predict(images)
    own = table.iloc[:, 2:].to_numpy()[np.arange(30), answers]
    assert -np.log(own).mean() == pytest.approx(tested[0].metrics["test_loss"], abs=1e-3)
    assert "(cc0-1.0)" in client.get_model_version("few", "1").tags["backbones"]
    again = run_json("search", "--data", "few.npz", *BRIEF[:-2], "--from", "few", "--name", "again")
    assert again["members"] == 1 and probes(client, "again")

    expected = mlflow.pyfunc.load_model(result["model_uri"]).predict(images).iloc[:, 2:]
    assert invoke("export", result["model_uri"], "shipped").exit_code == 0
    file, *_ = ships(f"models:/few-candidates/{found[0].version}", images[:5], "--novelty", "--map")
    assert "): cc0-1.0" in Path(f"{file}.md").read_text()
    shutil.rmtree("mlruns")
    printed = run_process(sys.executable, "-c", STANDS_ALONE, cwd=tmp_path, HF_HUB_OFFLINE="1")
    assert np.allclose(np.array(json.loads(printed))[:, 2:].astype(float), expected, atol=1e-4)


def test_a_job_resumes_the_same_without_its_features_and_on_workers(client, job, cache):
    run_json(*job, "--name", "calm")
    with crash_after(MlflowClient, "create_model_version", 7):
        invoke(*job)
    shutil.rmtree(cache)
    with crash_after(MlflowClient, "create_model_version", 4):
        invoke("resume", "few")
    run_json("resume", "few", "--workers", 2)
    assert fingerprint(client, "few") == fingerprint(client, "calm")


def test_a_fast_device_gets_larger_backbones_and_fine_tunes_on_every_fold(client, job, monkeypatch):
    larger = {write_backbone("net", "test_resnet"): 1e6, "timm/far_too_large": 1e18}
    sizes = replace(PORTFOLIO.probes, backbones=("vit",), larger=larger)
    tuned = replace(PORTFOLIO.fine_tuned, default="vit")
    portfolio = replace(PORTFOLIO, probes=sizes, fine_tuned=tuned)
    monkeypatch.setattr("chimera.job.starts.PORTFOLIO", portfolio)
    timed = [*job[:-2], "--time-limit", "10h", "--members", 6, "--iterations", 0]
    with crash_after(MlflowClient, "create_model_version", 1):
        invoke(*timed, "--name", "grown")
    [grown] = training_jobs(client)
    assert grown.record.settings["from"] == ["scratch", "vit", "net"]

    folded = run_json("gaggle", *timed[1:], "--from", "net")
    published = Published.named(folded["model_uri"])
    tuned = [c for c in published.candidates if c.role == "population" and c.genome.trunk]
    bag, votes = choose(tuned, reader(client), published.truth, settings().part(SelectionRules))
    assert [c.refitted for c in bag.candidates] == [False, *[True] * 5]
    assert votes.shares == pytest.approx([1 / 6] * 6)
    left_out, rows = bag.left_out[0], len(published.truth.train)
    assert left_out.shape == (90, 3) and np.allclose(left_out[rows:], bag.val[0], atol=1e-4)
    assert len({c.metrics["test_loss"] for c in tuned}) == 6
    cheap = settings(max_mflops=1e5).part(SelectionRules)
    assert choose(tuned, reader(client), published.truth, cheap)[0].candidates == tuned[:1]


def test_a_result_keeps_its_operations_and_shuffled_labels_claim_nothing(client, job):
    x, y = bands(150, size=20)
    np.savez("few.npz", x=x, y=np.random.default_rng(0).permutation(y))
    result = run_json(*job, "--max-mflops", 1)
    members = [member.genome for member in networks_of(client, result["model_uri"])]
    assert probes(client) and ensemble_mflops(members) <= 1
    assert any("no better than the majority" in note for note in result["comparison"]["notes"])
    assert max(one.metrics["cv_accuracy"] for one in probes(client)) < 0.5


def test_numbers_are_probed_within_their_range(client, job):
    images, levels = brightness(90)
    np.savez("few.npz", x=images, y=levels)
    run_json(*job, "--test-share", 0, "--iterations", 0)
    best = min(probes(client), key=lambda found: found.metrics["cv_mae"])
    assert best.metrics["cv_mae"] < 10  # guessing gives 37
    model = mlflow.pyfunc.load_model(f"models:/few-candidates/{best.version}")
    assert model.predict(np.full((1, 8, 8), 255, np.uint8)).prediction[0] <= levels.max() + 0.01


def test_a_probes_map_is_empty_where_the_image_is(client):
    """Padding sets a feature map's corners apart, whatever the image shows."""
    images, counts, places = specks(60)
    images[images < 255] = 0
    np.savez("few.npz", x=images, y=counts)
    brief = (*BRIEF, "--iterations", 0, "--no-twins", "--max-params", 100_000)
    run_json("gaggle", "--data", "few.npz", *brief, "--from", write_backbone("net", "test_resnet"))
    np.save("new.npy", np.stack([images[0] * 0, images[at := counts.argmax()]]))
    model = f"models:/few-candidates/{probes(client)[0].version}"
    empty, marked = (np.load(one["map"]) for one in run_json("explain", model, "new.npy")["maps"])
    assert np.abs(empty).max() < 1e-3 * marked.max()
    assert np.abs(np.unravel_index(marked.argmax(), marked.shape) - places[at]).max() <= 12


def test_past_the_rows_of_a_fit_a_result_with_no_probe_is_still_reviewed(client):
    (x, y), (val, answers) = bands(2000), bands(260, 1)
    np.savez(
        "many.npz",
        x_train=x,
        y_train=y,
        x_val=val,
        y_val=answers,
        x_test=val[:9] // 2,
        y_test=answers[:9],
    )
    starts = ("--from", write_backbone("net", "test_resnet"), "--from", "scratch", "--no-twins")
    brief = (*FAST, "--iterations", 0, "--max-epochs", 1, "--augment", "none")
    run_json("search", "--data", "many.npz", *brief, *starts)
    network = candidate_tags(client, "many")["batch1/final1"]["uri"]
    assert Review.of(Published.named(network)).known.all()


def test_a_job_that_was_short_of_time_says_so_first(client, job):
    done = invoke("gaggle", *job[1:3], *job[-2:], "--time-limit", 1)
    needed = int(client.get_model_version("few", "1").tags["short_of_time"])
    first = done.stdout.splitlines()[0]
    assert needed >= 30 and "short of time" in first and "--time-limit" in first
    assert invoke("report", "few").exit_code == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.index(first) < page.index('id="verdict"') and probes(client)
    assert run_json("prune", "few")["short_of_time"] == needed


def test_backbones_of_other_libraries_train_predict_and_ship(client):
    images, labels = bands(60)
    np.savez("few.npz", x=images, y=labels)
    write_transformers("vit", "vit")
    write_open_clip("clip", {"layers": 2, "width": 16, "head_width": 8, "patch_size": 16})
    starts = ("--from", f"vit,clip,{write_backbone('net', 'test_resnet')}(drop_rate={' ' * 300}0)")
    run_json("gaggle", "--data", "few.npz", *ON_THE_NET[2:], "--iterations", 0, *starts)
    joined = next(one for one in probes(client, "few") if one.key.endswith("/joined"))
    pools = {(tap.source.backbone.library, tap.pool) for tap in joined.genome.probe.taps}
    assert {("open_clip", "embedding"), ("transformers", "token")} <= pools
    uri = f"models:/few-candidates/{joined.version}"
    needs = Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text()
    assert all(f"{name}==" in needs for name in ("transformers", "open_clip_torch", "pylibjpeg"))
    file, *_ = ships(uri, images[:5])
    assert "vit (vit): cc-by-4.0" in Path(f"{file}.md").read_text()
