"""The loop after a first job, against a tracking server: audit, threshold, trust and grow."""

import io
import shutil
import socket
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from tests.backbones import write_backbone
from tests.helpers import FAST, PAPER_ONE, bands, invoke, run_json, save_image, write, write_folders
from tests.servers import tracking_server

BRIEF = [*FAST, "--max-epochs", 1, "--members", 2, "--iterations", 0]


def marked(count, seed):
    """Noise, and in every second image a small bright square. Also where that is."""
    rng = np.random.default_rng(seed)
    images, places = rng.normal(90, 15, (count, 24, 24)), rng.integers(3, 21, (count, 2))
    for image, (y, x) in zip(images[1::2], places[1::2], strict=True):
        image[y - 2 : y + 2, x - 2 : x + 2] += 120
    images -= images.mean((1, 2), keepdims=True) - rng.uniform(80, 110, (count, 1, 1))
    return (
        images.clip(0, 255).astype(np.uint8),
        np.array(["plain", "marked"] * (count // 2)),
        places,
    )


def predicted(*arguments):
    found = invoke("predict", *arguments)
    assert found.exit_code == 0, found.stderr
    return pd.read_csv(io.StringIO(found.stdout))


def peaks_on_marks(model):
    images, _, places = marked(16, 9)
    np.save("new.npy", images[1::2].repeat(2, 1).repeat(2, 2))
    maps = [np.load(one["map"]) for one in run_json("explain", model, "new.npy")["maps"]]
    assert {found.shape for found in maps} == {Image.open("maps/new_0.png").size} == {(48, 48)}
    peaks = np.array([np.unravel_index(found.argmax(), found.shape) for found in maps])
    return (np.abs(peaks / 2 - places[1::2]).max(1) <= 3).mean()


def test_the_loop(tmp_path, monkeypatch, empty_database):
    monkeypatch.chdir(tmp_path)
    shutil.copy(empty_database, tmp_path)
    images, labels, _ = marked(160, 0)
    given = labels.copy()
    given[:8] = labels[1:9]
    files = write_folders("parts", images[:130], given[:130])
    shutil.copy(f"parts/{files[20]}", "parts/plain/=copy.png")
    job = ("gaggle", "--data", "parts", *BRIEF, "--from", write_backbone("net", "test_resnet"))
    job += ("--upload-weights",)
    with tracking_server(tmp_path) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        first = run_json(*job)
        stored = mlflow.MlflowClient().get_run(first["run_id"])
        assert "model" not in stored.data.params and "population" in stored.data.params

        assert run_json("audit", "parts")["duplicates"] == 1
        before = pd.read_csv("audit.csv").set_index("input")
        wrong = before.index.isin([f"parts/{file}" for file in files[:8]])
        assert len(before) == 131 and roc_auc_score(wrong, before.label_doubt) > 0.95
        assert before.duplicate_of.dropna().tolist() == [f"parts/{files[20]}"]

        point = run_json("threshold", "parts", "--class", "marked", "--sensitivity", 0.97)
        said = predicted(point["model_uri"], *before.index[before.split == "test"])
        assert (
            (said.prediction == "marked") == (said.probability_marked >= point["threshold"])
        ).all()
        found = (said.prediction[said.input.str.contains("marked")] == "marked").mean()
        assert point["test"]["sensitivity_low"] < found == point["test"]["sensitivity"]
        assert "too few positives" in point["notes"][0] and not point["champion"]

        np.save("odd.npy", odd := bands(20, size=24)[0])
        np.save("usual.npy", images[130:])
        assert "novelty" not in predicted("parts", "odd.npy")
        assert (predicted("parts", "usual.npy", "--novelty").novelty > 0.95).mean() < 0.2
        model = mlflow.pyfunc.load_model("models:/parts@champion")
        assert (model.predict(odd, params={"novelty": True}).novelty > 0.95).all()
        assert peaks_on_marks("parts") > 0.8

        shutil.rmtree("parts")
        write_folders("parts", images, labels)
        second = run_json(*job)
        assert "Most doubted" in invoke("audit", second["model_uri"]).stdout
        after = pd.read_csv("audit.csv").set_index("input").rename(lambda name: Path(name).stem)
        old = before.split.rename(lambda name: Path(name).stem).drop("=copy")
        assert after.split[old.index].equals(old) and second["champion"]
        both = run_json("compare", first["model_uri"], "parts")
        assert both["rows"] == (old == "test").sum()
        assert both["difference_low"] <= both["difference"] <= both["difference_high"]
        assert both["b"]["metrics"]["loss"] < both["a"]["metrics"]["loss"] and both["b"]["mflops"]
        [name] = run_json("list")["models"]
        assert (name["champion"], name["versions"]) == (second["model_uri"], 3)
        for command in (["list"], ["compare", "parts", point["model_uri"]], ["report", "parts"]):
            assert invoke(*command).exit_code == 0


def test_networks_from_scratch_are_audited_and_explained_too(client):
    images, labels, _ = marked(200, 0)
    labels[:10] = labels[1:11]
    np.savez("m.npz", x=images, y=labels)
    run_json("search", "--data", "m.npz", *FAST, "--from", "scratch", "--iterations", 0)
    assert peaks_on_marks("m") > 0.8
    # The data has since gained an image, which is first, and its labels have changed.
    np.savez("m.npz", x=np.concatenate([images[:1] // 2, images]), y=np.arange(201) % 2)
    assert not run_json("audit", "m")["notes"]
    table = pd.read_csv("audit.csv")
    assert table.input[7] == "m.npz[8]" and roc_auc_score(table.index < 10, table.label_doubt) > 0.9
    np.save("odd.npy", bands(10, size=24)[0])
    assert (predicted("m", "odd.npy", "--novelty").novelty > 0.95).all()
    Path("m.npz").unlink()
    assert "No data at" in run_json("audit", "m")["notes"][0]

    save_image("mine/a.png", images[0])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in (
            (("explain", "m", "mine/a.png", "--output", "mine"), "is no earlier map"),
            (("threshold", "m", "--class", "x", "--precision", 0.9), "no class 'x'"),
            (("threshold", "m", "--class", "plain"), "Give one of"),
            (("predict", "m", "odd.npy", "--interval"), "only a model of numbers"),
            (("compare", "m", "absent"), "no candidate or ensemble"),
            (("ui", "--port", taken.getsockname()[1]), f"{taken.getsockname()[1]} is in use"),
        ):
            refusal = invoke(*arguments)
            assert refusal.exit_code == 2 and cause in refusal.stderr


def test_repeats_are_pooled_and_sites_scored_apart(client):
    images, labels = bands(90, noise=10)
    files = write_folders(".", images + np.uint8(30) * labels[:, None, None].astype("u1"), labels)
    rows = (f"{file},{file[0]},{'ab'[n < 30]}\n" for n, file in enumerate(files))
    write("t.csv", "path,label,site\n" + "".join(rows))
    result = run_json("baseline", "--data", "t.csv", *PAPER_ONE, "--repeats", 2, "--final")
    metrics, repeats = result["metrics"], result["repeats"]
    assert (metrics["pooled_rows"], metrics["test_rows"], result["champion"]) == (36, 0, True)
    assert metrics["pooled_accuracy"] == pytest.approx(np.mean(repeats["values"]["test_accuracy"]))
    assert result["comparison"]["shortcuts"] == ["mean brightness"]
    assert invoke("report", "t").exit_code == 0
    page = Path("report.html").read_text()
    assert all(text in page for text in ("Pooled over 36", "on all images", "Remove the shortcut"))
    sites = run_json("evaluate", "t", "--data", "t.csv", "--by", "site")["groups"]
    assert {name: found["rows"] for name, found in sites.items()} == {"a": 60, "b": 30}
