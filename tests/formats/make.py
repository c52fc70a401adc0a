"""Store what this release writes, as `KIND-N.tar.xz`. Released archives are never remade.

Usage: python -m tests.formats.make format|anomalies|libraries N
"""

import json
import os
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import mlflow
import numpy as np

from tests.backbones import ON_THE_NET, write_backbone, write_open_clip, write_transformers
from tests.helpers import (
    FAST,
    RANGE_TESTED,
    bands,
    candidate_tags,
    invoke,
    run_json,
    specks,
    started,
    wait_for_candidates,
)
from tests.regions import discs, write_discs


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if "pycache" in entry.name else entry


def folds_and_students(images):
    start = ("--from", write_backbone("net", "test_resnet"), "--iterations", 0, "--max-epochs", 1)
    ample = ("--time-limit", "10h", "--members", 6)
    run_json("gaggle", "--data", "bands.npz", *FAST, *start, *ample, "--name", "folded")
    tags = candidate_tags(mlflow.MlflowClient(), "folded")
    np.save("more.npy", bands(30, 1)[0])
    job = ("distil", "folded", *FAST, "--unlabelled", "more.npy", "--augment", "hflip")
    uris = (
        run_json(*job, *start, "--name", "student")["model_uri"],
        next(found["uri"] for key, found in tags.items() if key.endswith("/fold1")),
    )
    tables = {uri: mlflow.pyfunc.load_model(uri).predict(images[:10]) for uri in uris}
    Path("taught.json").write_text(json.dumps({k: v.to_dict("list") for k, v in tables.items()}))
    with started(*job, "--max-params", 3000, "--name", "pupil", cwd=".") as process:
        wait_for_candidates(process, 4)


def outlines():
    write_discs(Path("discs"))
    brief = ("--time-limit", "none", "--iterations", 0, "--max-epochs", 3, "--from", "net")
    uri = run_json("gaggle", "--data", "discs", *brief, "--name", "outlined")["model_uri"]
    table = mlflow.pyfunc.load_model(uri).predict(discs(50)[0][None])
    Path("outlined.json").write_text(json.dumps({uri: table.to_dict("list")}))


def anomalies():
    images, flags, _ = specks(80)
    np.savez("specks.npz", x=images, y=flags)
    Path("fix.csv").write_text("input,label,action\nspecks.npz[0],,exclude\n")
    write_backbone("net", "test_resnet")
    job = ("gaggle", "--data", "specks.npz", "--normal", 0, "--corrections", "fix.csv")
    uri = run_json(*job, *ON_THE_NET, "--max-mflops", 20, "--iterations", 0)["model_uri"]
    table = mlflow.pyfunc.load_model(uri).predict(images[:10, ::-1])  # mirrored, and so new
    Path("expected.json").write_text(json.dumps(table.to_dict("list")))


def libraries():
    """A result, a probe on each backbone, each backbone fine-tuned, and an ONNX file."""
    images, labels = bands(60)
    np.savez("bands.npz", x=images, y=labels)
    for kind in ("vit", "resnet"):
        write_transformers(kind, kind)
    write_open_clip("clip", {"layers": 4, "width": 16, "head_width": 8, "patch_size": 16})
    uris = []
    for name in ("vit", "resnet", "clip"):
        job = ("--data", "bands.npz", *ON_THE_NET[2:], "--name", f"{name}-tuned")
        uris.append(run_json("baseline", *job, "--model", name, "--pretrained")["model_uri"])
    job = ("--data", "bands.npz", *ON_THE_NET[2:], "--iterations", 0, "--from", "vit,resnet,clip")
    uris.append(run_json("gaggle", *job)["model_uri"])
    tags = candidate_tags(mlflow.MlflowClient(), "bands")
    uris += [found["uri"] for key, found in tags.items() if key.endswith("/joined")]
    tables = {uri: mlflow.pyfunc.load_model(uri).predict(images[:10]) for uri in uris}
    assert invoke("export", uris[0], "vit.onnx").exit_code == 0
    tables["vit.onnx"] = tables[uris[0]]
    Path("expected.json").write_text(json.dumps({k: v.to_dict("list") for k, v in tables.items()}))


def everything_else():
    images, labels = bands(200)
    np.savez("bands.npz", x=images, y=np.array(["top", "middle", "low"])[labels])
    job = ("gaggle", "--data", "bands.npz", "--max-params", 3000)
    run_json(*job, *FAST, "--name", "finished", "--figures", "--disk-budget", 0)
    for name, options in (("unfinished", RANGE_TESTED), ("timed", ["--time-limit", "25s"])):
        with started(*job, *options, "--name", name, cwd=".") as process:
            wait_for_candidates(process, 4)  # and then it is killed
    assert invoke("export", "finished", "exported").exit_code == 0
    table = mlflow.pyfunc.load_model("models:/finished@champion").predict(images[:10])
    Path("expected.json").write_text(json.dumps(table.to_dict("list")))
    starts = ("--from", write_backbone("vit", "test_vit"), "--iterations", 0, "--max-epochs", 1)
    run_json("gaggle", "--data", "bands.npz", *FAST, *starts, "--members", 2, "--name", "read")
    tables = {
        uri: mlflow.pyfunc.load_model(uri).predict(images[:10]).to_dict("list")
        for uri in (
            "models:/read@champion",
            *(t["uri"] for t in candidate_tags(mlflow.MlflowClient(), "read").values()),
        )
    }
    Path("read.json").write_text(json.dumps(tables))
    folds_and_students(images)
    outlines()


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name("{}-{}.tar.xz".format(*sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        {"format": everything_else, "anomalies": anomalies, "libraries": libraries}[sys.argv[1]]()
        with tarfile.open(target, "x:xz") as file:
            for pattern in ("*.np?", "*.json", "*.csv", "*.onnx", "ml*", "exported"):
                for path in Path().glob(pattern):
                    file.add(path, filter=anonymous)
