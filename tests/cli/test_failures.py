"""A failure of the disk, the store or the memory gives one message, and loses nothing."""

import json
import os
import shutil
import signal
import stat
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import psutil
import pytest
import torch
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from sqlalchemy import Engine, event

from chimera.commands import ui
from chimera.exports import onnx_file
from chimera.runtime.pyfunc import Predictor
from chimera.store import registry
from chimera.store.folders import load_model
from chimera.store.models import delete_weights
from chimera.store.registry import model_id_of
from tests.helpers import bands, disk_full_past, invoke, run_json

pytestmark = pytest.mark.xdist_group("failures")
JOB = ("baseline", "--data", "bands.npz", "--recipe", "paper", "--max-epochs", 1, "--no-figures")


def work_in(folder, patch):
    patch.chdir(folder)
    _artifact_repos_cache.clear()  # by run id, and the copies of a store share those
    patch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="module")
def trained(empty_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    shutil.copy(empty_database, folder)
    with pytest.MonkeyPatch.context() as patch:
        work_in(folder, patch)
        patch.setenv("CHIMERA_CACHE", str(tmp_path_factory.mktemp("cache")))
        images, labels = bands(200)
        np.savez("bands.npz", x=images, y=labels)
        run_json(*JOB)
        mlflow.artifacts.download_artifacts("models:/bands/1", dst_path="shipped")
    return folder


@pytest.fixture
def store(trained, tmp_path, monkeypatch):
    """A copy of that store, in the working folder, whose name MLflow would read as `a b%`."""
    work_in(folder := shutil.copytree(trained, tmp_path / "a%20b%25"), monkeypatch)
    assert "moved here" in invoke("doctor", "--fix").stdout
    return folder


@contextmanager
def on_every_connection(change):
    event.listen(Engine, "engine_connect", change)
    try:
        yield
    finally:
        event.remove(Engine, "engine_connect", change)


def refused(code, *arguments):
    result = invoke(*arguments)
    assert result.exit_code == code and "Traceback" not in result.stderr, result.stderr
    assert result.stderr.count("Error: ") == 1
    return result.stderr


def test_a_full_disk_leaves_the_earlier_output(store):
    Path("out.csv").write_text("earlier")
    before = sorted(store.iterdir())
    for command in (
        ("predict", "shipped", "bands.npz", "--output", "out.csv"),
        ("export", "shipped", "new"),
    ):
        with disk_full_past(5000):
            assert "the disk is full" in refused(1, *command)
    assert Path("out.csv").read_text() == "earlier" and sorted(store.iterdir()) == before


def test_an_output_keeps_its_link_and_its_rights_and_may_be_a_pipe(store):
    predict = ("predict", "shipped", "bands.npz", "--output")
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    assert invoke(*predict, "link.csv").exit_code == 0 and Path("link.csv").is_symlink()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    piped = []
    reader = threading.Thread(target=lambda: piped.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    invoke(*predict, "pipe")
    reader.join(30)
    assert piped == [Path("private.csv").read_text()] and piped[0].count("\n") == 201


@pytest.mark.parametrize("command", [JOB, ("prune", "bands"), ("best", "bands")])
def test_a_read_only_store(store, command):
    def forbid_writes(connection):  # a file's rights would not hold back root
        connection.connection.execute("PRAGMA query_only = ON")

    with on_every_connection(forbid_writes):
        assert "cannot be written to" in refused(1, *command)
        assert invoke("predict", "bands", "bands.npz").exit_code == 0


def test_a_full_store(store):
    def cap_pages(connection):  # SQLite then fails as it does on a full disk
        connection.connection.execute("PRAGMA max_page_count = 1")

    with on_every_connection(cap_pages):
        assert "--free-space" in refused(1, *JOB, "--name", "more")


@pytest.mark.parametrize("lost", ["predictions.npz", "member-0.safetensors", "truth.npz"])
@pytest.mark.parametrize("cut_short", [False, True])
def test_lost_artifacts_are_named_and_doctor_finds_them(store, lost, cut_short):
    assert invoke("doctor").exit_code == 0
    for file in store.glob(f"mlruns/**/{lost}"):
        os.truncate(file, file.stat().st_size // 2) if cut_short else file.unlink()
    assert "chimera doctor" in refused(1, "prune", "bands")
    found = invoke("doctor", "--fix")
    assert found.exit_code == 1 and lost in found.stdout


def test_a_store_that_has_lost_all_its_files(store):
    shutil.rmtree("mlruns")
    for command in (("report", "bands"), ("resume", "bands"), ("export", "bands", "out")):
        assert "chimera doctor" in invoke(*command).stderr
    assert "models:/bands/1: MLmodel" in invoke("doctor").stdout


@pytest.mark.parametrize(
    "file", ["MLmodel", "data/bundle/model.json", "data/bundle/member-0.safetensors"]
)
def test_a_half_copied_export(store, file):
    path = Path("shipped", file)
    for spoil in (lambda: os.truncate(path, 20), path.unlink):
        spoil()
        for command in (("predict", "shipped", "bands.npz"), ("export", "shipped", "again")):
            said = refused(2, *command)
            assert "Copy or export it again" in said and "disk-budget" not in said


def test_an_error_of_the_bucket(store, monkeypatch):
    """MLflow passes on the errors of boto3, which derive from Exception alone."""

    def deny(*_):
        raise type("ClientError", (Exception,), {"__module__": "botocore.exceptions"})(
            "AccessDenied"
        )

    monkeypatch.setattr(LocalArtifactRepository, "_is_directory", deny)
    said = refused(1, "prune", "bands")
    assert "AccessDenied" in said and "credentials" in said


@pytest.mark.parametrize(
    "text",
    [
        "could not create a primitive",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.",  # on Windows
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes.",
    ],
)
def test_running_out_of_memory_names_what_helps(store, monkeypatch, text):
    def fail(*_):
        raise RuntimeError(text)

    monkeypatch.setattr(torch.nn.Conv2d, "_conv_forward", fail)
    assert "--image-size" in refused(1, *JOB)
    assert "memory ran out" in refused(1, "predict", "bands", "bands.npz")


def test_ctrl_c_after_the_training_keeps_the_result_and_exits_with_130(store, monkeypatch):
    monkeypatch.setattr(registry, "crown", lambda *_: signal.raise_signal(signal.SIGINT))
    done = invoke(*JOB, "--promote", "--json")
    assert done.exit_code == 130 and json.loads(done.stdout)["model_uri"] == "models:/bands/2"
    assert invoke("doctor").stdout == "The store is sound.\n"


def test_a_bug_keeps_its_traceback(store, monkeypatch):
    def fail(*_):
        raise RuntimeError("could not create a primitive descriptor for a convolution")

    monkeypatch.setattr(Predictor, "table", fail)
    with pytest.raises(RuntimeError, match="descriptor"):
        invoke("predict", "bands", "bands.npz")


def test_percent_signs_in_a_moved_store(store):
    assert invoke("doctor").stdout == "The store is sound.\n"
    (elsewhere := store.parent / "elsewhere").mkdir()  # MLflow's loader misreads such a folder
    model = mlflow.pyfunc.load_model("models:/bands@champion", dst_path=str(elsewhere))
    assert len(model.predict(bands(2)[0])) == 2
    assert invoke("predict", store / "shipped", "bands.npz").exit_code == 0
    client = mlflow.MlflowClient()
    delete_weights(client, model_id_of(client.get_model_version("bands-candidates", 1)))
    assert len(list(store.rglob("mlruns/**/*.safetensors"))) == 1


def test_a_new_store_is_closed_before_its_rename_and_may_have_percent_signs(tmp_path, monkeypatch):
    replace, still_open = Path.replace, []

    def watched(draft, place):
        still_open.append([f for f in psutil.Process().open_files() if f.path == str(draft)])
        return replace(draft, place)

    (folder := tmp_path / "50%25 a%20b").mkdir()
    work_in(folder, monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched)
        address = invoke("init").stdout.strip()
    assert still_open == [[]]
    assert invoke("doctor").stdout == "The store is sound.\n"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    np.savez("bands.npz", **dict(zip("xy", bands(), strict=True)))
    assert run_json(*JOB)["champion"] and invoke("doctor").stdout == "The store is sound.\n"
    assert list(tmp_path.iterdir()) == [folder] and any(folder.glob("mlruns/**/MLmodel"))


def test_a_large_onnx_export_keeps_its_weights_beside_it(store, monkeypatch):
    monkeypatch.setattr(onnx_file, "_MOST_INLINE", 1000)
    Path("taken.onnx.data").touch()
    assert "taken.onnx.data exists" in refused(2, "export", "shipped", "taken.onnx")
    assert "big.onnx.data" in invoke("export", "shipped", "out/big.onnx").stderr
    assert Path("out/big.onnx.data").stat().st_size > Path("out/big.onnx").stat().st_size
    images = bands(2)[0]
    session = onnxruntime.InferenceSession("out/big.onnx")
    found, *_ = session.run(None, {"images": images[:, None].astype(np.float32)})
    wanted = load_model("shipped").predict(images).filter(like="probability_")
    assert found == pytest.approx(wanted.to_numpy(), abs=1e-4)


def test_the_server_gives_the_reason_for_a_400_and_not_the_request(trained):
    from mlflow.pyfunc import scoring_server

    model = mlflow.pyfunc.load_model(str(trained / "shipped"))
    with pytest.raises(ValueError, match="row 0"):
        model.predict([b"junk"])
    with pytest.raises(mlflow.MlflowException) as caught:
        body = json.dumps({"inputs": {"image": ["anVuayEh" * 1000]}})
        scoring_server.invocations(body, "application/json", model, None)
    answer = json.loads(caught.value.serialize_as_json())
    assert caught.value.get_http_status_code() == 400 and answer["error_code"] == "BAD_REQUEST"
    assert answer["message"].startswith("row 0 cannot be used") and "anVu" not in str(answer)


def test_on_windows_the_ui_runs_as_a_child(monkeypatch):
    monkeypatch.setattr(ui.platform, "system", lambda: "Windows")
    with pytest.raises(SystemExit, match="7"):
        ui.become([sys.executable, "-c", "import os; exit(int(os.environ['CODE']))"], {"CODE": "7"})
