"""Whatever the readers are given, they end in a result or in an InputError."""

import io
import random
import zipfile
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import tifffile

from chimera.config import Settings, load_settings
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.data.prepare import prepare
from chimera.errors import InputError
from chimera.runtime.images import decode
from tests.data.trees import make, png, rows

SCRAPS = [
    *(bytes([byte]) for byte in b",;\t| \n\r\"'\\/.-_#{}[]:=~*0\0\xff"),
    *b"path label target split group id train test nan 1e999 -1 null true ../ .png \\ud800".split(),
    "e\u0301\u2028".encode(),
    b"9" * 400,
]
TABLES = {
    "t.csv": rows("path,label,split", "a/{n}.png,{c},train\nb/{n}.png,{c},test"),
    "t.tsv": rows("id\ttarget\tgroup", "a/{n}\t{n}.5\t{n}"),
    "t.txt": rows("", "a/{n}.png {a}"),
    "flags.csv": rows("file;cat;dog", "a/{n}.png;{a};{b}"),
    "t.jsonl": rows("", '{{"file_name": "a/{n}.png", "label": [{a}]}}'),
}
FOLDERS = [
    "train",
    "test",
    "seg_train",
    "val",
    "cat",
    "dog",
    "images",
    "masks",
    "1",
    "a\r",
    "\udce9",
]
VALUES = [
    *("0", "-1", "1.5", "1e999", "nan", "true", "1979-05-27", "9" * 30),
    *('""', '"none"', '"("', '"a{99999999999}"', '"\\u0000"', '"~x"', '"1e400s"', '"9x9x9"'),
    *("[]", "[1]", "[[]]", '["a","b"]', "[true,{}]", "{}", "{a=1}", '{add="x"}'),
]


def damaged(content, rng):
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(content) + 1)
        content = content[:at] + rng.choice([b"", *SCRAPS]) + content[at + rng.choice([0, 1, 9]) :]
    return content


def outcome(data, rng):
    options = {
        "task": ["classification", "regression"],
        "skip_bad": [True],
        "label_by": [r"(\w+)/", "^(.)", "x*"],
        "exclude": [("a",), ("[",), ("",)],
        "include": [("*1*",)],
        "target_column": [("cat", "dog")],
    }
    given = {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.1}
    with suppress(InputError):
        data = prepare(read(str(data), Reading(**given)))
        assert "".join((*data.task.names, *data.notes, data.understood)).encode()
        return "read"
    return "refused"


@pytest.mark.parametrize("name", TABLES)
def test_tables(tmp_path, name):
    rng, seen = random.Random(name), Counter()
    make(tmp_path, "{a,b}/#.png")
    for _ in range(80):
        (tmp_path / name).write_bytes(damaged(TABLES[name].encode(), rng))
        seen[outcome(rng.choice([tmp_path, tmp_path / name]), rng)] += 1
    assert len(seen) == 2


def test_layouts(tmp_path):
    rng, seen = random.Random(0), Counter()
    for number in range(120):
        names = rng.sample(FOLDERS, 4)
        folders = ["/".join(rng.choices(names, k=rng.randrange(4))) or "." for _ in range(4)]
        files = [f"{folder}/{{0,1,2{rng.choice(['', '_mask'])}}}.png" for folder in folders]
        line = rng.choice(["{n},{c}", "{n}.png,{c}", "cat/{n}.png,{n}"])
        tables = {f"{rng.choice(folders)}/{rng.choice(names)}.csv": rows("id,label", line)}
        root = make(tmp_path / str(number), *files, tables=rng.choice([tables, None]))
        seen[outcome(root, rng)] += 1
    assert len(seen) == 2


def test_archives(tmp_path):
    rng, seen = random.Random(0), Counter()
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in (f"{label}/{n}.png" for label in "ab" for n in range(3)):
            archive.writestr(zipfile.ZipInfo(name), png(name), zipfile.ZIP_DEFLATED)
    for number in range(100):
        (path := tmp_path / f"{number}.zip").write_bytes(damaged(file.getvalue(), rng))
        seen[outcome(path, rng)] += 1
    assert len(seen) == 2


def test_tiff_files():
    rng, seen = random.Random(0), Counter()
    tifffile.imwrite(file := io.BytesIO(), np.ones((2, 6, 7), "u2"), imagej=True)
    for _ in range(200):
        try:
            seen[decode(damaged(file.getvalue(), rng)).pixels.ndim] += 1
        except ValueError:
            seen["refused"] += 1
    assert set(seen) == {4, "refused"}


def test_settings_files(tmp_path):
    rng, seen = random.Random(0), Counter()
    for name, field in Settings.model_fields.items():
        for value in VALUES:
            line = f"{field.alias or name} = {value}".encode()
            (tmp_path / "a.toml").write_bytes(damaged(line, rng) if rng.random() < 0.1 else line)
            try:
                seen[type(load_settings({}, tmp_path / "a.toml"))] += 1
            except InputError:
                seen[InputError] += 1
    assert set(seen) == {Settings, InputError}
