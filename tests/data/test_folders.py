"""Class folders, their groups and splits, and the cache."""

import os
import shutil

import numpy as np
import pytest

from chimera.data.dataset import SPLITS
from chimera.data.decoding import cache
from chimera.errors import InputError
from tests.helpers import bands, labels_of, load, run_json, save_image, write, write_folders

IMAGES, LABELS = bands(60)


def test_any_letter_case_and_depth_is_read_and_litter_is_not(tmp_path):
    names = [
        "cat/a.JPG",
        "cat/b.jpeg",
        "cat/deep/er/c.Png",
        "dog/d.bmp",
        "dog/e.TIFF",
        "dog/f.webp",
    ]
    litter = [".ipynb_checkpoints/a.png", "cat/deep/.ipynb_checkpoints/a.png", "__MACOSX/cat/a.png"]
    for name, image in zip(names + litter, IMAGES, strict=False):
        save_image(tmp_path / name, image)
    for name in ("cat/._a.jpg", ".DS_Store", "dog/Thumbs.db", "dog/notes.txt"):
        write(tmp_path / name, "litter")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    assert labels_of(load(tmp_path)) == ["cat"] * 3 + ["dog"] * 3


@pytest.mark.parametrize("val", ["val", "Valid", "VALIDATION"])
def test_a_class_missing_from_a_split_shifts_no_label(tmp_path, val):
    write_folders(tmp_path / "Train", IMAGES[:9], "abcabcabc")
    write_folders(tmp_path / val, IMAGES[9:11], "bc")
    write_folders(tmp_path / "test", IMAGES[11:12], "c")
    data = load(tmp_path)
    assert data.task.names == ("a", "b", "c") and len(data.rows["train"]) == 9
    assert sorted(data.targets_of("val")) == [1, 2] and data.targets_of("test").tolist() == [2]


def test_numbered_classes_keep_their_names_and_a_lone_image_trains(tmp_path, caplog):
    write_folders(tmp_path, IMAGES[:21], ["10", "2"] * 10 + ["1"])
    data = load(tmp_path)
    assert data.task.names == ("1", "2", "10") and 0 in data.targets_of("train")
    assert "one training image or none: 1" in caplog.text


@pytest.mark.parametrize(
    ("folders", "cause"),
    [([], "holds no images"), ("aaaa", "one class, 'a'"), ("....", "class folders")],
)
def test_unusable_folders_name_the_cause(tmp_path, folders, cause):
    write_folders(tmp_path, IMAGES[: len(folders)], folders)
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


def test_images_in_both_training_and_test_are_counted(tmp_path):
    write_folders(tmp_path / "train", IMAGES[:30], LABELS[:30])
    write_folders(tmp_path / "val", IMAGES[40:], LABELS[40:])
    write_folders(tmp_path / "test", IMAGES[27:40], LABELS[27:40])
    found = run_json("inspect", "--data", tmp_path)
    assert found["splits"] == {"train": 30, "val": 20, "test": 13} and found["classes"] == [
        "0",
        "1",
        "2",
    ]
    _, twins, shared, ungrouped = found["notes"]
    assert twins.startswith("6 images look like twins")
    assert shared.startswith("3 of the 13 test images") and "--group-by" in ungrouped


def test_groups_come_from_paths_and_given_splits_may_not_divide_one(tmp_path):
    for number in range(60):
        save_image(tmp_path / f"train/{LABELS[number]}/p{number % 10}_{number}.png", IMAGES[number])
    data = load(tmp_path, group_by=r"p(\d+)_")
    assert [len(set(data.groups[data.rows[s]])) for s in SPLITS] == [7, 1, 2] and not data.notes
    with pytest.raises(InputError, match="does not match train/"):
        load(tmp_path, group_by="p1")
    save_image(tmp_path / "test/0/p3_99.png", IMAGES[0])
    with pytest.raises(InputError, match=r"more than one of the data's splits, such as 3\."):
        load(tmp_path, group_by=r"p(\d+)_")


@pytest.mark.parametrize("seed", range(20))
def test_no_group_straddles_splits_and_repeats_test_on_other_rows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(rng.integers(12, 60), size=200)
    labels = groups % 3 if seed % 2 else rng.choice(3, 200, p=[0.8, 0.15, 0.05])
    arrays = {"groups": groups} if seed % 5 else {}
    np.savez(tmp_path / "g.npz", x=rng.random((200, 2, 2)), y=labels, **arrays)
    repeats, tested = int(rng.integers(1, 7)), []
    for repeat in range(1, repeats + 1):
        data = load(tmp_path / "g.npz", split_seed=seed, repeats=repeats, repeat=repeat)
        homes = [set(data.groups[data.rows[split]]) for split in SPLITS]
        assert all(homes) and sum(map(len, homes)) == len(set(data.groups))
        assert sum(map(len, data.rows.values())) == 200 and len(set(data.targets_of("train"))) == 3
        tested += data.rows["test"].tolist()
    assert len(set(tested)) == len(tested) > 0.7 * 200 * min(repeats / 5, 1)


@pytest.mark.parametrize(
    ("rare", "given", "metric", "balanced"),
    [
        (10, None, "accuracy", False),
        (9, None, "balanced_accuracy", True),
        (9, "auc", "auc", True),
        (9, "accuracy", "accuracy", False),
    ],
)
def test_lopsided_classes_are_weighted(tmp_path, rare, given, metric, balanced):
    np.savez(tmp_path / "a.npz", x=IMAGES[: 50 + rare], y=np.repeat([0, 1], [50, rare]))
    task = load(tmp_path / "a.npz", metric=given).task
    assert (task.goal, task.balanced) == (metric, balanced)


def test_the_cache_is_mapped_reused_and_rebuilt_when_files_change(tmp_path, monkeypatch):
    builds, write_pixels = [], cache.write_pixels
    monkeypatch.setattr(cache, "write_pixels", lambda *a: builds.append(1) or write_pixels(*a))
    files = [
        tmp_path / "in" / file for file in write_folders(tmp_path / "in", IMAGES, sorted(LABELS))
    ]
    first = load(tmp_path / "in")
    assert isinstance(first.images, np.memmap) and load(tmp_path / "in").digest(
        *SPLITS
    ) == first.digest(*SPLITS)
    assert len(builds) == 1
    before = files[0].stat()
    shutil.copy(files[1], files[0])
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (load(tmp_path / "in").images[0, ..., 0] == IMAGES[1]).all()
    assert (first.images[0, ..., 0] == IMAGES[0]).all()  # a running job keeps what it has
    files[5].unlink()
    assert len(load(tmp_path / "in").images) == 59
    [pixels] = cache.cache_folder().glob("decoded/*/pixels")
    pixels.unlink()
    assert len(load(tmp_path / "in").images) == 59 and len(builds) == 4
