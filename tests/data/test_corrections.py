"""A file of corrections over each kind of label and data."""

import numpy as np
import pandas as pd
import pytest

from chimera.data.load import read
from chimera.data.options import Reading
from chimera.errors import InputError
from chimera.search.suggestions import most_informative, similarities
from tests.helpers import bands, load, save_image, write, write_folders

IMAGES = bands(40)[0]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(30, 40):
        save_image(f"new/{number}.png", IMAGES[number])
    return write_folders("pets", IMAGES[:30], ["cat", "dog"] * 15)


def labels(data, *lines, header="input,label,action", **given):
    """Each image's label as text, by the number of its pixels."""
    write("fix.csv", "\n".join((header, *lines)))
    loaded = load(data, corrections=("fix.csv",), **given)
    numbers = [int((image[..., 0] == IMAGES).all((1, 2)).argmax()) for image in loaded.images]
    return dict(zip(numbers, map(loaded.task.target.text, loaded.targets), strict=True))


def test_each_action_and_the_last_line_counts(tmp_path):
    found = labels(
        "pets",
        *("pets/cat/00000.png,dog,relabel", f"{tmp_path}/pets/dog/00001.png,,exclude"),
        *("cat\\00002.png,Dog,", "00003.png,cat,relabel", "00003.png,dog,confirm"),
        *("/moved/pets/cat/00004.png,'=1+1,relabel", "gone.png,,exclude"),
        *("new/30.png,cat,add", "new/31.png,dog,", "new/32.png,,", "new/33.png,,exclude"),
    )
    expected = {number: ("cat", "dog")[number % 2] for number in range(32) if number != 1}
    assert found == expected | {0: "dog", 2: "dog", 4: "=1+1"}
    assert len(read("pets").images) == 30


def test_rows_of_arrays_are_corrected_and_added():
    np.savez("a.npz", x=IMAGES[:30], y=np.arange(30) % 2)
    np.savez("pool.npz", x=IMAGES[30:])
    lines = "a.npz[4],1,relabel", "pool.npz[7],0,add", "new/30.png,1,add"
    assert labels("a.npz", *lines) == {n: str(n % 2) for n in range(30)} | {
        4: "1",
        37: "0",
        30: "1",
    }
    assert set(labels("a.npz", "pool.npz[2],0,add")) == {*range(30), 32}


def test_numbers_several_labels_and_anomalies(files):
    table = pd.DataFrame({"path": [f"pets/{file}" for file in files]})
    table.assign(target=np.arange(30) + 0.5).to_csv("t.csv", index=False)
    found = labels(
        "t.csv", "00001.png;-2,25;relabel", "new/30.png;7;add", header="input;label;action"
    )
    assert (found[0], found[1], found[30]) == ("0.5", "-2.25", "7")
    table.assign(labels=["a|b", "a", "b"] * 10).to_csv("t.csv", index=False)
    found = labels("t.csv", "00000.png,,relabel", "00001.png,b|a?,relabel", "new/30.png,b|a,add")
    assert (found[0], found[1], found[2], found[30]) == ("", "a?|b", "b", "a|b")
    found = labels("pets", "00000.png,anomalous,relabel", "00001.png,normal,relabel", normal="cat")
    assert [found[n] for n in range(4)] == ["anomalous", "normal", "normal", "anomalous"]


def test_several_files_apply_in_order_each_with_its_own_numbers(files):
    pd.DataFrame({"path": files, "target": np.arange(30) + 0.5}).to_csv("pets/t.csv", index=False)
    write("a.csv", "input,label\n00000.png,7.5\n00001.png,8.5")
    write("b.csv", "input;label\n00001.png;9,25")
    listing = read("pets/t.csv", Reading(corrections=("a.csv", "b.csv"))).listing
    assert np.ravel(listing.labels)[:3].tolist() == [7.5, 9.25, 2.5]


def test_added_images_are_never_tested_and_corrected_test_labels_are_counted(files):
    splits = ["train"] * 20 + ["test"] * 10
    pd.DataFrame({"path": files, "label": ["cat", "dog"] * 15, "split": splits}).to_csv("pets.csv")
    labels(
        "pets.csv",
        "00020.png,dog,",
        "00022.png,cat,confirm",
        "00023.png,,exclude",
        image_root="pets",
    )
    notes = " ".join(load("pets.csv", corrections=("fix.csv",), image_root="pets").notes)
    assert (
        "1 of the test labels were corrected" in notes and "1 of those excluded are test" in notes
    )
    labels("pets", *(f"new/{number}.png,cat,add" for number in range(30, 40)))
    data = load("pets", corrections=("fix.csv",), test_share=0.5)
    assert len(data.rows["test"]) > 0 and data.rows["test"].max() < 30


def test_an_added_image_joins_its_subject(files):
    table = pd.DataFrame(
        {"path": files, "label": ["cat", "dog"] * 15, "patient": np.arange(30) // 2}
    )
    table.to_csv("pets/list.csv", index=False)
    write("fix.csv", "input,label,action,group\nnew/30.png,cat,add,3\nnew/31.png,cat,add,")
    listing = read("pets/list.csv", Reading(corrections=("fix.csv",))).listing
    assert listing.groups[30] == listing.groups[6] and len(set(listing.groups)) == 16


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pets/cat/00000.png,dog,fix", "line 2: the action 'fix'"),
        ("pets/cat/00000.png,,relabel", "line 2 has no label"),
        ("pets/cat/00001.png,dog,relabel", "is not in the data, and is no file"),
        ("new/30.png,dog,relabel", "Give the action add"),
        (",dog,add", "has no input"),
        ("new/30.png,a,b,add", "more cells"),
        ("new/30.png,catt,add", "Is it 'cat'"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(InputError, match=message):
        labels("pets", line)


@pytest.mark.parametrize("seed", range(5))
def test_suggestions_cover_the_doubted_clusters_and_skip_twins(seed):
    rng, clusters = np.random.default_rng(seed), np.arange(120) % 6
    similar = similarities(rng.normal(size=(6, 30))[clusters] + 0.1 * rng.normal(size=(120, 30)))
    chosen = most_informative(similar, np.where(clusters < 4, 0.5, 1e-4), np.arange(120), 4)
    assert sorted(clusters[chosen]) == [0, 1, 2, 3]
    assert sorted(clusters[most_informative(similar, np.ones(120), clusters, 50)]) == list(range(6))
