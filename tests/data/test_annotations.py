"""What labelling programs export beside the images."""

import json

import pytest

from chimera.errors import InputError
from tests.data.trees import listed, make, summary
from tests.helpers import load


def task(number, *choices):
    result = [{"from_name": "state", "type": "choices", "value": {"choices": choices}}]
    skipped = {"was_cancelled": True, "result": [{"value": {"choices": ["other"]}}]}
    annotations = [skipped, {"result": result}] if choices else []
    return {"data": {"photo": f"/data/upload/3/ab-{number}.png"}, "annotations": annotations}


def coco(files, names=("dent", "rust"), **box):
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": f, "width": 4, "height": 4} for n, f in enumerate(files)
            ],
            "categories": [{"id": n + 1, "name": name} for n, name in enumerate(names)],
            "annotations": [
                {"image_id": n, "category_id": n % 2 + 1, **box} for n in range(len(files))
            ],
        }
    )


@pytest.mark.parametrize("folder", ["upload", "upload/3"])
def test_label_studio(tmp_path, folder):
    tasks = [*(task(n, ("dent", "rust")[n % 2]) for n in range(5)), task(5)]
    make(tmp_path, f"{folder}/ab-#.png", tables={"project.json": json.dumps(tasks)})
    for data in (tmp_path, tmp_path / "project.json"):
        listing = listed(data)
        assert summary(listing) == "train: dent 3, rust 2" and "Label Studio" in listing.understood
        assert "1 images in project.json have no label" in listing.notes[0]
    make(tmp_path, tables={"project.json": json.dumps([*tasks[:5], task(5, "dent", "rust")])})
    assert load(tmp_path).targets[3:].tolist() == [[0, 1], [1, 0], [1, 1]]


def test_label_studio_beside_the_files_that_were_uploaded(tmp_path):
    tasks = json.dumps([task(n, ("dent", "rust")[n % 2]) for n in range(5)])
    make(tmp_path, "images/ab-#.png", tables={"project.json": tasks.replace("ab-", "e82d6545-ab-")})
    assert summary(listed(tmp_path)) == "train: dent 3, rust 2"


@pytest.mark.parametrize("box", [{}, {"bbox": []}, {"bbox": [0, 0, 4, 4]}])
@pytest.mark.parametrize("each", [False, True])
def test_coco_categories_come_before_folders_of_sites(tmp_path, box, each):
    sites, files = ("north", "south"), [f"{n}.png" for n in range(6)]
    tables = {"all.json": coco([f"{site}/{file}" for site in sites for file in files], **box)}
    if each:
        tables = {f"{site}/labels.json": coco(files, **box) for site in sites}
    listing = listed(make(tmp_path, "{north,south}/#.png", tables=tables))
    assert listing.labels[:, 0].tolist() == ["dent", "rust"] * 6 and "COCO" in listing.understood


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.xml", "<annotations/>"),
        ("labels.json", '{"0.png": 1}'),
        ("labels.json", "[" * 10**5),
        ("labels.json", json.dumps([{"data": 1, "annotations": 1}])),
        ("boxes.json", coco(["cat/0.png", "cat/1.png"], bbox=[0, 0, 2, 2])),
    ],
    ids=range(5),
)
def test_a_file_that_is_not_understood_is_named(tmp_path, name, text):
    listing = listed(make(tmp_path / "a", "{cat,dog}/#.png", tables={name: text}))
    assert summary(listing) == "train: cat 6, dog 6" and name in listing.notes[0]
    for folder in ("images", "upload"):
        with pytest.raises(InputError, match=name):
            load(make(tmp_path / folder, f"{folder}/#.png", tables={name: text}))
