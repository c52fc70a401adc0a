"""Which files of a folder are left out: by the user's patterns, as masks or as copies."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from chimera.data.names import holds_pictures, split_in, split_of, words
from chimera.data.options import Reading
from chimera.data.readers.files import stem_of

_MASK = "masks?|seg|segs|segmentations?|gt|groundtruth|labels?|annotations?|trimaps?"
_HINT = re.compile("mask|seg|gt|truth|label|annot|trimap")
_MARK = re.compile(rf"[_. -](?:{_MASK})(?:[_ -]?\d+)?$|^(?:{_MASK})[_. -]")
_PICTURE_MARK = re.compile(r"[_. -](?:image|img|sat|rgb)$|^(?:image|img)[_. -]")
_MASK_WORD = re.compile(f"{_MASK}|truth")


def matcher(patterns: Sequence[str]) -> Callable[[str], object]:
    """Whether a pattern matches a path's end, or one of its folders. `*` also spans folders."""
    forms = []
    for pattern in patterns:
        glob = pattern.replace("\\", "/").removeprefix("./").removeprefix("**/").rstrip("/")
        for form in dict.fromkeys((glob, glob.replace("/**/", "/"))):
            forms += [start + form + end for start in ("", "*/") for end in ("", "/*")]
    return re.compile("|".join(map(fnmatch.translate, forms)) or "(?!)").match


def wanted(reading: Reading) -> Callable[[str], bool]:
    """Whether --include and --exclude let a file through."""
    if not (reading.include or reading.exclude):
        return lambda file: True
    included, excluded = matcher(reading.include or ("*",)), matcher(reading.exclude or ())
    return lambda file: bool(included(file)) and not excluded(file)


def applied_filters(files: Sequence[str], reading: Reading) -> list[str]:
    """The options that choose among these files. An --exclude that matches none does not."""
    matched = any(map(matcher(reading.exclude), files)) if reading.exclude else False
    return ["include", "exclude"] if matched else ["include"]


def filter_note(before: int, after: int, reading: Reading) -> list[str]:
    given = (("--include", reading.include), ("--exclude", reading.exclude))
    options = " and ".join(option for option, patterns in given if patterns)
    if options and before == after:
        return [
            f"No file is left out by {options}. A pattern matches a file's name, a folder on its "
            "path or the path's end, and paths start inside the data's folder."
        ]
    return [f"{before - after:,} of {before:,} files are left out by {options}."] * bool(options)


def copies_among(files: Sequence[str]) -> set[str]:
    """The files of a folder that repeats those beside it, as `data/` in `train/, test/, data/`."""
    folders = {file.rpartition("/")[0] for file in files} - {""}
    above = f"{posixpath.commonpath(folders or [''])}/".lstrip("/")
    inner: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        top, *rest = folder[len(above) :].split("/")
        inner[top].update(rest[:1])
    copies: set[str] = set()
    for top, names in inner.items():
        if len(names) > 1 and names <= inner.keys() and top not in names and not split_in(top):
            below = [file for file in files if file.startswith(f"{above}{top}/")]
            if {above + file[len(above + top) + 1 :] for file in below} <= set(files):
                copies.update(below)
    return copies


def masks_among(files: Sequence[str]) -> set[str]:
    """Masks are known by what lies beside them, since `mask` and `no_mask` may be classes."""
    if not _HINT.search("\n".join(files).lower()):
        return set()
    inside: dict[str, list[str]] = defaultdict(list)
    for file in files:
        inside[file.rpartition("/")[0]].append(file)
    folders = _mask_folders(inside)
    masks: set[str] = set()
    for folder, contents in inside.items():
        parts = folder.split("/")
        if any("/".join(parts[: at + 1]) in folders for at in range(len(parts))) or _mirrors(
            parts, inside
        ):
            masks.update(contents)
        elif _HINT.search("\n".join(file[len(folder) :] for file in contents).lower()):
            stems = {file: _stem(file) for file in contents}
            plain = {stem for stem in stems.values() if not _MARK.search(stem)}
            plain |= {_PICTURE_MARK.sub("", stem) for stem in plain}
            masks.update(
                f for f, s in stems.items() if s not in plain and _MARK.sub("", s) in plain
            )
    return masks


def unmarked(file: str) -> str:
    """The name that an image and its mask share."""
    return _PICTURE_MARK.sub("", _MARK.sub("", _stem(file)))


def _stem(file: str) -> str:
    return stem_of(file.rpartition("/")[2]).lower()


def _mirrors(parts: list[str], inside: dict[str, list[str]]) -> bool:
    """As `masks/cat/1.png` and `cat/masks/1_mask.png` mirror `cat/1.png`."""
    return any(
        {_MARK.sub("", _stem(file)) for file in inside["/".join(parts)]}
        <= set(map(_stem, inside.get("/".join(parts[:at] + parts[at + 1 :]), ())))
        for at, part in enumerate(parts)
        if _is_marked(part)
    )


def _is_marked(name: str) -> bool:
    return any(map(_MASK_WORD.fullmatch, words(name)))


def _mask_folders(inside: dict[str, list[str]]) -> set[str]:
    """`masks` beside `images`, `train_masks` beside `train`, or `ground_truth` beside splits."""
    children: dict[str, set[str]] = defaultdict(set)
    for folder in filter(None, inside):
        parts = folder.split("/")
        for at, part in enumerate(parts):
            children["/".join(parts[:at])].add(part)
    masks = set()
    for parent, names in children.items():
        marked = set(filter(_is_marked, names))
        if not marked:
            continue
        beside = {_subject(name) for name in names - marked if holds_pictures(name)}
        beside |= {(name.lower(),) for name in names - marked} & {("train",), ("val",), ("test",)}
        splits = set(map(split_of, names - marked))
        if only_splits := "train" in splits and None not in splits:
            beside.add(())
        for name in marked:
            # Among `photos` and `receipts`, `labels` is a class.
            sure = not name.lower().startswith("label") or all(map(holds_pictures, names - marked))
            if (sure or only_splits) and _subject(name) in beside:
                masks.add(f"{parent}/{name}".removeprefix("/"))
    return masks


def _subject(name: str) -> tuple[str, ...]:
    """What `train_images` and `train_masks` have in common."""
    spare = ("ground", "jpeg", "png", "class", "object", "input", "original")
    return tuple(
        w for w in words(name) if not (_MASK_WORD.fullmatch(w) or holds_pictures(w) or w in spare)
    )
