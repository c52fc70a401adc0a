"""From a folder of images to a served model."""

import base64
import io
import json
import sys
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

from tests.helpers import (
    FAST,
    ROOT,
    bands,
    invoke,
    load,
    run_json,
    run_process,
    save_image,
    write_folders,
)
from tests.servers import server

NAMES = np.array(["<b>x", "=SUM(A1)", "o'clock"])
STANDS_ALONE = """
import sys
sys.modules["chimera"] = None
import mlflow, numpy
print(mlflow.pyfunc.load_model("shipped").predict(numpy.load("new.npy")).to_json(orient="records"))
"""


def probabilities(table):
    return pd.DataFrame(table)[[f"probability_{name}" for name in NAMES]].to_numpy()


def write_awkward(images):
    """Files that decoders disagree on, in the order in which `odd` is read."""
    (exif := Image.Exif())[0x0112] = 6
    save_image("odd/a/0.jpg", images[0], exif=exif)
    save_image("odd/a/1.png", np.dstack([images[1], images[1, ..., 0]]))
    save_image("odd/a/2.gif", images[2])
    save_image("odd/b/3.png", images[3, ..., 0])
    save_image("odd/b/4.webp", images[4])
    tifffile.imwrite("odd/b/5.tif", images[5].transpose(2, 0, 1), photometric="rgb", planarconfig=2)
    return sorted(Path("odd").glob("*/*"))


def test_the_cli_pyfunc_http_onnx_and_torch_give_the_same_probabilities(client, tmp_path):
    def colour(images):
        return np.stack([images, 255 - images, images // 2], 3)

    (images, labels), (new, new_labels) = bands(240, size=12), bands(30, seed=1, size=12)
    write_folders("photos", colour(images), NAMES[labels])
    files = write_folders("new", new := colour(new), NAMES[new_labels])
    (exif := Image.Exif())[0x0112] = 6
    save_image(f"new/{files[0]}", np.rot90(new[0]), exif=exif)
    np.save("new.npy", new)
    result = run_json("gaggle", "--data", "photos", *FAST, "--min-members", 2)
    assert result["members"] >= 2

    model = mlflow.pyfunc.load_model("models:/photos@champion")
    wanted = probabilities(model.predict(new))
    accuracy = np.mean(wanted.argmax(1) == new_labels)
    scored = run_json("evaluate", "photos", "--data", "new")["metrics"]
    assert 0.7 < accuracy == pytest.approx(scored["accuracy"]) and scored["accuracy_low"] < accuracy
    assert "Recall of <b>x" in invoke("evaluate", "photos", "--data", "new").stdout

    printed = invoke("predict", "photos", *(f"new/{file}" for file in files)).stdout
    found = {"cli": probabilities(pd.read_csv(io.StringIO(printed)))}
    for out in ("shipped", "model.onnx"):
        assert invoke("export", "photos", out).exit_code == 0
        assert "exists" in invoke("export", "photos", out).stderr
    assert str(ROOT).encode() not in (tmp_path / "shipped/data/model.pt2").read_bytes()
    planes = new.transpose(0, 3, 1, 2).astype(np.float32)
    found["onnx"], *_ = onnxruntime.InferenceSession("model.onnx").run(None, {"images": planes})
    module = mlflow.pytorch.load_model("shipped")
    found["torch"] = (
        torch.cat([module(part) for part in torch.tensor(planes).split([1, 29])]).detach().numpy()
    )
    printed = run_process(
        sys.executable,
        "-c",
        STANDS_ALONE,
        cwd=tmp_path,
        MLFLOW_ALLOW_PICKLE_DESERIALIZATION="false",
    )
    found["alone"] = probabilities(json.loads(printed))

    encoded = [base64.b64encode((tmp_path / "new" / file).read_bytes()).decode() for file in files]
    odd = write_awkward(new)
    as_trained = probabilities(model.predict(np.array(load("odd", image_size="12").images)))
    printed = invoke("predict", "photos", *odd).stdout
    assert probabilities(pd.read_csv(io.StringIO(printed))) == pytest.approx(as_trained, abs=1e-4)
    command = "mlflow models serve -m models:/photos@champion --env-manager local --host 127.0.0.1"
    with server(*command.split(), cwd=tmp_path) as post:
        for at, body in enumerate(
            (
                {"inputs": new.tolist()},
                {"inputs": {"image": encoded}},
                {"instances": [{"image": one} for one in encoded]},
                {"dataframe_records": [{"image": one} for one in encoded]},
                {"dataframe_split": {"columns": ["image"], "data": [[one] for one in encoded]}},
            )
        ):
            found[f"http{at}"] = probabilities(post("invocations", **body)["predictions"])
        sent = {"image": [base64.b64encode(file.read_bytes()).decode() for file in odd]}
        served = probabilities(post("invocations", inputs=sent)["predictions"])
        assert served == pytest.approx(as_trained, abs=1e-4)
        refusal = post(
            "invocations", dataframe_records=[{"image": str(tmp_path / "new" / files[0])}]
        )
        assert refusal["status"] == 400 and "row 0" in refusal["text"]
    for way, given in found.items():
        assert given == pytest.approx(wanted, abs=1e-4), way
