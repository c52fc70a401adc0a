"""What `predict`, `evaluate` and the served model make of their input. Nothing is trained."""

import base64
import csv
import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from safetensors.torch import save_file

from chimera.runtime.bundle import Bundle, weights_file
from chimera.runtime.network import Network
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.votes import Votes
from tests.data.trees import make
from tests.helpers import invoke, load, run_json, save_image, small_genome


@pytest.fixture
def model_of(tmp_path, monkeypatch):
    """Makes an untrained model of some data, which the commands then load under any name."""
    monkeypatch.chdir(tmp_path)

    def build(data, **changes):
        torch.manual_seed(0)
        genome = small_genome(task := replace(data.task, **changes))
        save_file(Network(genome).state_dict(), weights_file(0))
        votes = Votes(np.ones((1, len(task.names))))
        Bundle(task, (genome,), votes, data.hashes[data.rows["train"]]).save(tmp_path)
        for command in ("predict", "evaluate"):
            loader = f"chimera.commands.{command}.load_model"
            monkeypatch.setattr(loader, lambda _: Predictor(tmp_path))
        return Predictor(tmp_path)

    return build


def predicted(*inputs):
    result = invoke("predict", "model", *inputs)
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout_bytes.decode(), newline="")))


def test_one_file_has_the_same_pixels_in_training_in_predict_and_in_a_request(model_of, tmp_path):
    images = np.random.default_rng(0).integers(99, size=(8, 5, 16, 16), dtype=np.uint16)
    for n, image in enumerate(images):
        (folder := tmp_path / "bands" / "ab"[n // 4]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{n}.tif", image, imagej=True, metadata={"axes": "CYX"})
    model = model_of(data := load("bands"))
    assert np.array_equal(data.images, images.transpose(0, 2, 3, 1))
    wanted = model.predict(np.array(data.images))["probability_a"].tolist()
    sent = [base64.b64encode(f.read_bytes()).decode() for f in sorted(tmp_path.glob("bands/*/*"))]
    assert model.predict({"image": sent})["probability_a"].tolist() == wanted
    for path in ("bands", shutil.make_archive("bands", "zip", "bands")):
        assert [float(row["probability_a"]) for row in predicted(path)] == pytest.approx(wanted)
    assert [row["input"] for row in predicted("bands", "--exclude", "a", "--include", "5.*")] == [
        "bands/b/5.tif"
    ]


def test_a_model_of_the_first_format_decodes_as_it_was_trained(model_of, tmp_path):
    model_of(load(make("pets", "{a,b}/#.png"), image_size=16))
    stored = json.loads((tmp_path / "model.json").read_text()) | {"format": 1}
    for field in ("reading_version", "dtype", "value_range"):
        del stored["task"][field]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    pages = np.random.default_rng(0).integers(99, size=(2, 16, 16), dtype=np.uint8)
    tifffile.imwrite("two.tif", pages, imagej=True, metadata={"axes": "CYX"})
    model = Predictor(tmp_path)
    wanted = model.predict(pages)["probability_a"].mean()  # its channels were slices
    assert float(predicted("two.tif")[0]["probability_a"]) == pytest.approx(wanted)
    sent = model.predict((tmp_path / "two.tif").read_bytes())
    assert sent["probability_a"][0] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("factor", "dtype"), [(257, "u2"), (1 / 255, "f4"), (0.5, "u1"), (0, "u1")]
)
def test_input_in_another_unit_gets_a_warning(model_of, caplog, monkeypatch, factor, dtype):
    model = model_of(load(make("pets", "{a,b}/#.png"), image_size=16))
    image = (np.linspace(0, 255, 256).reshape(16, 16) * factor).astype(dtype)
    Path("new/a").mkdir(parents=True)
    tifffile.imwrite("new/a/0.tif", image)
    low, high, _ = model.bundle.task.value_range
    warning = f"from 0 to {image.max():g}, but the model trained on {low:g} to {high:g}"
    said = [
        invoke("predict", "model", "new").stderr,
        " ".join(run_json("evaluate", "model", "--data", "new")["notes"]),
    ]
    monkeypatch.setattr("chimera.runtime.ranges.log.handlers", [caplog.handler])
    model.predict(image[None])
    assert [warning in text for text in (*said, caplog.text)] == [dtype != "u1"] * 3


def test_evaluate_counts_unknown_classes_and_images_from_training(model_of):
    model_of(data := load(make("pets", "{cat,dog}/#.png"), image_size=16))
    before = run_json("evaluate", "model", "--data", "pets")
    found = run_json("evaluate", "model", "--data", make("pets", "ant/#.png"))
    assert found["rows"] == 18 and found["recall"] == before["recall"] | {"ant": 0}
    assert found["metrics"]["accuracy"] == pytest.approx(before["metrics"]["accuracy"] * 12 / 18)
    _, unknown, trained = found["notes"]
    assert "cannot get 6 of the 18 rows right" in unknown
    assert f"trained on {len(data.rows['train'])} of these 18" in trained
    alone = run_json("evaluate", "model", "--data", make("new", "cat/{p1,p2}/#.png"))
    assert list(alone["recall"]) == ["cat"] and not any("rows" in n for n in alone["notes"])


def test_odd_names_keep_their_rows(model_of):
    model_of(load(make("pets", "{a\rb,c\r}/#.png"), image_size=16))
    save_image(os.fsdecode(b"new/caf\xe9.png"), np.zeros((4, 4), np.uint8))
    [row] = predicted("new")
    assert row["input"] == "new/caf\\xe9.png" and row["prediction"] in ("a\rb", "c\r")
    assert float(row["probability_a\rb"]) + float(row["probability_c\r"]) == pytest.approx(1)
