"""What the names of files and folders say."""

import json
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from chimera.data.dataset import Split

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SPLIT_WORDS: dict[str, Split] = SPLIT_NAMES | {
    "trainval": "train",
    "validate": "val",
    "dev": "val",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
}
CLASS_WORDS = {"class", "label", "category", "grade", "stage", "type", "level"}
_PICTURES = {"image", "images", "img", "imgs", "photos", "pictures", "pics", "frames", "scans"}
_FILLERS = _PICTURES | {"set", "data", "dataset", "split", "files", "part", "batch", "seg", "v"}
_FILLERS |= {"jpg", "jpeg", "png", "dicom", "raw", "public", "private"}
_UNLABELLED = {"unlabelled", "unlabeled", "pred", "predict", "prediction", "inference"}
_SUBJECTS = {"patient", "pat", "pt", "p", "subject", "subj", "sub", "case", "participant", "animal"}


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Split a name into words: `seg_train`, `SegTrain2` and `trainset` have two each.

    Digits are no words.
    """
    spaced = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)).lower()
    return tuple(re.sub(r"\b(train|test|val|dev)(set|data|images)\b", r"\1 \2", spaced).split())


def split_in(name: str) -> Split | None:
    """The split that a name mentions last, as in `cells-dev`, but also in `test_tube`."""
    return next((_SPLIT_WORDS[w] for w in reversed(words(name)) if w in _SPLIT_WORDS), None)


def beside_split(name: str) -> tuple[str, ...]:
    return tuple(word for word in words(name) if word not in _SPLIT_WORDS)


def split_of(name: str) -> Split | None:
    """The split that a name stands for and no more, as do `Training` and `test_images`."""
    return split_in(name) if _FILLERS.issuperset(beside_split(name)) else None


def split_along(folder: str) -> Split | None:
    """The split that the innermost part of a folder's path mentions."""
    return next(filter(None, map(split_in, reversed(folder.split("/")))), None)


def holds_pictures(name: str) -> bool:
    return not _PICTURES.isdisjoint(words(name))


def awaits_labels(name: str) -> bool:
    """A folder such as `test`, `seg_pred` or `unlabelled`."""
    return split_of(name) == "test" or bool(
        (telling := set(words(name)) - _FILLERS) and telling <= _UNLABELLED
    )


def means_unlabelled(name: str) -> bool:
    """Whether a folder's name says "no label", as `unlabeled_images` and CVAT's `no_label` do."""
    plain = "".join(word for word in words(name) if word not in _FILLERS)
    return plain in ("unlabelled", "unlabeled", "nolabel", "nolabels")


def are_containers(names: set[str]) -> bool:
    """Whether these say nothing of what the images show, as `images` and `set_part_2` do."""
    spelt = {beside_split(name) for name in names}
    if len(spelt) == 1 and (_FILLERS & set(*spelt) or all(map(split_in, names))):
        return True
    return all(words(n) and (_FILLERS | _UNLABELLED).issuperset(beside_split(n)) for n in names)


def are_numbered(names: set[str]) -> bool:
    """Whether names count subjects, as `study1` and `study2` do, but not `1` or `grade1`."""
    spelt = set(map(words, names))
    known_words = {word for name in spelt for word in name}
    return len(names) > len(spelt) == 1 and bool(known_words) and not known_words & CLASS_WORDS


def are_subjects(names: set[str]) -> bool:
    return are_numbered(names) and not _SUBJECTS.isdisjoint(words(min(names)))


def printable(text: str) -> str:
    """The bytes of a file name that are not UTF-8 become escapes, such as `\\xe9`."""
    if text.isascii():
        return text
    text = re.sub("[\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) - 0xDC00:02x}", text)
    return text.encode(errors="backslashreplace").decode()


def expanded(path: str) -> Path:
    """The path with `~` as the home folder. pathlib would raise an error for `~nouser`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def means_good(name: str) -> bool:
    """Whether a class's name says that its images have no defect."""
    return name.lower() in ("good", "normal", "ok")


def cell_text(value: object) -> str:
    """A typed cell as text. A list of other than one value becomes JSON, and NaN is empty."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list) and len(value) == 1:
        return cell_text(value[0])
    if isinstance(value, list):
        return json.dumps(list(map(cell_text, value)), ensure_ascii=False)
    if isinstance(value, dict | bool):
        return json.dumps(value, default=str)
    return "" if value is None or value != value else str(value)


def quoted(names: Iterable[str], most: int = 5) -> str:
    """The first few names, each in quotes."""
    return some(list(map(repr, names)), most)


def unescaped(cell: str) -> str:
    """The path in a URL. Label Studio puts that of a local file after `?d=`."""
    if local := re.search(r"[?&]d=([^&]+)", cell):
        return unquote(local[1])
    return unquote(re.sub(r"^\w+://[^/]*|[?].*", "", cell))


def subject_key(name: object) -> str:
    """What spellings of one subject's name share: `p4` is `P4`."""
    return " ".join(str(name).split()).casefold()
