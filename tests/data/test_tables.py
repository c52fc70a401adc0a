"""Tables as people save them."""

import numpy as np
import openpyxl
import pytest

from chimera.data.dataset import SPLITS
from chimera.data.readers.cells import parse_numbers
from chimera.errors import InputError
from tests.helpers import bands, labels_of, load, write, write_folders

VALUES = [1.5, -2.25, 1234.5, 0.125, 7.0, 8.5] * 2


@pytest.fixture
def files(tmp_path):
    return write_folders(tmp_path, bands(12)[0], ["caf\xe9"] * 12)


def table(path, header, *columns, delimiter=","):
    rows = [header.split(","), *zip(*columns, strict=True)]
    write(path, "".join(delimiter.join(map(str, row)) + "\n" for row in rows))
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
    path = table(tmp_path / "t.csv", "path,target", files, [0, 1] * 6)
    assert load(path).task.kind == "regression"
    assert load(path, task="classification").task.names == ("0", "1")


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
        ("{0},a\n", "no header"),
        ("path,label\n", "no images"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, files, text, cause):
    write(tmp_path / "t.csv", text.format(*files))
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused_and_never_garbled(tmp_path, files, encoding):
    (tmp_path / "t.csv").write_text(f"path,label\n{files[0]},a\n", encoding)
    with pytest.raises(InputError, match="as UTF-8"):
        load(tmp_path / "t.csv")


@pytest.mark.parametrize("seed", range(20))
def test_numbers_read_back_in_either_convention(seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=9) * 10.0 ** rng.integers(-2, 8, 9)).round(2)
    for form in ("{:.2f}", "{:,.2f}", "{:.12e}"):
        points = [form.format(value) for value in values]
        commas = [text.translate(str.maketrans(",.", ".,")) for text in points]
        assert parse_numbers(points, ",", str) == parse_numbers(commas, ";", str) == list(values)
