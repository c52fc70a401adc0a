"""The README's journey, in real processes."""

import json
import shutil
import sys

from tests.helpers import ROOT, bands, downloaded, invoke, run_json, run_process, write_folders
from tests.servers import server

SEARCH = "api/2.0/mlflow/runs/search"
LOAD_WITHOUT_CHIMERA = """
import sys
sys.modules["chimera"] = None
import mlflow
from sklearn.datasets import load_digits
digits = load_digits()
table = mlflow.pyfunc.load_model("models:/digits@champion").predict(digits.images)
print((table["prediction"] == digits.target.astype(str)).mean())
"""


def test_the_bare_main_job_and_what_follows_it(tmp_path):
    for name in ("MLproject", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path)
    run_process("git", "init", cwd=tmp_path)
    run_process("git", "add", ".", cwd=tmp_path)
    before = run_process("git", "status", "--porcelain", cwd=tmp_path)

    assert "is now the champion" in run_process("mlflow", "run", ".", "-e", "gaggle", cwd=tmp_path)
    assert run_process("git", "status", "--porcelain", cwd=tmp_path) == before
    assert float(run_process(sys.executable, "-c", LOAD_WITHOUT_CHIMERA, cwd=tmp_path)) > 0.98

    with server("mlflow", "ui", "--workers", "1", cwd=tmp_path) as post:
        runs = post(SEARCH, experiment_ids=["0"])["runs"]
    kinds = [{tag["key"]: tag["value"] for tag in run["data"]["tags"]}["kind"] for run in runs]
    assert kinds.count("job") == 1 and kinds.count("candidate") >= 8
    metrics = {m["key"]: m["value"] for m in runs[kinds.index("job")]["data"]["metrics"]}
    assert metrics["test_accuracy"] >= 0.97  # a timed job varies


def test_entry_points_take_parameters_and_jobs_of_a_name_share_an_experiment(client, tmp_path):
    shutil.copy(ROOT / "MLproject", tmp_path)

    def entry(name, *parameters):
        flags = [part for given in (*parameters, "json=true") for part in ("-P", given)]
        return json.loads(run_process("mlflow", "run", ".", "-e", name, *flags, cwd=tmp_path))

    first = entry("baseline", "time_limit=10m", "max_epochs=1", "val_share=1e-1")
    assert first["metrics"]["val_rows"] == 180
    params = client.get_run(first["run_id"]).data.params
    assert (params["time_limit"], params["time_limit.resolved"]) == ("10m", "600.0")
    brief = ("baseline", "--max-epochs", 1, "--time-limit", "none")
    jobs = [first, run_json(*brief), run_json(*brief, "--name", "own"), entry("prune", "name=own")]
    homes = [client.get_run(job["run_id"]).info.experiment_id for job in jobs]
    assert homes == ["0", "0", *[client.get_experiment_by_name("own").experiment_id] * 2]
    [launcher] = client.search_runs(["0"], f"tags.job_run = '{jobs[-1]['run_id']}'")
    assert launcher.data.metrics["val_loss"] == jobs[-1]["metrics"]["val_loss"]


def test_the_bare_default_job_fits_probes_by_a_plan(client):
    downloaded("resnet18")
    write_folders("photos", *bands(45, size=32))
    done = invoke("gaggle", "--data", "photos", "--time-limit", "40s")
    [job] = client.search_runs(
        [client.get_experiment_by_name("photos").experiment_id], "tags.kind = 'job'"
    )
    plan = job.data.tags["plan"]
    assert plan in done.stderr and "32 x 32" in plan and "Fit linear probes" in plan
    assert "probe on " in done.stderr and "batch1/" not in done.stderr + done.stdout
    assert job.data.metrics["val_accuracy"] > 0.8
