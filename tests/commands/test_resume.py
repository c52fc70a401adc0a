"""No search is lost: crashes, kills, signals and a full disk."""

import json
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing, suppress

import mlflow
import numpy as np
import psutil
import pytest
from mlflow import MlflowClient
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

from chimera.store.candidates import read_candidates
from chimera.store.jobs import training_jobs
from chimera.workers.worker import Worker
from experiments import stress
from experiments.stress import fingerprint
from tests.helpers import (
    FAST,
    PAPER,
    PAPER_SEARCH,
    bands,
    crash_after,
    disk_full_past,
    invoke,
    run_json,
    started,
    wait_for_candidates,
)

BOOST = ["boost", "--recipe", "paper", "--members", 3, "--max-epochs", 1, "--no-figures"]


@pytest.fixture
def trained(monkeypatch):
    """The keys of the jobs that reach a worker."""
    keys, run = [], Worker.run
    monkeypatch.setattr(Worker, "run", lambda w, job, *a: keys.append(job.key) or run(w, job, *a))
    return keys


@pytest.mark.parametrize("options", [PAPER, FAST])
def test_crashes_between_any_writes_change_nothing(client, bands_file, trained, options):
    job = ("gaggle", "--data", bands_file, *options, "--disk-budget", "100kB")
    run_json(*job, "--name", "calm")
    undisturbed = len(trained)
    with crash_after(MlflowClient, "log_batch", 1):
        invoke(*job)
    for method, calls in (
        ("create_run", 2),
        ("log_model_artifacts", 2),
        ("create_model_version", 2),
        ("set_model_version_tag", 1),
        ("finalize_logged_model", 3),
        ("create_registered_model", 1),
        ("create_model_version", 1),
        ("set_registered_model_alias", 1),
    ):
        with crash_after(SqlAlchemyStore if "tag" in method else MlflowClient, method, calls):
            invoke("resume", "bands")
    assert run_json("resume", "bands")["champion"]
    assert fingerprint(client, "bands") == fingerprint(client, "calm")
    # Three crashes cut a candidate off, each with the one that trained while it was logged.
    assert 3 <= len(trained) - 2 * undisturbed <= 6


def test_real_kills(capsys):
    stress.main(["--kills", "3", "--recipe", "paper"], standalone_mode=False)
    kills = json.loads(capsys.readouterr().out)
    assert kills == {"creation": 1, "upload": 1, "training": 1}


def test_a_timed_job_keeps_its_time_and_repeats_nothing(client, bands_file, trained):
    with crash_after(MlflowClient, "log_outputs", 5):
        invoke("gaggle", "--data", bands_file, "--time-limit", "25s", "--no-figures")
    [job], before = training_jobs(client, "bands"), read_candidates(client, "bands")
    trained.clear()
    run_json("resume", "bands")
    [again], after = training_jobs(client, "bands"), read_candidates(client, "bands")
    assert trained and not set(trained) & {candidate.key for candidate in before}
    assert job.readings and job.readings.items() <= again.readings.items()
    times = [candidate.metrics["job_seconds"] for candidate in after]
    assert times == sorted(times) and len({c.key for c in after}) == len(after)


def stop_between_writes(pid):
    """A process that stands still in a transaction would lock every other out."""
    while True:
        os.kill(pid, signal.SIGSTOP)
        while psutil.Process(pid).status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect("mlflow.db", 0)) as store:
            return store.execute("BEGIN EXCLUSIVE")
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_registers_the_best_so_far(client, bands_file, tmp_path, number):
    job = ("gaggle", "--data", bands_file, *PAPER, "--iterations", 2, "--batches", 1)
    with started(*job, "--name", "my bands", "--json", cwd=tmp_path) as command:
        wait_for_candidates(command, 3)
        stop_between_writes(command.process.pid)
        refusal = invoke("resume", "my bands")
        os.kill(command.process.pid, number)
        os.kill(command.process.pid, signal.SIGCONT)
        code, printed, said = command.wait(), command.printed, command.said
    assert refusal.exit_code == 2 and "still running" in refusal.stderr
    assert code == 128 + number and 'chimera resume "my bands"' in said
    assert json.loads(printed)["champion"] and json.loads(printed)["candidates"] < 10
    assert len(mlflow.pyfunc.load_model("models:/my bands@champion").predict(bands(2)[0])) == 2
    result = run_json("resume", "my bands")
    assert (result["candidates"], result["model_uri"]) == (10, "models:/my bands/2")
    assert result["champion"] and client.get_run(result["run_id"]).info.status == "FINISHED"
    assert run_json("resume", "my bands")["metrics"] == result["metrics"]


def test_changed_data_is_refused_and_moved_data_is_found(client, bands_file, tmp_path, monkeypatch):
    with crash_after(MlflowClient, "log_outputs", 2):
        invoke(*BOOST, "--data", bands_file.name)
    shutil.copy(bands_file, "moved.npz")
    stored = dict(np.load(bands_file))
    stored["x"][0, 0, 0] ^= 1
    np.savez(bands_file, **stored)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for name, cause in (("bands", "have changed"), ("other", "no job named other")):
        refusal = invoke("resume", name)
        assert refusal.exit_code == 2 and cause in refusal.stderr
    assert run_json("resume", "bands", "--data", "../moved.npz")["candidates"] == 3


def test_repeats_resume_together(client, bands_file, trained):
    with crash_after(MlflowClient, "log_outputs", 6):
        invoke(*BOOST, "--data", bands_file, "--repeats", 3)
    assert len(run_json("resume", "bands")["repeats"]["run_ids"]) == 3
    assert len(trained) == 10 and all(job.finished for job in training_jobs(client))


def test_a_start_stays_the_same_when_its_alias_moves(client, bands_file):
    run_json(*BOOST, "--data", bands_file, "--name", "old")
    job = ("search", "--data", bands_file, *PAPER_SEARCH, "--from", "old")
    run_json(*job, "--name", "calm")
    with crash_after(MlflowClient, "log_outputs", 1):
        invoke(*job)
    run_json(*BOOST, "--data", bands_file, "--name", "old", "--seed", 1, "--promote")
    run_json("resume", "bands")
    assert fingerprint(client, "bands") == fingerprint(client, "calm")


def test_a_full_disk_leaves_a_job_that_resumes(client, bands_file):
    job = ("baseline", "--model", "vgg11", "--recipe", "paper", "--max-epochs", 1, "--no-figures")
    with disk_full_past(10**7):  # the weights take more
        failed = invoke(*job, "--data", bands_file)
    assert failed.exit_code == 1 and "The disk is full" in failed.stderr
    assert "chimera resume bands" in failed.stderr
    assert run_json("resume", "bands")["champion"]


def test_failures_are_not_tried_again(client, bands_file, tmp_path, trained):
    (tmp_path / "wild.toml").write_text("learning_rate = 1e30")
    with crash_after(MlflowClient, "set_terminated", 2):
        invoke(*BOOST, "--data", bands_file, "--config", "wild.toml")
    assert "All 3 candidates failed" in invoke("resume", "bands").stderr
    assert trained == ["member1", "member2", "member3"]
    assert "has no result" in invoke("resume", "bands").stderr
