import gc
import os
import shutil

import pytest

import chimera  # noqa: F401 - switches MLflow's telemetry off before anything imports it

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, keeps Ray on loopback
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 - or the other tests would starve them
gc.set_threshold(50_000)  # the libraries' millions of objects are then scanned far less often
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CHIMERA_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Creating a database takes seconds, so the tests copy this one."""
    from mlflow import MlflowClient

    folder = tmp_path_factory.mktemp("empty")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return folder / "mlflow.db"


@pytest.fixture
def client(empty_database, tmp_path, monkeypatch):
    """A real, empty store in the working folder."""
    from mlflow import MlflowClient

    shutil.copy(empty_database, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return MlflowClient()


@pytest.fixture
def bands_file(tmp_path):
    import numpy as np

    from tests.helpers import bands

    images, labels = bands(200)
    np.savez(tmp_path / "bands.npz", x=images, y=np.array(["top", "middle", "low"])[labels])
    return tmp_path / "bands.npz"
