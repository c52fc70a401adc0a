"""Folders of tiny images, written from short descriptions, and what is read from them."""

import itertools
import json
import re
import zlib
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chimera.data.dataset import SPLITS
from chimera.data.load import list_data
from chimera.data.options import Reading


def expand(*patterns):
    """As a shell expands `{a,b}`. A `#` is each of 0 to 5."""
    for pattern in patterns:
        parts = re.split(r"\{(.*?)\}", pattern.replace("#", "{0,1,2,3,4,5}"))
        choices = (part.split(",") if at % 2 else [part] for at, part in enumerate(parts))
        yield from map("".join, itertools.product(*choices))


def png(name):
    """Each name has pixels of its own."""
    rng = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    return cv2.imencode(".png", rng.integers(256, size=(4, 4), dtype=np.uint8))[1].tobytes()


def make(root, *patterns, tables=None):
    files = {name: png(name) for name in expand(*patterns)}
    for name, content in (files | {k: v.encode() for k, v in (tables or {}).items()}).items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return root


def rows(header, line):
    """A table of six rows. In `line`, `{n}` is the row's number and `{c}` is cat or dog."""
    lines = (line.format(n=n, c=("cat", "dog")[n % 2], a=1 - n % 2, b=n % 2) for n in range(6))
    return "\n".join([*filter(None, [header]), *lines]) + "\n"


def parquet(path, names=None, **columns):
    """A file that holds its images. `names` has the classes of each column that is a ClassLabel."""
    count = len(next(iter(columns.values())))
    images = [{"bytes": png(f"{path}{n}"), "path": None} for n in range(count)]
    features = {column: {"names": list(own)} for column, own in (names or {}).items()}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, **columns}, metadata=about), path)
    return path


FORMATS = ("csv", "xlsx", "jsonl", "parquet", "images.parquet")


def saved(root, form, **columns):
    """The columns as a table in one of the formats, with an image for each row."""
    path = root / f"t.{form}"
    if form == "images.parquet":
        return parquet(path, **columns)
    frame = pd.DataFrame(columns)
    frame["path"] = [f"{n}.png" for n in range(len(frame))]
    make(root, *frame["path"])
    if form == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, "to_" + form.replace("xlsx", "excel"))(path, index=False)
    return path


def listed(path, **given):
    return list_data(str(path), Reading(**given))


def summary(listing):
    """Such as `train: cat 6, dog 6`. Every file must be there."""
    assert all((listing.root / file).exists() for file in listing.files)
    labels = listing.labels.ravel()
    counts = {s: Counter(labels[listing.splits == at]) for at, s in enumerate(SPLITS)}
    return "; ".join(
        f"{split}: " + ", ".join(f"{label} {found[label]}" for label in sorted(found))
        for split, found in counts.items()
        if found
    )
