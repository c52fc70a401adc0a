"""Several labels for each image, in every form that users save them."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from chimera.data.dataset import SPLITS
from chimera.errors import InputError
from tests.helpers import bands, load, save_image, write

NAMES = ("cat", "dog", "sea lion")
FLAGS = np.array([[1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0]] * 4)
LISTS = [[name for name, flag in zip(NAMES, row, strict=True) if flag] for row in FLAGS]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate(found := bands(len(FLAGS))[0]):
        save_image(f"{number}.png", image)
    return found


def table(header, cells, name="t.csv"):
    write(name, "\n".join([f"path,{header}", *(f"{n}.png,{c}" for n, c in enumerate(cells))]))
    return name


def parquet(metadata=None, **columns):
    def encoded(image):
        Image.fromarray(image).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    found = pa.table({"image": list(map(encoded, bands(len(FLAGS))[0])), **columns})
    about = {"huggingface": json.dumps({"info": {"features": {"labels": metadata}}})}
    pq.write_table(found.replace_schema_metadata(about), "t.parquet")
    return "t.parquet"


def json_lines():
    rows = (json.dumps({"file_name": f"{n}.png", "labels": own}) for n, own in enumerate(LISTS))
    write("t.jsonl", "\n".join(rows))
    return "t.jsonl"


def row_for_each_label():
    rows = (f"{n}.png,{name}" for n, own in enumerate(LISTS) for name in own or [""])
    write("t.csv", "\n".join(["path,label", *rows]))
    return "t.csv"


def commas(rows):
    return [",".join(map(str, row)) for row in rows]


NUMBERED = [np.flatnonzero(row).tolist() for row in FLAGS]
UNASKED = {
    "bars": lambda: table("Labels", [" | ".join(own) for own in LISTS]),
    "columns": lambda: table(",".join(NAMES), commas(FLAGS)),
    "columns of floats": lambda: table(",".join(NAMES), commas(FLAGS * 1.0)),
    "columns of ticks": lambda: table(",".join(NAMES), commas(np.where(FLAGS, "1", ""))),
    "columns and remarks": lambda: table(
        f"{','.join(NAMES)},Remarks", [f"{row},seen {n}" for n, row in enumerate(commas(FLAGS))]
    ),
    "python lists": lambda: table("label", [f'"{own}"' for own in LISTS]),
    "numpy lists": lambda: table("label", [str(np.array(own)) for own in LISTS]),
    "json lines": json_lines,
    "parquet lists": lambda: parquet(labels=LISTS),
    "parquet numbers": lambda: parquet({"feature": {"names": NAMES}}, labels=NUMBERED),
    "parquet columns": lambda: parquet(**dict(zip(NAMES, FLAGS.T == 1, strict=True))),
}
ASKED = {
    "lists with no quotes": lambda: table("label", [f'"[{", ".join(own)}]"' for own in LISTS]),
    "among others": lambda: table(f"age,{','.join(NAMES)}", [f"31,{r}" for r in commas(FLAGS)]),
    "a row for each": row_for_each_label,
}


@pytest.mark.parametrize("form", UNASKED | ASKED)
def test_every_form_gives_the_same_flags(form):
    path = (UNASKED | ASKED)[form]()
    for given in ({"task": "multilabel"}, {})[: 1 + (form in UNASKED)]:
        data = load(path, **given)
        assert (data.task.kind, data.task.names) == ("multilabel", NAMES)
        assert np.array_equal(data.targets, FLAGS)


def test_arrays_of_flags(images):
    np.savez("a.npz", train_images=images, train_labels=FLAGS.astype(np.uint8))
    assert np.array_equal(load("a.npz").targets, FLAGS)
    assert load(parquet(labels=FLAGS.tolist())).task.names == ("0", "1", "2")
    np.savez("a.npz", x=images, y=FLAGS * 1.0)
    assert load("a.npz").task.kind == "multilabel"
    for kind in (int, float):
        np.savez("a.npz", x=images, y=np.eye(2, dtype=kind)[FLAGS[:, 0]])
        assert np.array_equal(load("a.npz").targets, FLAGS[:, 0])


def test_target_columns_of_flags_are_several_labels():
    data = load(table("target_a,target_b,target_c", commas(FLAGS)))
    assert data.task.kind == "multilabel" and np.array_equal(data.targets, FLAGS)


@pytest.mark.parametrize(
    ("mark", "task"), [("|", None), (";", None), (", ", None), (" ", "multilabel")]
)
def test_a_cell_that_joins_other_cells_is_several_labels(mark, task):
    cells = ["rust", "scab", f'"rust{mark}scab"', "leaf spot"] * 4
    data = load(table("label", cells), task=task)
    assert data.task.names == ("leaf spot", "rust", "scab")
    assert data.targets[:4].tolist() == [[0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 0]]
    assert len(load("t.csv", task="classification").task.names) == 4


@pytest.mark.parametrize(
    "cells", [("a", "b", "a b", "b"), ("pet|cat", "pet|dog") * 2, ('"[0, 5]"', '"[5, 9]"') * 2]
)
def test_cells_that_may_be_one_class_or_several_labels_are_refused(cells):
    with pytest.raises(InputError, match="--task multilabel or --task classification"):
        load(table("label", cells * 4))


def test_choices_of_label_studio():
    both = '"{""choices"": [""dent"", ""rust""]}"'
    data = load(table("choice", [both, "dent", "rust", '"{""choices"": [""rust""]}"'] * 4))
    assert data.task.names == ("dent", "rust")
    assert data.targets[:4].tolist() == [[1, 1], [1, 0], [0, 1], [0, 1]]
    assert load(table("label", ["dent", "['rust']"] * 8)).task.names == ("dent", "rust")
    with pytest.raises(InputError, match=r"line 5 has no label.*--skip-bad.*--task multilabel"):
        load(table("label", [both, "dent", "rust", ""] * 4))
    assert len(load("t.csv", skip_bad=True).targets) == 12
    with pytest.raises(InputError, match="not understood"):
        load(table("label", ['"[{""x"": 1}]"', '"[{""x"": 2}]"'] * 8))


def test_a_blank_is_unknown_and_anything_else_is_refused():
    rows = commas(FLAGS)
    for path in (
        table("a,b,c", ["1,,0", *rows[1:]]),
        parquet(a=FLAGS[:, 0], b=[None, *FLAGS[1:, 1].tolist()], c=FLAGS[:, 2]),
    ):
        assert np.argwhere(np.isnan(load(path).targets)).tolist() == [[0, 1]]
        assert "count as unknown" in load(path).notes[-1]
    for odd in ("-1", "n/a"):
        with pytest.raises(InputError, match=f"'b' holds '{odd}'"):
            load(table("a,b,c", [f"1,{odd},0", *rows[1:]]), task="multilabel")
    with pytest.raises(InputError, match="none can be learnt"):
        load(table("labels", ["a|b"] * len(FLAGS)), task="multilabel")


@pytest.mark.parametrize("seed", range(5))
def test_a_label_of_three_images_is_on_every_side(seed):
    flags = np.random.default_rng(seed).random((200, 6)) < 0.3
    flags[:, 3:] = np.arange(200)[:, None] // 3 == np.arange(3)
    np.savez("a.npz", x=bands(200)[0], y=flags)
    data = load("a.npz", split_seed=seed)
    assert all(data.targets_of(split).any(0).all() for split in SPLITS)
    assert [len(data.rows[split]) for split in SPLITS] == [136, 24, 40]
