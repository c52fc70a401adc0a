"""What reaches a store or an export, and what commands do without it."""

import base64
import json
import re
import shutil
import sqlite3
import threading
import zipfile
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pandas as pd

from chimera.backbones.sources import why_private
from chimera.data.splits.pseudonyms import pseudonyms
from chimera.store.ground_truth import read_truth
from tests.backbones import write_backbone
from tests.helpers import FAST, PAPER_ONE, bands, invoke, run_json, save_image, write

SECRETS = (b"Quillfeather", b"MRN77")  # in every file's name, and in every group's
IMAGES, LABELS = bands(90, size=20)


def clinic():
    """With a copy under another label, a bad file and a stray one, which notes name."""
    rows = ["path,label,patient"]
    for number, (image, label) in enumerate(
        zip([*IMAGES, IMAGES[0]], [*LABELS, LABELS[0] + 1], strict=True)
    ):
        save_image(f"clinic/Quillfeather{number}.png", image)
        rows.append(f"Quillfeather{number}.png,c{label % 3},MRN77{number // 3}")
    save_image("clinic/Quillfeather-unlisted.png", IMAGES[1])
    write("clinic/Quillfeather-bad.png", "no image")
    write("clinic/labels.csv", "\n".join([*rows, "Quillfeather-bad.png,c0,MRN770"]))


def contents(*places):
    """Every file and database row, and what archives and base64 hold inside."""
    for place in map(Path, places):
        for file in filter(Path.is_file, [place, *place.rglob("*")]):
            yield file, bytes(file) + (content := file.read_bytes())
            if zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as archive:
                    yield from ((file, archive.read(name)) for name in archive.namelist())
            if file.suffix == ".db":
                with closing(sqlite3.connect(file)) as database:
                    yield file, "".join(database.iterdump()).encode()
            if file.suffix == ".json":
                for text in re.findall(rb"iVBOR[\w+/]+=*", content):
                    yield file, base64.b64decode(text)


def leaks(*places):
    """The files that hold a name, a row of some image's pixels, or a picture that is no figure."""
    rows = [image[10].astype(kind).tobytes() for image in IMAGES for kind in ("u1", "f4")]
    names = [*SECRETS, *(name.decode().encode("utf-32-le") for name in SECRETS)]
    found = {"names": set(), "pixels": set()}
    for file, content in contents(*places):
        if any(name in content for name in names):
            found["names"].add(file.name)
        picture = b"\x89PNG" in content and file.parent.name != "figures"
        if picture or any(row in content for row in rows):
            found["pixels"].add(file.name)
    return found


def pictures(*options):
    assert invoke("report", "clinic", *options).exit_code == 0
    page = Path("report.html").read_text(encoding="utf-8")
    return page.count("data:image/png"), page


def test_no_name_or_pixel_reaches_the_store_or_an_export(client):
    clinic()
    start = ("--from", write_backbone("net", "test_resnet"), "--from", "scratch")
    job = ("--skip-bad", *FAST[:-1], "--iterations", 0, "--max-epochs", 1, "--members", 2, *start)
    done = invoke("gaggle", "--data", "clinic", *job, "--json")
    assert "Quillfeather" in done.stderr and list(Path("mlruns").rglob("figures/*.png"))
    for command in (("export", "clinic", "shipped"), ("prune", "clinic"), ("audit", "clinic")):
        assert invoke(*command).exit_code == 0
    assert leaks("mlflow.db", "mlruns", "shipped") == {"names": set(), "pixels": set()}
    hashes = read_truth(client, json.loads(done.stdout)["run_id"]).trained[:1].tobytes()
    assert any(hashes in content for _, content in contents("mlruns"))
    assert not any(hashes in content for _, content in contents("shipped"))

    named, (count, page) = pd.read_csv("audit.csv"), pictures()
    assert named.input[7] == "clinic/Quillfeather7.png"
    assert count > 16 and "Quillfeather" in page and 'id="maps"' in page
    shutil.move("clinic", "moved")
    count, page = pictures()
    assert not count and "give --data" in page and "How good is it?" in page
    assert "give --data" in run_json("audit", "clinic")["notes"][0]
    nameless = pd.read_csv("audit.csv")
    assert nameless.input[7] == "image 7" and nameless.label_doubt.equals(named.label_doubt)

    Path("moved/Quillfeather3.png").write_bytes(b"damaged")
    count, page = pictures("--data", "moved")
    assert count > 16 and "1 of the job&#39;s 91 images" in page
    run_json("audit", "clinic", "--data", "moved")
    found = pd.read_csv("audit.csv").input
    assert (found[3], found[7]) == ("image 3", "moved/Quillfeather7.png")


def test_store_images_makes_a_report_that_needs_no_data(client):
    clinic()
    run_json("baseline", "--data", "clinic", "--skip-bad", *PAPER_ONE, "--store-images")
    found = leaks("mlflow.db", "mlruns")  # which also shows that the search can find them
    assert "images.npz" in found["names"] and found["pixels"] == {"pictures.json", "explained.npz"}
    shutil.rmtree("clinic")
    count, page = pictures()
    assert count > 16 and "Quillfeather" in page


def test_a_groups_number_cannot_be_worked_out_from_its_name(tmp_path, monkeypatch):
    mine = pseudonyms(["MRN1", "MRN2", "MRN1"])
    assert mine[0] == mine[2] == pseudonyms(["MRN1"])[0] != mine[1]
    monkeypatch.setenv("CHIMERA_CACHE", str(tmp_path / "another"))
    assert pseudonyms(["MRN1"])[0] != mine[0]


def test_own_weights_stop_a_job_whose_files_would_leave_the_machine(client, bands_file):
    folder = write_backbone("net", "test_resnet")
    client.create_experiment("bucket", "s3://127.0.0.1/never-used")
    for arguments in (
        ("gaggle", "--from", folder, "--experiment", "bucket"),
        ("baseline", "--model", f"{folder}/model.safetensors", "--pretrained", "--name", "bucket"),
    ):
        refusal = invoke(*arguments, "--data", bands_file)
        assert refusal.exit_code == 2 and "--upload-weights" in refusal.stderr
    assert not client.search_runs([e.experiment_id for e in client.search_experiments()])


@contextmanager
def hub():
    """It gives `lab/open` to anyone, and other weights only for a token."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            allowed = self.path.startswith("/lab/open/") or "Authorization" in self.headers
            self.send_response(200 if allowed else 401)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_gated_repository_is_told_from_a_public_one(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    with hub() as address:
        url = partial(huggingface_hub.hf_hub_url, endpoint=address)
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", url)
        assert why_private("lab/open") is None and why_private("resnet18") is None
        assert "gated" in why_private("lab/gated") and "gated" in why_private("hf-hub:lab/gated")
