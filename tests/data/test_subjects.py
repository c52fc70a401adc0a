"""Columns and folders that name subjects become groups."""

from functools import partial

import pytest

from chimera.data.dataset import SPLITS
from chimera.errors import InputError
from tests import helpers
from tests.data.trees import FORMATS, listed, make, rows, saved, summary

load = partial(helpers.load, twins=False)  # images of 4 x 4 pixels can be alike by chance
LABELS, PAIRS = ["a", "a", "b", "b"] * 6, [n // 2 for n in range(24)]


def groups_in_splits(data):
    return sum(len(set(data.groups[data.rows[split]])) for split in SPLITS)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        *zip(FORMATS, ("lesion_id", "Slide", "case", "StudyInstanceUID", "study"), strict=True),
        ("csv", "plant_id"),
    ],
)
def test_a_column_whose_values_repeat_gives_groups_unless_refused(tmp_path, form, name):
    data = load(path := saved(tmp_path, form, label=LABELS, **{name: PAIRS}))
    assert groups_in_splits(data) == 12
    assert name in data.notes[0] and "--group-column none" in data.notes[0]
    assert listed(path, group_column="none").groups is None


@pytest.mark.parametrize(
    "columns",
    [
        {"case": range(24)},
        {"study": ["x"] * 24},
        {"patient_age": PAIRS},
        {"lesion_type": PAIRS},
        {"annotator_id": PAIRS},
    ],
)
def test_other_columns_change_nothing_and_are_named(tmp_path, columns):
    plain = load(saved(tmp_path, "csv", label=LABELS))
    data = load(saved(tmp_path, "csv", label=LABELS, **columns))
    assert data.digest(*SPLITS) == plain.digest(*SPLITS)
    assert f"not used: {min(columns)!r}" in " ".join(data.notes)


@pytest.mark.parametrize("columns", [{"study": ["x", "y"] * 12}, {"slide": LABELS}])
def test_subjects_that_are_too_few_to_split_stop_a_job(tmp_path, columns):
    path = saved(tmp_path, "csv", label=LABELS, **columns)
    with pytest.raises(InputError, match=r"of 2 subjects, too few .* --group-column none"):
        load(path)
    assert groups_in_splits(load(path, group_column="none")) == listed(path).count == 24


def test_the_widest_subjects_are_taken_and_a_blank_is_alone(tmp_path):
    cases = [None, None, *(f"c{n // 4}" for n in range(2, 24))]
    assert (
        groups_in_splits(load(saved(tmp_path, "csv", label=LABELS, slide=PAIRS, case=cases))) == 8
    )


def test_subjects_that_the_given_splits_share_are_refused(tmp_path):
    path = saved(tmp_path, "csv", label=LABELS, case=PAIRS, split=["train"] * 19 + ["test"] * 5)
    with pytest.raises(InputError, match="more than one of the data's splits"):
        load(path)
    assert len(load(path, group_column="none").rows["test"]) == 5


@pytest.mark.parametrize("name", ["patient", "lesion_id"])
def test_groups_that_only_the_training_table_has(tmp_path, name):
    tables = {
        "train.csv": rows(f"path,label,{name}", "a{n}.png,{c},{n}\nb{n}.png,{c},{n}"),
        "test.csv": rows("path,label", "c{n}.png,{c}"),
    }
    assert groups_in_splits(load(make(tmp_path, "{a,b,c}#.png", tables=tables))) == 12


@pytest.mark.parametrize("label", ["label", "note"])
def test_class_folders_take_groups_and_splits_from_a_table(tmp_path, label):
    lines = [
        f"{name}/{n}.png,{name},p{n},{'test' if n > 4 else 'train'}"
        for name in ("dog", "cat")
        for n in range(6)
    ]
    text = "\n".join([f"path,{label},patient,split", *lines])
    make(tmp_path, "{cat,dog}/#.png", tables={"t.csv": text})
    for given in ({}, {"group_column": "patient", "split_column": "split"}):
        listing = listed(tmp_path, **given)
        assert summary(listing) == "train: cat 5, dog 5; test: cat 1, dog 1"
        assert listing.files[0] == "cat/0.png"
        assert listing.groups.tolist() == [f"p{n}" for n in range(6)] * 2


def test_folders_of_patients_inside_the_classes(tmp_path):
    make(tmp_path, "{cat,dog}/patient#/{0,1}.png")
    assert groups_in_splits(load(tmp_path)) == 6
    assert listed(tmp_path, group_column="none").groups is None


@pytest.mark.parametrize("name", ["group", "Patient ID"])
def test_a_subject_is_one_however_its_name_is_typed(tmp_path, name):
    typed = [f"{'Pp'[n % 2]}{n // 2}" for n in range(24)]
    assert groups_in_splits(load(saved(tmp_path, "csv", label=LABELS, **{name: typed}))) == 12


def test_so_is_one_that_a_pattern_finds(tmp_path):
    make(tmp_path, "a/P1-#.png", "b/p1-#.png")
    assert len(set(listed(tmp_path).groups_by(r"(?i)p\d"))) == 1
