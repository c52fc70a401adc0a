"""Real servers on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


@contextmanager
def breaking_proxy(port):
    """Breaks off its first answer to each kind of request. Gives its address, and those kinds."""
    broken = set()

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as upstream:
                headers = {k: v for k, v in self.headers.items() if k != "Transfer-Encoding"}
                upstream.request(self.command, self.path, sent, headers)
                body = (answer := upstream.getresponse()).read()
            path = self.path.partition("?")[0]
            # Files differ by name, and API routes by everything but their ids.
            kind = self.command, re.sub(r"(m-)?[0-9a-f]{32}", "ID", path)
            breaks = answer.status == 200 and kind not in broken
            if breaks:
                broken.add(kind)
            self.send_response_only(answer.status)
            self.send_header("Content-Length", len(body) + breaks)
            self.end_headers()
            self.wfile.write(b"" if breaks else body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", broken
        finally:
            proxy.shutdown()


@contextmanager
def tracking_server(folder):
    """On the folder's database. Gives its address, once it answers."""
    options = [
        "--backend-store-uri",
        "sqlite:///mlflow.db",
        "--host",
        "127.0.0.1",
        "--workers",
        "1",
    ]
    with server("mlflow", "server", *options, cwd=folder, port=(port := free_port())) as post:
        post("api/2.0/mlflow/experiments/search", max_results=1)
        yield f"http://127.0.0.1:{port}"
