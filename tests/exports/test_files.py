"""An ONNX file in its users' hands: the commands, the card, and the manual's programs."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from chimera.errors import ChimeraError
from chimera.exports.checks import check_onnx
from chimera.store.folders import load_model
from tests.helpers import (
    PAPER_ONE,
    ROOT,
    bands,
    invoke,
    run_json,
    run_process,
    save_image,
)
from tests.shipping import predicted, run_card, ships

pytestmark = pytest.mark.xdist_group("shipped")
NAMES = np.array(["low", "mid```\n# dle", "tôp"])
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys({}))
"""


def coloured(count, seed):
    images, labels = bands(count, seed, size=12)
    return np.stack([images, 255 - images, images // 2], 3), NAMES[labels]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory, empty_database):
    """A model with a threshold, its ONNX file and table, and the answers of its card's program."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("shipped"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_database, folder)}")
        patch.setenv("CHIMERA_CACHE", str(folder / "cache"))
        np.savez("photos.npz", **dict(zip("xy", coloured(240, 0), strict=True)))
        run_json("baseline", "--data", "photos.npz", "--time-limit", "none", *PAPER_ONE[2:5])
        point = run_json("threshold", "photos", "--class", "low", "--specificity", 0.3)
        yield point["model_uri"], *ships(point["model_uri"], coloured(20, 1)[0], "--novelty")


def test_the_file_applies_the_threshold_and_describes_itself(shipped):
    _, _, table, answers = shipped
    said = [answer["names"][answer["prediction"][0]] for answer in answers]
    likeliest = NAMES[table.filter(like="probability").to_numpy().argmax(1)]
    assert said == table.prediction.tolist() != likeliest.tolist()
    session = answers[0]["session"]
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert list(about["outputs"]) == [output.name for output in session.get_outputs()]
    assert "any height" in about["inputs"]["images"]


def test_the_cards_program_scales_a_file_of_16_bits(shipped, tmp_path):
    uri, file, *_ = shipped
    save_image(image := tmp_path / "deep.png", bands(1, size=12)[0][0].astype(np.uint16) * 257)
    found = run_card(card := Path(f"{file}.md"), image)["probabilities"]
    assert np.allclose(found, predicted(uri, image).filter(like="probability"), atol=0.01)
    assert 'reaches the threshold:\n\n    {"low": ' in card.read_text(encoding="utf-8")


def test_cards_have_the_scores_even_away_from_the_store(shipped, client):
    uri, file, *_ = shipped
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{file.parent.parent}/mlflow.db")
        tags = type(client)().get_model_version(*uri.split("/")[1:]).tags
        assert invoke("export", uri, "first").exit_code == 0
    assert invoke("export", "first", "second").exit_code == 0
    value, low = (float(tags[f"test_accuracy{end}"]) for end in ("", "_low"))
    for card in (Path(f"{file}.md"), Path("first/README.md"), Path("second/README.md")):
        text = card.read_text(encoding="utf-8")
        assert f"| Accuracy | {value:.2%} | {low:.2%} to" in text and "\n# dle" not in text
    save_image("image.jpg", coloured(1, 2)[0][0])
    program = re.search(r"^    from pathlib.*?\n(?=\n##)", text, re.DOTALL | re.MULTILINE)[0]
    exec(program.replace("\n    ", "\n").strip(), variables := {})
    assert variables["model"].metadata.metadata["uri"] == uri


def test_predict_and_evaluate_need_neither_torch_nor_mlflow(shipped, tmp_path):
    uri, file, *_ = shipped
    np.savez(data := tmp_path / "new.npz", **dict(zip("xy", coloured(30, 3), strict=True)))
    program = WITHOUT.format(["torch", "mlflow"]) + "from chimera.cli.main import main\n"
    for command in (["predict", file, data], ["evaluate", file, "--data", data, "--json"]):
        program += f"main({list(map(str, command))}, standalone_mode=False)\n"
    printed = run_process(sys.executable, "-c", program, cwd=tmp_path)
    wanted = run_json("evaluate", uri, "--data", data)["metrics"]
    assert json.loads(printed.splitlines()[-1])["metrics"] == pytest.approx(wanted, abs=1e-3)
    assert printed.count("new.npz") >= 30


@pytest.mark.parametrize("language", ["python", "js"])
def test_the_manuals_programs_decide_as_predict_does(shipped, tmp_path, language):
    modules = ROOT / "tests/javascript/node_modules"
    if language == "js" and not (modules.exists() and shutil.which("node")):
        pytest.skip("this needs Node.js, and `make tests/javascript/node_modules`")
    uri, file, *_ = shipped
    page = (ROOT / "docs/exports.md").read_text(encoding="utf-8")
    program = re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]
    (exif := Image.Exif())[0x0112] = 6
    picture = Image.fromarray(coloured(1, 4)[0][0]).resize((50, 35)).convert("RGBA")
    picture.paste((0, 0, 0, 0), (0, 0, 9, 9))
    picture.save(image := tmp_path / "leaf.png", exif=exif)
    shutil.copy(file, tmp_path / "photos.onnx")
    if language == "js":
        (tmp_path / "node_modules").symlink_to(modules)
        (tmp_path / "ask.mjs").write_text(program)
        command = ("node", "ask.mjs")
    else:
        command = (sys.executable, "-c", WITHOUT.format(["torch", "chimera", "cv2"]) + program)
    printed, wanted = run_process(*command, image, cwd=tmp_path), predicted(uri, image)
    index, *probabilities = map(float, re.findall(r"\d[\d.e-]*", printed))
    assert NAMES[int(index)] == wanted.prediction[0]
    assert np.allclose(probabilities, wanted.filter(like="probability").iloc[0], atol=0.01)


def test_the_check_sees_another_decision_and_other_probabilities(shipped):
    uri, file, *_ = shipped
    model, images = load_model(uri), coloured(20, 1)[0][:, None]
    plain, task = model.bundle, model.bundle.task
    for change, fault in (
        ({"task": replace(task, thresholds=(1.0, None, None))}, "decides otherwise"),
        ({"votes": replace(plain.votes, temperature=0.2)}, "probabilities and the model's differ"),
    ):
        model.bundle = replace(plain, **change)
        with pytest.raises(ChimeraError, match=fault):
            check_onnx(model, file, images)


def test_bad_files_and_options_are_refused_with_their_cause(shipped, tmp_path):
    uri, file, *_ = shipped
    image, cut, foreign = file.with_name("0.png"), tmp_path / "cut.onnx", tmp_path / "foreign.onnx"
    cut.write_bytes(file.read_bytes()[:999])
    (model := onnx.load(file)).ClearField("metadata_props")
    onnx.save(model, foreign)
    (notes := tmp_path / "new.onnx.md").write_text("mine")
    np.save(faint := tmp_path / "faint.npy", coloured(2, 5)[0] / 255)
    for arguments, cause in (
        (("predict", cut, image), "no whole ONNX model"),
        (("predict", foreign, image), "Export its model again"),
        (("predict", tmp_path / "none.onnx", image), "no file"),
        (("predict", file, image, "--device", "cuda"), "runs on the CPU"),
        (("predict", file, faint), "the model trained on"),
        (("explain", file, image), "Only `predict` and `evaluate`"),
        (("export", uri, tmp_path / "folder", "--map"), "is for an ONNX file"),
        (("export", uri, tmp_path / "new.onnx"), "new.onnx.md exists"),
    ):
        refusal = invoke(*arguments)
        assert refusal.exit_code == 2 and cause in refusal.stderr, arguments
    assert notes.read_text() == "mine"
