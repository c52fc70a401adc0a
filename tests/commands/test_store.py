"""The disk budget, `doctor`, and stores that are shared or remote."""

import shutil
import signal
import sqlite3
from contextlib import ExitStack, contextmanager
from pathlib import Path

import mlflow
import pytest
from mlflow import MlflowClient
from sqlalchemy import Engine, event

from chimera.errors import InputError
from chimera.store.candidates import read_candidates
from chimera.store.ground_truth import GroundTruth, log_input
from chimera.store.jobs import job_run
from chimera.store.models import read_predictions
from chimera.store.runs import Run
from chimera.store.store import open_store
from experiments.stress import fingerprint
from tests.helpers import (
    FAST,
    PAPER,
    bands,
    crash_after,
    dataset,
    invoke,
    run_json,
    started,
    wait_for_candidates,
)
from tests.servers import breaking_proxy, free_port, server

SERVER = ("mlflow", "server", "--workers", "1", "--host", "127.0.0.1")


@pytest.mark.parametrize("options", [PAPER, FAST])
def test_past_the_budget_only_rejected_candidates_lose_weights(client, bands_file, options):
    run_json("gaggle", "--data", bands_file, *options, "--name", "roomy")
    run_json("gaggle", "--data", bands_file, *options, "--disk-budget", 0)
    found, roomy = (read_candidates(client, name) for name in ("bands", "roomy"))
    assert [c.trial.val_loss for c in found] == [c.trial.val_loss for c in roomy]
    dropped = [c for c in found if not c.weight_bytes]
    assert dropped and {c.role for c in dropped} == {"rejected"}
    assert all(c.weight_bytes for c in roomy)
    assert len(read_predictions(client, dropped[0].model_id)["val"])
    uri = f"models:/bands-candidates/{dropped[0].version}"
    with pytest.raises(FileNotFoundError, match="disk budget"):
        mlflow.pyfunc.load_model(uri)
    for command in (("predict", uri, bands_file), ("search", "--data", bands_file, "--from", uri)):
        refusal = invoke(*command)
        assert refusal.exit_code == 2 and "disk budget" in refusal.stderr
    pruned = run_json("prune", "bands", "--method", "greedy")
    assert pruned["candidates"] == len(found) - len(dropped)


def test_freeing_space_spares_members_and_unfinished_jobs(client, bands_file):
    job = ("gaggle", "--data", bands_file, *PAPER)
    run_json(*job)
    run_json("prune", "bands", "--method", "greedy", "--min-members", 6)
    with crash_after(MlflowClient, "log_outputs", 6):
        invoke(*job, "--name", "open")
    assert "chimera resume open" in invoke("doctor", "--free-space").stdout
    assert 6 <= sum(c.weight_bytes > 0 for c in read_candidates(client, "bands")) < 12
    assert run_json("prune", "bands", "--method", "greedy", "--min-members", 6)["members"] == 6
    assert all(candidate.weight_bytes for candidate in read_candidates(client, "open"))


def test_doctor_mends_a_moved_folder_and_a_stale_run(empty_database, bands_file, monkeypatch):
    def work_in(folder):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")

    old, new = bands_file.parent / "old", bands_file.parent / "it's new"
    old.mkdir()
    shutil.copy(empty_database, old)
    work_in(old)
    job = ("baseline", "--data", bands_file, "--recipe", "paper", "--max-epochs", 1)
    run_id = run_json(*job)["run_id"]
    MlflowClient().update_run(run_id, "RUNNING")
    work_in(old.rename(new))
    refusal = invoke(*job)
    assert refusal.exit_code == 2 and "doctor --fix" in refusal.stderr and not old.exists()
    assert invoke("doctor").exit_code == 1 and not list(new.glob("*backup*"))
    mended = invoke("doctor", "--fix")
    assert mended.exit_code == 0 and mended.stdout.count("Fixed:") == 2
    [backup] = new.glob("*backup*")
    assert str(old).encode() in backup.read_bytes()
    assert len(mlflow.pyfunc.load_model("models:/bands@champion").predict(bands(2)[0])) == 2
    assert MlflowClient().get_run(run_id).info.status == "FINISHED"
    assert (
        run_json(*job) and not old.exists() and invoke("doctor").stdout == "The store is sound.\n"
    )


def test_doctor_on_a_broken_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    Path("mlflow.db").write_text("notes" * 100)
    assert "damaged" in invoke("doctor", "--fix").stdout
    assert Path("mlflow.db").read_text() == "notes" * 100
    Path("mlflow.db").unlink()
    (half_made := sqlite3.connect("mlflow.db")).execute("CREATE TABLE alembic_version (v)")
    half_made.close()
    assert "doctor --fix" in invoke("init").stderr
    assert invoke("doctor", "--fix").exit_code == invoke("init").exit_code == 0


def test_two_jobs_create_and_share_one_store(bands_file, tmp_path):
    job = ("gaggle", "--data", bands_file, *PAPER)
    with started(*job, cwd=tmp_path) as first, started(*job, cwd=tmp_path) as second:
        assert first.wait() == second.wait() == 0, first.said + second.said
    found = read_candidates(MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"), "bands")
    assert len({(c.job_run, c.key) for c in found}) == len(found) == 24


@contextmanager
def overtaken(table, rival):
    """Run `rival` just before the first insert into this table."""
    calls = []

    def cut_in(_connection, _cursor, statement, *_):
        if statement.startswith(f"INSERT INTO {table} ") and not calls:
            calls.append(statement)
            rival()

    event.listen(Engine, "before_cursor_execute", cut_in)
    try:
        yield
    finally:
        event.remove(Engine, "before_cursor_execute", cut_in)
    assert calls


def test_two_jobs_may_record_one_data_set_at_the_same_moment(client):
    truth = GroundTruth.of(dataset(*bands()))
    ours, theirs = (Run.of(client, client.create_run("0").info.run_id) for _ in range(2))
    with overtaken("datasets", lambda: log_input(theirs, truth, "bands.npz")):
        log_input(ours, truth, "bands.npz")
    inputs = [client.get_run(run.run_id).inputs.dataset_inputs for run in (ours, theirs)]
    assert [entry.dataset.digest for [entry] in inputs] == [truth.digest] * 2


@pytest.mark.parametrize("table", ["experiments", "experiment_tags"])
def test_two_jobs_may_open_one_experiment_at_the_same_moment(client, table):
    def job():
        with job_run(client, "gaggle", "bands", None) as run:
            return run

    with overtaken(table, job):
        ours = job()
    assert [r.info.status for r in client.search_runs([ours.experiment_id])] == ["FINISHED"] * 2


@pytest.fixture
def calm_job(client, bands_file):
    """The arguments of a job that has run undisturbed, under the name `calm`."""
    run_json(*(job := ("gaggle", "--data", bands_file, *PAPER)), "--name", "calm")
    return job


@pytest.fixture
def home(tmp_path, empty_database):
    (folder := tmp_path / "server").mkdir()
    shutil.copy(empty_database, folder)
    return folder


def test_a_search_outlives_a_restart_of_its_server(client, calm_job, home, tmp_path):
    job, port = calm_job, free_port()
    uri, ready = f"http://127.0.0.1:{port}", "api/2.0/mlflow/experiments/search"
    with ExitStack() as first:
        post = first.enter_context(server(*SERVER, cwd=home, port=port, ends_with=signal.SIGKILL))
        post(ready, max_results=1)
        with started(*job, cwd=tmp_path, MLFLOW_TRACKING_URI=uri) as process:
            wait_for_candidates(process, 4)
            first.close()
            with server(*SERVER, cwd=home, port=port):
                assert process.wait() == 0, process.said
                assert fingerprint(MlflowClient(uri), "bands") == fingerprint(client, "calm")


def test_a_search_outlives_answers_that_break_off(client, calm_job, home, tmp_path):
    job, port = calm_job, free_port()
    with server(*SERVER, cwd=home, port=port) as post, breaking_proxy(port) as (uri, broken):
        post("api/2.0/mlflow/experiments/search", max_results=1)
        with started(*job, cwd=tmp_path, MLFLOW_TRACKING_URI=uri) as process:
            assert process.wait() == 0, process.said
        assert {"set-tag", "create", "predictions.npz"} <= {Path(path).name for _, path in broken}
        remote = MlflowClient(f"http://127.0.0.1:{port}")
        assert fingerprint(remote, "bands") == fingerprint(client, "calm")
    assert min(file.stat().st_size for file in home.rglob("*.safetensors")) > 0


def test_unity_catalog_is_refused_when_the_store_is_opened(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    with pytest.raises(InputError, match="Unity Catalog"):
        open_store()
