"""Tables as people save them."""

import numpy as np
import openpyxl
import pytest

from chimera.data.dataset import SPLITS
from chimera.data.readers.cells import parse_numbers
from chimera.errors import InputError
from tests.data.trees import listed, make, rows
from tests.helpers import bands, labels_of, load, run_json, write, write_folders

VALUES = [1.5, -2.25, 1234.5, 0.125, 7.0, 8.5] * 2


@pytest.fixture
def files(tmp_path):
    return write_folders(tmp_path, bands(12)[0], ["caf\xe9"] * 12)


def table(path, header, *columns, delimiter=","):
    lines = [header.split(","), *zip(*columns, strict=True)]
    write(path, "".join(delimiter.join(map(str, row)) + "\n" for row in lines))
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", ";").replace(".", ",").replace(",png", ".png"),
        lambda text: text.replace("1234.5", '"1,234.5"'),
        lambda text: "My images, by file\n,\n\n" + text,
        lambda text: text.replace("\n", "\n\n,\n"),
        lambda text: text.replace("\n", ",,\n"),
        lambda text: text.replace("path,target", " File Name , TARGET "),
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace("\xe9", "e\u0301"),
    ],
)
def test_a_table_as_it_was_saved_equals_the_clean_one(tmp_path, files, change):
    clean = table(tmp_path / "clean.csv", "path,target", files, VALUES)
    (tmp_path / "saved.txt").write_bytes(change(clean.read_text("utf-8")).encode())
    data = load(tmp_path / "saved.txt")
    assert data.targets[:, 0].tolist() == VALUES and (data.images == load(clean).images).all()


def test_labels_and_groups_stay_text(tmp_path, files):
    labels, groups = ["007", "7", "NA", "None", "null", "nan"] * 2, ["007", "7", "07", "NA"] * 3
    data = load(table(tmp_path / "t.csv", "image,class", files, labels), test_share=0)
    assert labels_of(data) == labels
    data = load(table(tmp_path / "t.csv", "file,label,subject", files, "aaaabbbbaaaa", groups))
    assert len(set(data.groups)) == 4


def test_a_workbook_with_a_cover_sheet_and_typed_cells(tmp_path, files):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["Study 4"], [], ["Path", "Label", "Split"]]:
        sheet.append(row)
    for at, file in enumerate(files):
        sheet.append([file, [0, 5.0, "010"][at % 3], ["train", "Train", "VALID", "test"][at // 3]])
    book.save(tmp_path / "t.xlsx")
    data = load(tmp_path / "t.xlsx")
    assert labels_of(data) == ["0", "5", "010"] * 4
    assert [len(data.rows[split]) for split in SPLITS] == [6, 3, 3]


def test_options_name_columns_and_the_task(tmp_path, files):
    path = table(tmp_path / "t.csv", "photo,age,mass,kind", files, range(12), VALUES, "ab" * 6)
    data = load(path, path_column="Photo", target_column="mass,age")
    assert data.task.names == ("mass", "age") and data.targets[3].tolist() == [0.125, 3]
    assert load(path, path_column="photo", label_column="kind").task.names == ("a", "b")
    path = table(tmp_path / "t.csv", "path,target_x,target_y", files, range(12), VALUES)
    assert load(path).task.names == ("target_x", "target_y")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\n{0},\n", "line 2 has no label"),
        ("path,label\n{0},a\nnone.png,b\nnor.png,b\n", r"(?s)none.png: there is no such.*nor.png"),
        ("path,label\nD:\\cats\\1.png,a\n", "line 2.*Windows drive"),
        ("path,target\n{0},NaN\n", "line 2.*not a finite number"),
        ("path,target\n{0},1\n{1},1\n{2},1\n{3},1\n", "one value"),
        ("path,target\n{0},1,5\n", "more cells than the header"),
        ('path,target\n{0},"1,234"\n', "decimals or thousands"),
        ("path;target\n{0};1,5\n{1};1.5\n", "different decimal marks"),
        ("path,label,target\n{0},a,1\n", "--task"),
        ("path,label,label\n{0},a,b\n", "Two columns"),
        ("path,label,split\n{0},a,later\n", "'later' is not train"),
        ("path,size\n{0},1\n", "no 'label' or 'target' column"),
        ("{0},a,b\n", "no header, and 3 columns"),
        ("size,label\n1,a\n", "no header with a column 'path'"),
        ("path,label\n", "no images"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, files, text, cause):
    write(tmp_path / "t.csv", text.format(*files))
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("encoding", "labels", "title"),
    [
        ("cp1252", ["da\xf1ado", "\u0153uf"], "t.csv (Windows-1252):"),
        ("utf-16", ["da\xf1ado", "\u732b"], "t.csv (UTF-16):"),
        ("utf-8", ["ok", "\u732b"], "t.csv:"),
    ],
)
def test_the_encodings_that_excel_saves(tmp_path, encoding, labels, title):
    make(tmp_path, "#.png")
    path = table(tmp_path / "t.csv", "path,label", range(6), labels * 3, delimiter="\t")
    path.write_text(text := path.read_text("utf-8"), encoding)
    data = load(path)
    assert labels_of(data) == labels * 3 and title in data.understood
    path.write_text(text, "utf-16-le")
    with pytest.raises(InputError, match="as UTF-8"):
        load(path)


def test_a_workbook_with_a_sheet_for_each_site(tmp_path, files):
    book = openpyxl.Workbook()
    for name, start in (("North", 0), ("South", 6)):
        sheet, order = book.create_sheet(name), -1 if start else 1
        for row in [("path", "label"), *zip(files[start:], name, strict=False)]:
            sheet.append(row[::order])
    book.create_sheet("Staff").append(["name", "phone"])
    book.save(tmp_path / "t.xlsx")
    listing = listed(tmp_path / "t.xlsx")
    assert (
        listing.files == files[:5] + files[6:11] and "".join(listing.labels[:, 0]) == "NorthSouth"
    )
    assert "'North', 'South'" in listing.understood and "not used: 'Staff'." in listing.notes[0]
    book["North"].title, book["South"].title = "Train", "Test"
    book.save(tmp_path / "t.xlsx")
    assert listed(tmp_path / "t.xlsx").splits.tolist() == [0] * 5 + [2] * 5


@pytest.mark.parametrize("seed", range(20))
def test_numbers_read_back_in_either_convention(seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=9) * 10.0 ** rng.integers(-2, 8, 9)).round(2)
    for form in ("{:.2f}", "{:,.2f}", "{:.12e}"):
        points = [form.format(value) for value in values]
        commas = [text.translate(str.maketrans(",.", ".,")) for text in points]
        assert parse_numbers(points, ",", str) == parse_numbers(commas, ";", str) == list(values)


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("t.csv", "image_id,label", "{n},{c}"),
        ("t.csv", "image path,class label", "my photos/deep/{n}.png,{c}"),
        ("t.csv", "Bild;label", "deep\\{n}.png;{c}"),
        ("t.csv", "path,label", "/kaggle/input/my photos/deep/{n}.png,{c}"),
        ("t.csv", "id,cat,dog", "{n}.png,{a}.0,{b}.0"),
        ("t.csv", "id,label", "{n}.0,{c}"),
        ("t.csv", "", "{n}.png,{c}"),
        ("t.csv", "My list,", "{n}.png,{c}"),
        ("t.txt", "# My list", "my photos/deep/{n}.png {c}"),
        ("t.jsonl", "", '{{"label": ["{c}"], "boxes": {{}}, "image_id": {n}}}'),
    ],
)
def test_files_are_found_however_a_table_names_them(tmp_path, name, header, line):
    make(tmp_path, "my photos/deep/#.png", tables={name: rows(header, line)})
    listing = listed(tmp_path / name)
    assert listing.files == [f"my photos/deep/{n}.png" for n in range(6)]
    assert listing.labels[:, 0].tolist() == ["cat", "dog"] * 3


@pytest.mark.parametrize(
    "cell",
    [
        "{n}",
        "{n}.0",
        "/data/local-files/?d=my%20photos/00{n}.bmp",
        "https://example.org/v1/my%20photos/00{n}.bmp?token=a",
        "file:///C:/old/00{n}.bmp",
        "my%20photos/00{n}.bmp",
    ],
)
def test_ids_without_their_zeros_and_urls(tmp_path, cell):
    make(tmp_path, "my photos/00#.bmp", tables={"t.csv": rows("image,label", cell + ",{c}")})
    for data in (tmp_path, tmp_path / "t.csv"):
        assert listed(data).files == [f"my photos/00{n}.bmp" for n in range(6)]


def test_paths_from_windows_find_files_that_macos_named(tmp_path):
    table = rows("image,label", "C:\\Users\\lab\\Fotos\\Zo\u00eb{n}.png,{c}")
    make(tmp_path, "Fotos/Zoe\u0308#.png", tables={"t.csv": table})
    assert listed(tmp_path).labels[:, 0].tolist() == ["cat", "dog"] * 3


def test_an_id_that_two_files_match_is_refused(tmp_path):
    make(tmp_path, "00#.bmp", "01.bmp", tables={"t.csv": rows("id,label", "{n},{c}")})
    with pytest.raises(InputError, match=r"1 may be any of 001\.bmp, 01\.bmp"):
        listed(tmp_path / "t.csv")


def test_unused_columns_are_named(tmp_path):
    text = rows("front,image,label,age", "a{n}.png,b{n}.png,{c},{n}")
    images, columns = listed(make(tmp_path, "{a,b}#.png", tables={"t.csv": text}) / "t.csv").notes
    assert "--path-column 'front'" in images and columns.endswith("not used: 'front', 'age'.")


def test_a_table_keeps_the_splits_of_its_images_folders(tmp_path):
    text = rows("path,label", "train/{n}.png,{c}\ntest/{n}.png,{c}")
    make(tmp_path, "{train,test}/#.png", tables={"t.csv": text})
    assert listed(tmp_path / "t.csv").splits.tolist() == [0, 2] * 6
    assert not listed(tmp_path / "t.csv", split_column="none").splits.any()


def test_the_image_root_decides_between_namesakes(tmp_path):
    make(tmp_path, "{small,large}/#.png", tables={"t.csv": rows("id,label", "{n},{c}")})
    with pytest.raises(InputError, match=r"line 2: 0 may be any of.*--image-root"):
        listed(tmp_path / "t.csv")
    for data in (tmp_path, tmp_path / "t.csv"):
        for root in ("large", str(tmp_path / "large")):
            assert listed(data, image_root=root).name(5) == str(tmp_path / "large/5.png")
    assert listed(tmp_path / "t.csv", exclude=("large",)).files[0] == "small/0.png"


def test_a_missing_file_is_not_replaced_by_its_namesake(tmp_path):
    make(tmp_path, "{0,1,2,3,4}.png", "old/#.png", tables={"t.csv": rows("", "{n}.png,{c}")})
    with pytest.raises(InputError, match=r"5\.png: there is no such file"):
        load(tmp_path / "t.csv")


def test_one_hot_columns_and_a_repeated_label_column(tmp_path):
    make(tmp_path, "#.png", tables={"t.csv": rows("path,cat,dog,age", "{n}.png,{a},{b},{n}")})
    data = ("inspect", "--data", tmp_path / "t.csv")
    flags = ("--target-column", "dog", "--target-column", "cat")
    assert run_json(*data, *flags, "--task", "classification")["classes"] == ["cat", "dog"]
    assert run_json(*data, *flags, "--task", "regression")["targets"] == ["dog", "cat"]
    assert run_json(*data, "--label-column", "cat")["classes"] == ["0", "1"]
    both = run_json(*data, "--label-column", "cat", "--label-column", "dog")
    assert both["labels"] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["1", "1.0", "2"], ("1", "2")),
        (["1.0e+00", "2.0e+00", "2.0e+00"], ("1", "2")),
        (["a b", "a\xa0b", "c"], ("a b", "c")),
        (["cat", "Cat", "dog"], ("cat", "dog")),
        (["a", "A", "b"], ("A", "a", "b")),
    ],
)
def test_spellings_of_one_class_are_one_class(tmp_path, files, cells, names):
    assert load(table(tmp_path / "t.csv", "path,label", files, cells * 4)).task.names == names


@pytest.mark.parametrize(
    "cells", ["train test train", "OK ok NG", "cat dog unlabeled", "0 1 NA", "cat dog #N/A"]
)
def test_doubtful_classes_need_the_task(tmp_path, files, cells):
    path = table(tmp_path / "t.csv", "path,label", files, cells.split() * 4)
    with pytest.raises(InputError, match="--task classification"):
        load(path)
    assert labels_of(load(path, task="classification")) == cells.split() * 4


def test_measurements_are_not_classes(tmp_path, files):
    path = table(tmp_path / "t.csv", "path,label", files, np.arange(12) / 8)
    with pytest.raises(InputError, match="--task regression"):
        load(path)
    assert load(path, task="regression").targets[3] == 0.375


def test_blank_labels_can_be_skipped(tmp_path, files):
    data = load(table(tmp_path / "t.csv", "path,label", files, ["a", "", "b"] * 4), skip_bad=True)
    assert labels_of(data) == ["a", "b"] * 4 and data.notes[0].startswith("4 rows")


def test_thousands_of_missing_files_make_a_short_message(tmp_path, cache):
    path = table(tmp_path / "t.csv", "path,label", range(2000), "ab" * 1000)
    with pytest.raises(InputError, match=r"(?s)2,000 of.*--image-root") as refusal:
        load(path)
    [whole] = cache.rglob("unreadable.txt")
    assert str(whole) in str(refusal.value) and len(str(refusal.value).splitlines()) < 10
    assert len(whole.read_text().splitlines()) == 2000
