"""Real servers on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest

from tests.helpers import clean_environment


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@contextmanager
def server(*command, cwd, port=None, ends_with=signal.SIGTERM):
    """Gives a function that posts to the server's API."""
    port = port or free_port()
    environment = clean_environment() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(
        [*command, "--port", str(port)], cwd=cwd, env=environment, start_new_session=True
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, **body):
        url, headers = (
            f"http://127.0.0.1:{port}/{route}",
            {"Content-Type": "application/json"},
        )
        for _ in range(240):
            assert process.poll() is None
            try:
                return json.load(
                    opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers))
                )
            except urllib.error.HTTPError as refusal:
                return {"status": refusal.code, "text": refusal.read().decode()}
            except urllib.error.URLError:
                time.sleep(0.5)
        pytest.fail("the server never answered")

    try:
        yield post
    finally:
        os.killpg(process.pid, ends_with)
        process.wait()
