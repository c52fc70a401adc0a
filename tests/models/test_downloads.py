"""Downloads from a hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub as hub
import pytest

from chimera.backbones.downloads import DownloadError, Downloads
from chimera.backbones.loading import load_backbone
from chimera.errors import InputError
from chimera.runtime.backbones import name_backbones
from tests.backbones import write_backbone

COMMIT = "b" * 40


@pytest.fixture
def served():
    """The hub's files, by their paths."""
    return {"/lab/model/resolve/main/config.json": b"{}"}


@pytest.fixture
def statuses(served, monkeypatch, tmp_path):
    """What the hub answers to its next requests. After those it gives its files."""
    waiting = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = served.get(self.path)
            self.send_response(waiting.pop(0) if waiting else 200 if content else 404)
            self.send_header("ETag", hashlib.sha1(content or b"").hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("Content-Length", len(content or b""))
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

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


def test_a_revision_is_fetched_and_its_commit_is_logged(statuses, served, tmp_path):
    write_backbone(folder := tmp_path / "net", "test_resnet")
    served |= {f"/lab/model/resolve/v2/{file.name}": file.read_bytes() for file in folder.iterdir()}
    backbone = load_backbone("lab/model@v2", Downloads()).backbone
    assert name_backbones([backbone])["revisions"] == f"lab/model@{COMMIT}"
    with pytest.raises(InputError, match="no model lab/model at the revision 'v3'"):
        load_backbone("lab/model@v3", Downloads())
