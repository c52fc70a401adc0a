"""Read class folders, which may be inside folders for the splits, or hold such folders."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from chimera.data.dataset import Split
from chimera.data.listing import Listing, split_column
from chimera.data.names import (
    SPLIT_NAMES,
    are_containers,
    are_subjects,
    awaits_labels,
    beside_split,
    means_good,
    means_unlabelled,
    printable,
    some,
    split_in,
    split_of,
    words,
)
from chimera.data.readers.files import list_files
from chimera.data.readers.hints import check_training_classes, doubt_about, without_classes
from chimera.data.readers.patterns import splits_by_folder
from chimera.data.readers.tree import Tree
from chimera.data.splits.subjects import FOLDERS
from chimera.errors import InputError

Parts = tuple[str, ...]  # of a folder's path
Placed = dict[Parts, tuple[Split, str]]  # the split and the class of each folder that has them


def read_folders(tree: Tree, tabled: Container[str] = ()) -> Listing | None:
    """Read a folder for each class. `tabled` are the files that get their labels elsewhere."""
    if not tree.images:
        return None
    if tree.reading.task == "anomaly" and (good := _good_images(tree)):
        return good
    folders = _labelled(tree)
    depth = _wrapped(tree, folders, 0, tree.known)
    tops = _by_name(folders, depth)
    if placed := _split_then_class(tree, tops, depth):
        layout = "SPLIT/CLASS"
    elif placed := _class_then_split(tree, tops, depth):
        layout = "CLASS/SPLIT"
    else:
        layout, placed = "CLASS", _classes(tree, tops)
    _check_names(tree, {name for _, name in placed.values()})
    kept = [folder for folder in folders if folder in placed]
    sizes = [len(tree.folders[folder]) for folder in kept]
    names = [printable(unicodedata.normalize("NFC", placed[folder][1])) for folder in kept]
    understood = f"Read as class folders, {'/'.join((*kept[0][:depth], layout))}"
    if layout == "SPLIT/CLASS":
        homes = {f"{f[depth]}/ is {placed[f][0]}": 0 for f in kept if split_in(f[depth])}
        understood += f": {some(list(homes))}"
    rest = [file for f in tree.folders if f not in placed for file in tree.folders[f]]
    notes = tree.notes + _left_out([file for file in rest if file not in tabled], depth, layout)
    levels = [(folder, folder.index(placed[folder][1], depth)) for folder in kept]
    doubt = doubt_about(levels) if layout == "CLASS" or are_subjects(set(names)) else ""
    held = {name for split, name in placed.values() if split != "train"}
    if doubt and held and held.isdisjoint(n for s, n in placed.values() if s == "train"):
        raise InputError(f"The splits have no class in common. {doubt}")
    inner = ["".join(folder[at + 1 + (layout == "CLASS/SPLIT") :][:1]) for folder, at in levels]
    subjects = {FOLDERS: np.repeat(np.array(inner, object), sizes)}
    listing = replace(
        list_files(tree.root, [file for folder in kept for file in tree.folders[folder]]),
        labels=np.repeat(np.array(names, object), sizes),
        splits=split_column((placed[folder][0] for folder in kept), sizes),
        understood=f"{understood}.",
        notes=tuple(notes),
        doubt=doubt,
        subjects=subjects if are_subjects(set(inner)) else {},
    )
    check_training_classes(tree, listing)
    return listing


def _good_images(tree: Tree) -> Listing | None:
    """For --task anomaly, a folder whose images are in no classes, though perhaps in splits."""
    sizes = Counter[Parts]()
    for folder, files in tree.folders.items():
        sizes[tuple(part for part in folder if not split_of(part))] += len(files)
    [(most, _)], normal = sizes.most_common(1), tree.reading.normal
    if normal != ("*",):
        if any(most == place[: len(most)] != place for place in sizes) and not any(
            map(means_good, most)
        ):
            raise InputError(
                f"Most images of {tree.root} lie beside its folders, and not in one. Move the good "
                "ones to a folder `good`, or if all are good, give --normal '*'."
            )
        if len(sizes) > 1 or normal or any(map(means_good, most)):
            return None
    return replace(
        list_files(tree.root, tree.images),
        labels=np.full(len(tree.images), "", object),
        splits=splits_by_folder(tree.images, np.zeros(len(tree.images))),
        understood="Read as a plain folder.",
        notes=tuple(tree.notes),
    )


def _labelled(tree: Tree) -> list[Parts]:
    """The folders outside any such as `unlabelled`. Beside `torn_label`, `no_label` is a class."""
    names = {name for folder in tree.folders for name in folder}
    spare = {name for name in names if means_unlabelled(name) and name not in tree.known}
    if any("label" in words(name) for name in names - spare):
        spare = {name for name in spare if "label" not in words(name)}
    inside = {folder: files for folder, files in tree.folders.items() if spare.intersection(folder)}
    asked = tree.asked_for({file for files in inside.values() for file in files})
    folders = [f for f in tree.folders if f not in inside or inside[f][0] in asked]
    return folders or list(tree.folders)


def _by_name(folders: Iterable[Parts], depth: int) -> dict[str, list[Parts]]:
    by_name = defaultdict(list)
    for folder in folders:
        if len(folder) > depth:
            by_name[folder[depth]].append(folder)
    return dict(by_name)


def _count(tree: Tree, folders: Iterable[Parts]) -> int:
    return sum(len(tree.folders[folder]) for folder in folders)


def _wrapped(tree: Tree, folders: list[Parts], depth: int, classes: Iterable[str]) -> int:
    """The depth past any folders that only hold the others, as unzipping adds them."""
    while len(tops := _by_name(folders, depth)) == 1:
        [(name, folders)] = tops.items()
        direct = _count(tree, (folder for folder in folders if len(folder) == depth + 1))
        if unicodedata.normalize("NFC", name) in classes or 2 * direct >= _count(tree, folders):
            break
        depth += 1
    return depth


def _split_then_class(tree: Tree, tops: dict[str, list[Parts]], depth: int) -> Placed:
    """`freight_train` and `test_tube` may be classes, so a split has to look like one inside."""
    named = {
        top: split
        for top, folders in tops.items()
        if (split := split_in(top)) and top not in tree.known and _by_name(folders, depth + 1)
    }
    exact = {split for top, split in named.items() if top.lower() in SPLIT_NAMES}
    named = {t: s for t, s in named.items() if t.lower() in SPLIT_NAMES or s not in exact}
    trains, plain = [top for top in named if named[top] == "train"], tops.keys() - named.keys()
    inside: dict[str, dict[str, list[Parts]]] = {}
    classes = set(tree.known) | (set() if trains else plain)
    for top in sorted(named, key=lambda top: top not in trains):
        inside[top] = _by_name(tops[top], _wrapped(tree, tops[top], depth + 1, classes))
        classes |= inside[top].keys() if top in trains else set()
    others = [top for top in named if top not in trains]
    alike = [
        top
        for top in others
        if classes & inside[top].keys()
        or any(beside_split(top) == beside_split(train) for train in trains)
    ]
    if trains and not (alike or any(map(split_of, trains))):
        return {}
    if not trains and not alike and (plain or not all(map(split_of, others))):
        return {}
    if trains and not others:
        _check_train_is_a_split(tree, tops, trains, depth)
    placed = {} if trains else _classes(tree, {top: tops[top] for top in plain})
    for top in (top for top in named if top in trains or top in alike or split_of(top)):
        if top not in trains and not classes & (held := set(inside[top])) and _is_heap(held):
            continue
        placed |= {f: (named[top], name) for name, members in inside[top].items() for f in members}
    return placed


def _is_heap(names: set[str]) -> bool:
    """Such as the `test/unknown` that people make for a loader which needs class folders."""
    return len(names) == 1 and (are_containers(names) or min(names).lower() == "unknown")


def _check_train_is_a_split(
    tree: Tree, tops: dict[str, list[Parts]], trains: list[str], depth: int
) -> None:
    rivals = [
        top
        for top, folders in tops.items()
        if top not in trains and not awaits_labels(top) and _by_name(folders, depth + 1)
    ]
    sizes = [_count(tree, (f for top in part for f in tops[top])) for part in (trains, rivals)]
    if 2 * sizes[1] >= sizes[0]:
        above = "[^/]+/" * depth
        raise InputError(
            f"In {tree.root}, {trains[0]} may be a split, or a class like {some(rivals)}. For a "
            f"split, give --include '{trains[0]}'. For a class, give --label-by '^{above}([^/]+)/'."
        )


def _class_then_split(tree: Tree, tops: dict[str, list[Parts]], depth: int) -> Placed:
    folders = [folder for contents in tops.values() for folder in contents]
    splits = [split_of(folder[depth + 1]) if folder[depth + 1 :] else None for folder in folders]
    if None in splits or "train" not in splits or len(set(splits)) < 2:
        return {}
    inner = [set(_by_name(contents, depth + 2)) for contents in tops.values()]
    if len(tops) > 1 and set.intersection(*inner) and min(map(len, inner)) > 1:
        raise InputError(
            f"{tree.root} holds several data sets, each with splits and classes of its own: "
            f"{some(list(tops))}. Choose one, as with --include '{min(tops)}'. If they are the "
            f"classes, give --label-by '^{'[^/]+/' * depth}([^/]+)/'."
        )
    return {f: (split, f[depth]) for f, split in zip(folders, splits, strict=True) if split}


def _classes(tree: Tree, tops: dict[str, list[Parts]]) -> Placed:
    """Beside two classes or more, a folder such as `test` is not a third."""
    spare = [top for top in tops if top not in tree.known and awaits_labels(top)]
    asked = tree.asked_for({file for top in spare for f in tops[top] for file in tree.folders[f]})
    classes = [top for top in tops if top not in spare or tree.folders[tops[top][0]][0] in asked]
    if len(classes) < 2:
        classes = list(tops)
    return {folder: ("train", top) for top in classes for folder in tops[top]}


def _check_names(tree: Tree, names: set[str]) -> None:
    if names and names <= set(tree.known):
        return
    splits = {split_in(name) for name in names}
    paired = len(set(map(beside_split, names))) < len(names) and None not in splits
    empty = are_containers(names) and (len(names) == 1 or splits != {None})
    if names and not empty and not (paired and len(splits) > 1):
        return
    where = f", only in {some([f'{name}/' for name in sorted(names)])}" if names else ""
    refusal = f"The images in {tree.root} are not in class folders{where}."
    raise InputError(" ".join((refusal, *tree.notes, without_classes(tree))))


def _left_out(files: list[str], depth: int, layout: str) -> list[str]:
    if not files:
        return []
    places = list(dict.fromkeys("/".join(f.split("/")[:-1][: depth + 1]) or "." for f in files))
    note = (
        f"{len(files):,} images in {some([f'{place}/' for place in places])} are in no class "
        "folder, and are left out as unlabelled."
    )
    parts = [part for file in files for part in file.split("/")[depth:-1]]
    named = list(filter(means_unlabelled, parts))
    if layout == "CLASS":
        named += [place for place in places if awaits_labels(place.rpartition("/")[2])]
    if named:
        note += f" If {named[0]} is a class, give --include '*' --include '{named[0]}'."
    return [note]
