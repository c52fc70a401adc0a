"""`ui`: the MLflow UI on loopback."""

import errno
import os
import platform
import socket
import subprocess
import sys
from typing import NoReturn

from chimera.errors import InputError
from chimera.store.store import open_store, tracking_uri


def serve_ui(port: int) -> NoReturn:
    """Become the MLflow server, so that a signal to this process ends it."""
    uri = tracking_uri()
    if uri.startswith(("http:", "https:")):
        raise InputError(f"MLFLOW_TRACKING_URI names a server, which has its own UI at {uri}.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = "in use" if error.errno == errno.EADDRINUSE else f"not available ({error})"
        raise InputError(f"Port {port} is {reason}. Give another with --port.") from error
    latest = open_store().search_experiments(max_results=1)
    page = f"experiments/{latest[0].experiment_id}/runs" if latest else ""
    address = f"http://127.0.0.1:{port}/#/{page}?workflowType=machine_learning"
    print(f"Starting the MLflow UI at {address}", flush=True)
    # One worker and no job runner: it starts four times as fast, with a fraction of the processes.
    options = ["--backend-store-uri", uri, *f"--host 127.0.0.1 --port {port} --workers 1".split()]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    become([sys.executable, "-m", "mlflow", "ui", *options], environment)


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process with a command.

    On Windows, `execve` starts a second process, ends this one and splits arguments at spaces.

    There Ctrl-C reaches every process of the console, so waiting for a child does as well.
    """
    if platform.system() == "Windows":
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], command, environment)
