"""Downloads from a hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub as hub
import pytest

from chimera.backbones.downloads import DownloadError, Downloads


@pytest.fixture
def statuses(monkeypatch, tmp_path):
    """What the hub answers to its next requests. After those it gives a file."""
    waiting = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(waiting.pop(0) if waiting else 200)
            for header in {
                "ETag": "a" * 40,
                "X-Repo-Commit": "b" * 40,
                "Content-Length": 2,
            }.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        files = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
        yield waiting
        server.shutdown()


def test_a_rate_limit_is_waited_out(statuses):
    statuses += [429, 429]
    assert Downloads().fetch("lab/model", "config.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "HF_TOKEN"), (403, "closed"), (404, "no such")]
)
def test_a_refusal_names_its_cause(statuses, status, cause):
    statuses += [status] * 3
    with pytest.raises(DownloadError, match=cause) as refusal:
        Downloads().fetch("lab/model", "config.json")
    assert "offline" not in str(refusal.value)
