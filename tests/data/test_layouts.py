"""Folders and archives as people download them."""

import os
import shutil
import zipfile

import numpy as np
import pytest

from chimera.config import load_settings
from chimera.data.dataset import SPLITS
from chimera.data.options import Reading, Splitting
from chimera.errors import InputError
from tests.data.trees import listed, make, parquet, png, rows, summary
from tests.helpers import bands, invoke, load, run_json

PETS, FEW = "train: cat 6, dog 6", "train: cat 3, dog 3"
TWO = f"{PETS}; test: cat 6, dog 6"
THREE = f"{PETS}; val: cat 6, dog 6; test: cat 6, dog 6"
FEW_TWO = f"{FEW}; test: cat 3, dog 3"
JSON = '{{"file_name": "{n}.png", "label": "{c}"}}'
FLAGS = rows("filename, cat, dog", "{n}.png, {a}, {b}")


@pytest.mark.parametrize(
    ("files", "wanted", "note"),
    [
        ("seg_{train,test}/{cat,dog}/#.png", TWO, None),
        ("{Training,Testing}/{cat,dog}/#.png", TWO, None),
        ("{TrainSet,dev,test1}/{cat,dog}/#.png", THREE, None),
        ("pets-{train,valid,test}/{cat,dog}/#.png", THREE, None),
        ("archive/pets/{train,test}/{cat,dog}/#.png", TWO, None),
        ("pets/{cat,dog}/#.png cover.png", PETS, "1 images in ./"),
        ("pets/train/{cat,dog}/#.png", PETS, None),
        (
            "{seg_train/seg_train,seg_test/seg_test}/{cat,dog}/#.png seg_pred/seg_pred/#.png",
            TWO,
            "6 images in seg_pred/",
        ),
        ("{train,test,copy/train,copy/test}/{cat,dog}/#.png", TWO, "24 files, such as copy/"),
        ("{cat,dog}/{train,test}/#.png", TWO, None),
        ("{cat,dog,test/cat,test/dog}/#.png", TWO, None),
        ("{cat,dog,test}/#.png", PETS, "--include 'test'"),
        ("{cat,dog,unlabeled}/#.png", PETS, "6 images in unlabeled/"),
        ("{train/cat,train/dog,test/unknown}/#.png", PETS, "6 images in test/"),
        ("{cat,dog}/#{,_mask}.png", PETS, "12 files, such as cat/0_mask.png"),
        ("{cat,dog}/{,mask_}#.png", PETS, "masks"),
        ("{cat,dog}/{images,masks}/#.png", PETS, "masks"),
        ("{Images,GroundTruth}/{cat,dog}/#.png", PETS, "masks"),
        ("{train,train_masks}/{cat,dog}/#.png", PETS, "masks"),
        ("{cat,dog,no_label}/#.png", PETS, "6 images in no_label/"),
        ("{train,test}/{cat,dog,no_label}/#.png", TWO, "--include 'no_label'"),
        ("{labelled/cat,labelled/dog,unlabelled}/#.png", PETS, "6 images in unlabelled/"),
        (
            "{train/cat,train/dog,val/cat,val/dog,test/Cat,test/DOG}/#.png",
            THREE,
            "'DOG' is read as",
        ),
        # These only look like splits or masks.
        ("{bus,car,train}/#.png", "train: bus 6, car 6, train 6", None),
        ("{no_label,torn_label}/#.png", "train: no_label 6, torn_label 6", None),
        ("{invalid,valid}/#.png", "train: invalid 6, valid 6", None),
        ("{control,test}/#.png", "train: control 6, test 6", None),
        ("{toy_train/a,test_tube/b}/#.png", "train: test_tube 6, toy_train 6", None),
        ("{mask,no_mask,none}/#.png", "train: mask 6, no_mask 6, none 6", None),
        ("{labels,maps,photos}/#.png", "train: labels 6, maps 6, photos 6", None),
        ("{on,off}/#_mask.png", "train: off 6, on 6", None),
        ("{cat,dog}_images/#.png", "train: cat_images 6, dog_images 6", None),
        ("batch{1,2}/#.png", "train: batch1 6, batch2 6", None),
    ],
)
def test_folders(tmp_path, files, wanted, note):
    listing = listed(make(tmp_path, *files.split()))
    assert summary(listing) == wanted and listing.understood.startswith("Read as class folders")
    assert note in " ".join(listing.notes) if note else not listing.notes


@pytest.mark.parametrize(
    ("files", "tables", "wanted"),
    [
        (
            "{train,test}_images/#.png",
            {
                "train.csv": rows("image_id,label", "{n},{c}"),
                "test.csv": rows("image_id", "{n}"),
                "sample_submission.csv": rows("image_id,label", "{n},cat"),
            },
            FEW,
        ),
        ("dogs/{train,test}/#.png", {"dogs/labels.csv": rows("id,breed", "{n},{c}")}, FEW),
        ("set_part_{1/0,1/1,1/2,2/3,2/4,2/5}.png", {"m.csv": rows("image_id,dx", "{n},{c}")}, FEW),
        ("{images,masks}/#.png", {"meta/all.tsv": rows("name\tclass", "{n}.png\t{c}")}, FEW),
        (
            "{train,test}/#.png",
            {f"{s}/metadata.jsonl": rows("", JSON) for s in SPLITS[::2]},
            FEW_TWO,
        ),
        (
            "data/{train,test}/#.png",
            {f"data/{s}/metadata.csv": rows("file_name,label", "{n}.png,{c}") for s in SPLITS[::2]},
            FEW_TWO,
        ),
        ("{train,test}/#.png", {f"{s}/_classes.csv": FLAGS for s in SPLITS[::2]}, FEW_TWO),
        (
            "{train,test}/#.png",
            {f"{s}.csv": rows("id,label", "{n},{c}") for s in SPLITS[::2]},
            FEW_TWO,
        ),
        (
            "img/{a,b}#.png",
            {"train.txt": rows("", "img/a{n}.png {c}"), "test.txt": rows("", "img/b{n}.png {c}")},
            FEW_TWO,
        ),
        (
            "{train,test}/#.png",
            {"all.csv": rows("path,label", "train/{n}.png,{c}\ntest/{n}.png,{c}")},
            FEW_TWO,
        ),
        ("{figures,images}/#.png", {"t.csv": rows("path,label", "images/{n}.png,{c}")}, FEW),
        # The class folders stand, if a table agrees with them or is about something else.
        ("{cat,dog}/#.png", {"a.csv": rows("path,label", "dog/{n}.png,1\ncat/{n}.png,0")}, PETS),
        ("{cat,dog}/#.png", {"a.csv": rows("path,width", "dog/{n}.png,4"), "b.txt": "Hi"}, PETS),
        ("{cat,dog,test}/#.png", {"answers.csv": rows("path,label", "test/{n}.png,{c}")}, PETS),
        ("{cat,dog}/#.png", {"ids.txt": rows("", "{n} cat/{n}.png\n1{n} dog/{n}.png")}, PETS),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_tables_in_a_folder_or_an_archive(tmp_path, files, tables, wanted, zipped):
    data = make(tmp_path / "data", files, tables=tables)
    listing = listed(shutil.make_archive(data, "zip", tmp_path, "data") if zipped else data)
    assert summary(listing) == wanted
    assert ("data.zip/data/" in listing.name(0)) == zipped
    if wanted == FEW:
        assert not any(word in file for file in listing.files for word in ("test", "mask"))


def test_unlabelled_images_beside_a_table_get_a_note(tmp_path):
    make(tmp_path, "{train,test}_images/#.png", tables={"train.csv": rows("id,label", "{n},{c}")})
    understood, note, *_ = run_json("inspect", "--data", tmp_path)["notes"]
    assert "train.csv" in understood and note == "6 unlabelled images in test_images/ are left out."
    assert understood in invoke("inspect", "--data", tmp_path).stdout


@pytest.mark.parametrize(
    ("files", "tables", "cause"),
    [
        ("{cat,dog}.#.png", {}, r"--label-by '.*', which finds cat, dog"),
        ("{train,test}/{cat,dog}_#.png", {}, "only in test/, train/.*finds cat, dog"),
        ("{cat,dog}_{train,test}/#.png", {}, "not in class folders, only in"),
        ("{train,bus,car}/{a,b}/#.png", {}, "may be a split, or a class.*--include"),
        ("{colour,grey}/{train,test}/{a,b}/#.png", {}, "several data sets"),
        ("{train/cat,train/dog,test/owl,test/fox}/#.png", {}, "no class in common"),
        ("x{a,b}#/0.png", {}, "12 images have 12 different labels"),
        ("patient#/{0,1,2}.png", {}, "look like subjects.*--task classification"),
        ("{a,b}/{cat,dog}/#.png", {}, "they hold the folders cat, dog.*--label-by.*--task"),
        ("{cat,dog,validation}/#.png", {}, "look like splits.*--task classification"),
        ("{cat,no_label}/#.png", {}, "one class, 'cat'.*no_label"),
        ("{train,test}/#.png", {"train.csv": rows("id,grade", "{n},{c}")}, "--label-column"),
        ("images/#.png", {"t.csv": rows("uid,label", "{n},{c}")}, "t.csv has no.*--path-column"),
        ("#.png", {f"{t}.csv": rows("id,label", "{n},{c}") for t in "ab"}, "Several tables"),
        ("{a,b}/#.png", {"t.csv": rows("path,label", "a/{n}.png,{c}")}, "differently.*--exclude"),
        ("{1,2}/#.png", {"t.csv": rows("path,label", "1/{n}.png,{n}.5")}, "differently"),
        ("{a,b}/#.png", {"t.csv": rows("id,label", "{n},{c}")}, "--image-root.*--exclude"),
        ("", {"train.zip": "", "test.zip": ""}, "unpack"),
    ],
)
def test_a_reading_in_doubt_is_refused(tmp_path, files, tables, cause):
    make(tmp_path, *files.split(), tables=tables)
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


def test_labels_from_names(tmp_path):
    make(tmp_path, "{train,val}/{cat,dog}.#.png", "test1/#.png")
    for pattern in (r"(\w+)\.\d+\.png", "cat|dog", r"^([a-z]+)\."):
        listing = listed(tmp_path, label_by=pattern)
        assert summary(listing) == f"{PETS}; val: cat 6, dog 6" and "6 images" in listing.notes[0]
    with pytest.raises(InputError, match=r"does not match train/dog.0.png.*--exclude"):
        listed(tmp_path, label_by="cat")


def test_patterns_choose_the_files(tmp_path):
    make(tmp_path, "pets/{cat,dog,test}/#{,_mask}.png", "pets/old/a/#.png")
    for exclude in (("old",), ("old/",), ("pets/old/*",), ("**/a/*.png",), ("x", "ol?")):
        assert summary(listed(tmp_path, exclude=exclude)) == PETS
    assert summary(listed(tmp_path, include=("cat/?.png", "dog/?.png"))) == PETS
    assert summary(listed(tmp_path, include=("*.png",), exclude=("old",))) == PETS
    kept = load(tmp_path, include=["*", "*_mask.png", "test"], exclude="old")
    assert kept.task.names == ("cat", "dog", "test") and len(kept.images) == 36
    with pytest.raises(InputError, match="42 of 42 files are left out by --exclude"):
        listed(tmp_path, exclude=("*.png",))


def test_an_image_under_two_labels_and_a_class_that_validation_lacks(tmp_path):
    make(tmp_path, "{cat,dog}/{a,b}#.png", "owl/{0,1}.png")
    shutil.copy(tmp_path / "cat/a0.png", tmp_path / "dog/copy.png")
    notes = " ".join(load(tmp_path).notes)
    assert f"different labels: {tmp_path}/cat/a0.png (cat) and {tmp_path}/dog/copy.png" in notes
    assert "Validation has no image of 'owl'" in notes


def test_an_archive_reads_as_its_folder_and_follows_changes(tmp_path):
    folder = make(tmp_path / "pets", "{caf\xe9,dog}/#.png")
    for _ in range(2):
        archive = shutil.make_archive(folder, "zip", tmp_path, "pets")
        assert load(archive).digest(*SPLITS) == load(folder).digest(*SPLITS)
        make(folder, "dog/new.png")


def test_other_forms_of_data_are_found_inside_an_archive(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    np.savez(tmp_path / "a/b/c.npz", **dict(zip("xy", bands(30), strict=True)))
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path / "a")
    assert load(archive).digest(*SPLITS) == load(tmp_path / "a/b/c.npz").digest(*SPLITS)


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "..\\out.png", "C:/a", "/a.png"])
def test_a_member_that_leaves_the_archive_is_refused(tmp_path, cache, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat/0.png", png("0"))
        archive.writestr(name, png("1"))
    with pytest.raises(InputError, match="leaves the archive"):
        listed(tmp_path / "a.zip")
    assert not list(cache.rglob("*.png"))


def test_an_archive_that_is_cut_or_expands_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat/0.png", png("0"))
        archive.infolist()[0].file_size = 2**31
    with pytest.raises(InputError, match="expands to 2,147,483,648 bytes"):
        listed(tmp_path / "a.zip")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:99])
    with pytest.raises(InputError, match="Download it again"):
        listed(tmp_path / "a.zip")


@pytest.mark.parametrize(
    "form", ["cells-{}.parquet", "default/{}/0000.parquet", "x/plain/{}-00000-of-00001.parquet"]
)
def test_parquet_splits_by_name(tmp_path, form):
    for split, count in (("train", 4), ("dev", 2), ("test", 1)):
        parquet(tmp_path / form.format(split), label=[0, 1] * count)
    assert summary(listed(tmp_path)) == "train: 0 4, 1 4; val: 0 2, 1 2; test: 0 1, 1 1"


def test_parquet_splits_by_column_and_rows_without_labels(tmp_path):
    splits = ["train"] * 8 + ["validation"] * 2 + ["test"] * 2
    for names in ({"label": ("cat", "dog")}, None):
        parquet(tmp_path / "a.parquet", names, label=[0, 1] * 5 + [-1, -1], split=splits)
        data = load(tmp_path / "a.parquet", test_share=0)
        assert [len(data.rows[split]) for split in SPLITS] == [8, 2, 0] and len(data.images) == 10
        assert "2 rows have the label -1" in data.notes[0]
    parquet(tmp_path / "a.parquet", label=[-1, 1, None] * 4, subset=["a", "b"] * 6)
    with pytest.raises(InputError, match="--skip-bad"):
        listed(tmp_path)
    assert summary(listed(tmp_path, skip_bad=True)) == "train: -1 4, 1 4"
    parquet(tmp_path / "a.parquet", label=[[0], [0, 1]])
    with pytest.raises(InputError, match="--task multilabel"):
        listed(tmp_path, task="classification")


def test_names_that_are_not_utf8_and_homes_that_do_not_exist(tmp_path):
    root = make(tmp_path, os.fsdecode(b"{caf\xe9,dog}/\xff#.png"))
    (root / os.fsdecode(b"dog/\xfe.png")).touch()
    result = invoke("inspect", "--data", root, "--skip-bad")
    assert "caf\\xe9" in result.stdout and "dog/\\xfe.png" in result.stdout
    assert "Rename it" in invoke("inspect", "--data", os.fsdecode(b"caf\xe9")).stderr
    for data in ("~nouser-at-all/photos", "x" * 5000):
        assert "No data at" in invoke("inspect", "--data", data).stderr


def test_the_options_have_the_settings_defaults():
    settings = load_settings({})
    assert (settings.part(Reading), settings.part(Splitting)) == (Reading(), Splitting())
