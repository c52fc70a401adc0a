"""Miniatures of well-known downloads. Advice is followed as it is printed."""

import re
import shlex

import pytest

from chimera.errors import InputError
from tests.data.trees import listed, make, rows, summary
from tests.helpers import load

PETS, FEW = "train: cat 6, dog 6", "train: cat 3, dog 3"
COMMENTS = """#Image CLASS-ID SPECIES BREED ID
#ID: 1:37 Class ids
#SPECIES: 1:Cat 2:Dog
#images with small first letter are dog images""".splitlines()


def said(data, **given):
    """The refusal, or else the notes."""
    try:
        return " ".join(load(data, **given).notes)
    except InputError as error:
        return str(error)


def advised(text):
    """The first options that a message spells out."""
    parts = shlex.split(re.search(r"(--[a-z-]+ '[^']+' ?)+", text)[0])
    given = {}
    for option, value in zip(parts[::2], parts[1::2], strict=True):
        name = option[2:].replace("-", "_")
        given[name] = (*given.get(name, ()), value) if name.endswith("clude") else value
    return given


def test_data_for_anomaly_detection(tmp_path):
    own = ("train/good/#.png", "test/{good,{0}}/#.png", "ground_truth/{0}/#_mask.png")
    for part, defect in (("bottle", "crack"), ("cable", "cut")):
        make(tmp_path / part, *(files.replace("{0}", defect) for files in own))
    refusal = said(tmp_path)
    assert "several data sets" in refusal
    chosen = advised(refusal)
    assert load(tmp_path, **chosen).task.finds_anomalies
    refusal = said(tmp_path, **chosen, task="classification")
    assert "--task anomaly" in refusal
    assert summary(listed(tmp_path, **chosen, **advised(refusal))) == "train: crack 6, good 6"
    assert load(tmp_path, label_by="([^/]+)/[^/]+$").task.finds_anomalies
    parts = listed(tmp_path, label_by="^([^/]+)/")
    assert summary(parts) == "train: bottle 6, cable 6; test: bottle 12, cable 12"
    assert "masks" in parts.notes[0]


def test_folders_that_are_only_partly_splits_are_refused(tmp_path):
    make(tmp_path, "{cat,dog}/{train,test,extra}/#.png")
    with pytest.raises(InputError, match=r"test, train look like splits.*--split-column none"):
        load(tmp_path)
    assert "test: cat 6" in summary(listed(tmp_path, exclude=("extra",)))
    assert len(load(tmp_path, split_column="none").images) == 36


@pytest.mark.parametrize("comments", [COMMENTS[:1], COMMENTS[:2], COMMENTS])
def test_comments_are_no_header(tmp_path, comments):
    text = rows("\n".join(comments), "{c}_{n} {b} 1 {n}")
    files = ("images/{cat,dog}_#.png", "annotations/trimaps/{cat,dog}_#.png")
    make(tmp_path, *files, tables={"annotations/list.txt": text})
    table = tmp_path / "annotations/list.txt"
    assert "Add a first line" in said(table, skip_bad=True, image_root="../images")
    assert "give --label-by" in listed(tmp_path).notes[-1]
    by_name = listed(tmp_path, **advised(listed(tmp_path).notes[-1].partition("classes, ")[2]))
    assert summary(by_name) == PETS and "not used: annotations/list.txt" in by_name.notes[-1]
    table.write_text(f"path label species breed\n{text}")
    assert summary(listed(tmp_path)) == "train: 0 3, 1 3"


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("# My image class\n# path,label", "{n}.png,{c}"),
        ("# path label", "{n}.png {c}"),
        ("#,path,label", "#{n},{n}.png,{c}"),
        ("# image of each class", "{n}.png {c}"),
    ],
)
def test_the_last_comment_may_be_a_header(tmp_path, header, line):
    make(tmp_path, "#.png", tables={"t.txt": rows(header, line)})
    assert summary(listed(tmp_path / "t.txt")) == FEW


def test_a_row_for_each_box(tmp_path):
    boxes = rows("filename,class,xmin,ymin", "{n}.png,{c},0,0\n{n}.png,{c},1,1")
    make(tmp_path, "#.png", tables={"boxes.csv": boxes})
    assert summary(listed(tmp_path)) == FEW and "6 rows repeat" in said(tmp_path)
    make(tmp_path, tables={"boxes.csv": f"{boxes}0.png,dog,2,2\n"})
    assert re.search("1 files, such as 0.png.*--task multilabel", said(tmp_path / "boxes.csv"))
    assert summary(listed(tmp_path, skip_bad=True)) == "train: cat 2, dog 3"


@pytest.mark.parametrize("zeros", ["", "0000"])
def test_a_table_labels_the_test_images_of_class_folders(tmp_path, zeros):
    header = "Width,Height,Roi.X1,ClassId,Path"
    tables = {
        "Train.csv": rows(header, "\n".join(f"4,4,0,{c},Train/{zeros}{c}/{{n}}.png" for c in "01")),
        "Test.csv": rows(header, "4,4,0,{b},Test/{n}.png"),
        "Meta.csv": "Path,ClassId,ShapeId\nMeta/0.png,0,1\nMeta/1.png,1,1\n",
    }
    make(tmp_path, f"Train/{zeros}{{0,1}}/#.png", "Test/#.png", "Meta/{0,1}.png", tables=tables)
    listing = listed(tmp_path)
    assert summary(listing) == f"train: {zeros}0 6, {zeros}1 6; test: {zeros}0 3, {zeros}1 3"
    assert "Test.csv" in listing.understood and "Test/" not in " ".join(listing.notes)
    alone = listed(tmp_path / "Train.csv")
    assert "'ClassId'" in alone.understood and "Test.csv" in alone.notes[0]


def test_tables_that_name_the_classes_otherwise(tmp_path):
    tables = {
        "train.csv": rows("path,class id", "train/0/{n}.png,1\ntrain/1/{n}.png,0"),
        "test.csv": rows("path,class id", "test/{n}.png,{b}"),
    }
    make(tmp_path, "{train/0,train/1,test}/#.png", tables=tables)
    assert summary(listed(tmp_path)) == "train: 0 6, 1 6"
    assert summary(listed(tmp_path, **advised(said(tmp_path)))).endswith("test: 0 3, 1 3")


def test_a_list_with_no_header_labels_the_validation_images(tmp_path):
    tables = {f"train/{c}/{c}_boxes.txt": rows("", c + "_{n}.png\t0\t0\t3") for c in ("cat", "dog")}
    tables["val/val_annotations.txt"] = rows("", "val_{n}.png\t{c}\t0\t0\t3\t3")
    tables["test_predictions.txt"] = rows("", "test_{n}.png\t{c}")
    files = [f"train/{c}/images/{c}_#.png" for c in ("cat", "dog")]
    make(tmp_path, *files, "val/images/val_#.png", "test/images/test_#.png", tables=tables)
    listing = listed(tmp_path)
    assert summary(listing) == f"{PETS}; val: cat 3, dog 3"
    left_out, unused = listing.notes
    assert "6 images in test/ " in left_out and "cat_boxes" in unused and "val_" not in unused


def test_tables_that_are_joined_by_ids_are_named_and_not_advised(tmp_path):
    tables = {
        "images.txt": rows("", "{n} cat/{n}.png\n1{n} dog/{n}.png"),
        "image_class_labels.txt": rows("", "{n} 1\n1{n} 2"),
        "train_test_split.txt": rows("", "{n} {a}\n1{n} {b}"),
    }
    listing = listed(make(tmp_path, "images/{cat,dog}/#.png", tables=tables))
    [note] = listing.notes
    assert summary(listing) == PETS and all(name in note for name in tables) and "split." in note


@pytest.mark.parametrize(
    "files",
    [
        "patient#/{cat,dog}/{0,1}.png",
        "patient#/cat/{0,1}.png patient1#/dog/{0,1}.png",
        "{train/p1,test/p2}#/{cat,dog}/0.png",
        "{1,2}#/{cat,dog}/{0,1}.png",
    ],
)
def test_hints_for_folders_of_patients(tmp_path, files):
    data = load(tmp_path, **advised(said(make(tmp_path, *files.split()))))
    assert data.task.names == ("cat", "dog") and len(set(data.groups)) in (6, 12)


def test_no_pattern_is_advised_where_none_gives_classes(tmp_path):
    text = said(make(tmp_path, "patient{1,2}/{study1,study2}/#.png"))
    assert "look like subjects" in text and "--label-by" not in text


@pytest.mark.parametrize(
    ("files", "annotations"),
    [
        ("patient{1,2}/{images,masks}/#.png", ""),
        ("{images,masks}/case{1,2}_#.png", ""),
        ("{train,valid}/images/#.png", "{}/labels/{}.txt"),
        ("images/{train,valid}/#.png", "labels/{}/{}.txt"),
    ],
)
def test_regions_with_no_other_labels_are_segmentation(tmp_path, files, annotations):
    names = [annotations.format(split, n) for split in ("train", "valid") for n in range(6)]
    listing = listed(make(tmp_path, files, tables={name: "0 .5 .5 1 1" for name in names if name}))
    assert listing.marked and listing.count == 12 and listing.splits.any() == bool(annotations)


def test_what_patterns_leave_out_is_counted(tmp_path):
    make(tmp_path, "{a,b}/#.png", tables={"t.csv": rows("path,label", "a/{n}.png,{c}")})
    assert "1 of 13 files are left out" in said(tmp_path, exclude="t.csv")
    assert "6 of 12 files are left out" in said(tmp_path, exclude="b")
    assert "--exclude does not apply" in said(tmp_path / "t.csv", exclude="c")


@pytest.mark.parametrize("inner", ["{cat,dog}", "train/{cat,dog}"])
def test_a_nested_copy_or_masks_beside_the_classes(tmp_path, inner):
    make(tmp_path / "a", "pets/{,pets/}{cat,dog}/#.png")
    make(tmp_path / "b", f"{inner}/#.png", f"ground_truth/{inner}/#_mask.png")
    for folder, note in (("a", "a copy"), ("b", "masks")):
        listing = listed(tmp_path / folder, include=("*.png",))
        assert summary(listing) == PETS and note in listing.notes[-1]
