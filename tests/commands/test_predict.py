"""What `predict`, `evaluate` and the served model make of their input. Nothing is trained."""

import base64
import csv
import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from safetensors.torch import save_file

from chimera.runtime.bundle import Bundle, weights_file
from chimera.runtime.network import Network
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.votes import Votes
from tests.data.dicoms import dicom, saved
from tests.data.trees import make
from tests.helpers import dataset, invoke, load, run_json, save_image, small_genome, write_folders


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
        for module in ("commands.explain", "store.folders"):
            monkeypatch.setattr(f"chimera.{module}.load_model", lambda _: Predictor(tmp_path))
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
    for field in ("reading_version", "dtype", "value_range", "white", "proportions", "orientation"):
        del stored["task"][field]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    pages = np.random.default_rng(0).integers(99, size=(2, 16, 16), dtype=np.uint8)
    tifffile.imwrite("two.tif", pages, imagej=True, metadata={"axes": "CYX"})
    model = Predictor(tmp_path)
    wanted = model.predict(pages)["probability_a"].mean()  # its channels were slices
    assert float(predicted("two.tif")[0]["probability_a"]) == pytest.approx(wanted)
    sent = model.predict((tmp_path / "two.tif").read_bytes())
    assert sent["probability_a"][0] == pytest.approx(wanted)


RAMP = np.linspace(0, 255, 256).reshape(16, 16)


@pytest.fixture
def ramps(model_of):
    """A model of 8-bit files from 0 to 255."""
    write_folders("ramps", [np.roll(RAMP, n).astype("u1") for n in range(12)], "ab" * 6)
    return model_of(load("ramps"))


def test_input_in_another_range_is_refused_with_both_ranges(ramps):
    Path("new/a").mkdir(parents=True)
    tifffile.imwrite("new/a/0.tif", (RAMP / 255).astype("f4"))
    cause = "from 0 to 1, but the model trained on 0 to 255"
    for command in (
        ("predict", "model", "new"),
        ("evaluate", "model", "--data", "new"),
        ("explain", "model", "new"),
    ):
        result = invoke(*command)
        assert result.exit_code == 2 and cause in " ".join(result.stderr.split())
    for wrong in (RAMP / 255, RAMP / 64 - 2, (RAMP * 16).astype("u2"), RAMP * 4 - 1000):
        with pytest.raises(ValueError, match=f"{wrong.max():g}, but the model trained on 0 to 255"):
            ramps.predict(wrong[None])


def test_dark_and_blank_images_are_not_refused(ramps):
    dark = (RAMP > 100).astype("u1")
    for image in (dark, dark * 0, dark * 0.0, dark * 3.0, dark.tolist(), RAMP * 1.05):
        assert len(ramps.predict(np.array([image]))) == 1


def test_a_file_of_another_depth_is_scaled(ramps):
    save_image("8.png", RAMP.astype("u1"))
    save_image("16.png", RAMP.astype("u2") * 257)
    shallow, deep = predicted("8.png", "16.png")
    assert shallow["probability_a"] == deep["probability_a"]


def test_a_model_of_values_with_a_unit_refuses_8_bits_and_takes_metal(model_of):
    scans = np.random.default_rng(0).integers(-1000, 400, (12, 16, 16), np.int16)
    model = model_of(dataset(scans, np.arange(12) % 2))
    scans[0, 0, 0] = 30_000
    assert len(model.predict(scans)) == 12
    save_image("8.png", RAMP.astype("u1"))
    with pytest.raises(ValueError, match="0 to 255, but the model trained on -1000 to 399"):
        model.predict(Path("8.png").read_bytes())


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_models_drop_alpha_ignore_windows_and_stretch(model_of, version):
    data = load(make("pets", "{a,b}/#.png"), image_size=16)
    model = model_of(data, reading_version=version, white=None, proportions=None, value_range=None)
    image = RAMP.astype("u1")
    save_image("clear.png", np.dstack([image, image * 0]))
    save_image("wide.png", image.repeat(3, 1))
    saved(dicom(image, bits=8, Modality="DX", WindowCenter=9, WindowWidth=9), Path("window.dcm"))
    wanted = model.predict(image[None])["probability_a"][0]
    for row in predicted("clear.png", "wide.png", "window.dcm"):
        assert float(row["probability_a"]) == pytest.approx(wanted)


def test_a_map_lines_up_with_a_padded_and_turned_input(model_of, monkeypatch):
    model_of(load(make("pets", "{a,b}/#.png"), image_size=16), orientation="RAS")
    monkeypatch.setattr("chimera.commands.explain.evidence", lambda _, rows, __: rows[..., 0] * 1.0)
    volume = np.zeros((2, 16, 8), np.uint8)
    volume[0, 3:6, 1:3] = 200
    nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)[[1, 0, 2, 3]] * [-1, 1, -1, 1]), "v.nii")
    [row] = run_json("explain", "model", "v.nii")["maps"]
    assert np.array_equal(np.load(row["map"]), volume)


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
