"""Read a folder by the tables that lie in it, unless its class folders say the same."""

import itertools
import posixpath
import re
from collections import Counter
from dataclasses import replace

import numpy as np

from chimera.data.dataset import Split
from chimera.data.files import list_files
from chimera.data.listing import Listing
from chimera.data.names import are_containers, some, split_along, split_in
from chimera.data.options import Reading
from chimera.data.readers.cells import SUFFIXES
from chimera.data.readers.columns import NoLabels
from chimera.data.readers.folders import read_folders
from chimera.data.readers.header import open_table
from chimera.data.readers.held_out import with_held_out
from chimera.data.readers.paths import Finder
from chimera.data.readers.patterns import splits_by_folder
from chimera.data.readers.table import filtered, image_root, read_rows
from chimera.data.tree import Tree
from chimera.errors import InputError

_NO_LABELS = re.compile(r"submission|^(readme|licen[cs]e|predictions?)\b", re.I)
_MOST_TABLES, _PROBED_ROWS, _COMPARED_ROWS, _AGREEMENT = 64, 1000, 2000, 0.9


def read_beside(tree: Tree) -> Listing | None:
    reading = tree.reading
    if not (candidates := _candidates(tree)):
        return None
    root = image_root(tree.root, reading)
    finder = Finder(Tree(root, reading) if reading.image_root else tree, listed=True)
    if not finder.tree.every_image:
        return None
    tables, unread = _listing_images(tree, finder, candidates)
    named = reading.label_column or reading.target_column or reading.image_root
    try:
        folders, refusal = None if named and tables else read_folders(tree), None
    except InputError as error:
        folders, refusal = None, error
    if not tables:
        if refusal:
            raise InputError(f"{refusal} {unread}".strip()) from refusal
        return folders and with_held_out(folders, finder, candidates)
    if not (folders and _are_classes(folders)):
        return _with_rest_noted(_read_all(tree, finder, tables, reading), finder)
    share = min(_COMPARED_ROWS / folders.count, 1)
    # Neither a blank cell decides, nor the task, which is filled in when a job resumes.
    lenient = replace(reading, skip_bad=True, task=None)
    try:
        sample = _read_all(tree, finder, tables, lenient, share)
    except InputError as error:
        listing = with_held_out(folders, finder, candidates)
        return (
            listing if listing.tables else listing.noting(f"The folders give the labels: {error}")
        )
    if not _folders_stand(tree, folders, sample, share, tables):
        return _with_rest_noted(_read_all(tree, finder, tables, reading), finder)
    listing = with_held_out(folders, finder, candidates)
    assert sample.labels is not None
    usable = 2 * sample.count >= share * folders.count and len(sample.targets) == 1
    if listing.tables or not usable or not 1 < len(set(sample.labels.ravel())) < sample.count:
        return listing
    option = "--target-column" if sample.labels.dtype.kind == "f" else "--label-column"
    return listing.noting(
        f"The folders give the labels. To read {some(list(sample.tables))} instead, give {option} "
        f"{sample.targets[0]!r}."
    )


def unused_note(tree: Tree, listing: Listing) -> list[str]:
    """Names the folder's other tables, first those that may hold splits."""
    unused = [name for name in _candidates(tree) if name not in listing.tables]
    if not (unused and listing.splits is not None):
        return []
    splits = {name for name in unused if split_in(posixpath.basename(name))}
    unused.sort(key=lambda name: (name not in splits, name.count("/")))
    note = f"These tables are not used: {some(unused)}."
    if splits and not listing.splits.any() and not listing.tables:
        note += " To keep any splits in them, give --data one table of path, label and split."
    return [note]


def _are_classes(folders: Listing) -> bool:
    assert folders.labels is not None
    names = set(folders.labels)
    return len(names) > 1 and not are_containers(names)


def _candidates(tree: Tree) -> list[str]:
    """Where there are very many, most describe one image each, and only the outer ones count."""
    found = [f for f in tree.ending(*SUFFIXES) if not _NO_LABELS.search(posixpath.basename(f))]
    if found and (own := set(tree.annotations)):
        found = [file for file in found if file not in own]
    crowds = Counter(map(posixpath.dirname, found))
    found = [
        file
        for file in found
        if crowds[posixpath.dirname(file)] <= _MOST_TABLES or not file.lower().endswith(".txt")
    ]
    while len(found) > _MOST_TABLES:
        deepest = max(file.count("/") for file in found)
        found = [file for file in found if file.count("/") < deepest]
    return found


def _folder(tree: Tree, table: str) -> str:
    """Where the table's paths start."""
    return "" if tree.reading.image_root else posixpath.dirname(table)


def _listing_images(tree: Tree, finder: Finder, candidates: list[str]) -> tuple[list[str], str]:
    """The tables whose first rows name one of the images, and why the first other does not."""
    found, reasons = [], []
    for name in candidates:
        try:
            table = open_table(tree.root / name, tree.reading)
            rows = (row for _, row in itertools.islice(table.lines, _PROBED_ROWS))
            if any(
                finder.is_image(finder.direct(_folder(tree, name), cell))
                or finder.matches(cell)
                or any(map(finder.is_image, finder.moved(cell)))
                for row in rows
                for cell in filter(None, row[table.path : table.path + 1])
            ):
                found.append(name)
            else:
                column = table.header[table.path]
                reasons.append(f"{name} names none of the images in its column {column!r}.")
        except (InputError, OSError) as error:
            reasons.append(str(error))
    return found, f"No table there is of use: {reasons[0]}" if reasons else ""


def _read_all(
    tree: Tree, finder: Finder, tables: list[str], reading: Reading, share: float = 1
) -> Listing:
    """Each table's name or folder gives its split. A test table need not have labels."""
    shared = posixpath.commonpath([posixpath.dirname(name) for name in tables])
    splits: dict[str, Split | None] = {
        name: split_in(posixpath.basename(name))
        or split_along(posixpath.dirname(name).removeprefix(shared))
        for name in tables
    }
    if "train" in splits.values() and {"val", "test"} & set(splits.values()):
        splits = {name: split for name, split in splits.items() if split}
    parts, lacking = {}, []
    for name, split in splits.items():
        try:
            parts[name] = read_rows(
                tree.root / name, reading, finder, True, _folder(tree, name), split, share
            )
        except NoLabels as error:
            lacking.append((split, error))
    if not reading.task and len({part.multilabel for part in parts.values()}) > 1:
        return _read_all(tree, finder, tables, replace(reading, task="multilabel"), share)
    if not parts or ("train" in dict(lacking) and all(splits[n] in ("val", "test") for n in parts)):
        raise min(lacking, key=lambda found: found[0] != "train")[1]
    listing = replace(_joined(tree, parts), tables=tuple(parts))
    assert listing.labels is not None and listing.splits is not None
    if not listing.splits.any() or (len(parts) == 1 and listing.splits.all()):
        listing = replace(listing, splits=splits_by_folder(listing.files, listing.labels))
    return listing


def _with_rest_noted(listing: Listing, finder: Finder) -> Listing:
    listed = set(listing.files)
    listing = filtered(listing, finder.tree.reading).noting(*finder.tree.filter_notes)
    images = finder.tree.images
    if rest := [f for f in images if f not in listed and f.rpartition("/")[0] not in listed]:
        places = some(list(dict.fromkeys(f"{file.rpartition('/')[0] or '.'}/" for file in rest)), 3)
        return listing.noting(f"{len(rest):,} unlabelled images in {places} are left out.")
    return listing


def _joined(tree: Tree, parts: dict[str, Listing]) -> Listing:
    first, *others = parts.values()
    if not others:
        return first
    files = [file for part in parts.values() for file in part.files]
    distinct = [set(part.files) for part in parts.values()]
    overlap = sum(map(len, distinct)) - len(set(files)) >= min(map(len, distinct)) / 2
    kinds = {
        part.targets if part.labels is not None and part.labels.dtype.kind == "f" else ()
        for part in parts.values()
    }
    if overlap or len(kinds) > 1:
        raise InputError(
            f"Several tables label the images in {tree.root}: {some(list(parts))}. Give --data "
            "the right one, or leave the others out with --exclude."
        )
    labels, splits, groups = (
        [column for part in parts.values() if (column := getattr(part, name)) is not None]
        for name in ("labels", "splits", "groups")
    )
    notes = [note for part in parts.values() for note in part.notes]
    if 0 < len(groups) < len(parts):
        notes.append("Only some of the tables have a column of groups, so it is not used.")
    return replace(
        list_files(first.root, files),
        labels=np.concatenate(labels),
        splits=np.concatenate(splits),
        groups=np.concatenate(groups) if len(groups) == len(parts) else None,
        targets=first.targets,
        multilabel=first.multilabel,
        understood=f"Read the tables {some(list(parts))}:{first.understood.partition(':')[2]}",
        notes=tuple(notes),
    )


def _folders_stand(
    tree: Tree, folders: Listing, listing: Listing, share: float, tables: list[str]
) -> bool:
    """Whether a sample of the tables' rows sorts the images as the folders do, or says little."""
    assert folders.labels is not None and listing.labels is not None
    by_folder = dict(zip(folders.files, folders.labels, strict=True))
    rows = zip(listing.files, map(tuple, listing.labels.tolist()), strict=True)
    pairs = Counter((by_folder[file], label) for file, label in rows if file in by_folder)
    total, ranked = pairs.total(), sorted(pairs, key=pairs.__getitem__)
    commonest = [{pair[side]: pairs[pair] for pair in ranked} for side in (0, 1)]
    series = any((tree.root / file).is_dir() for file in listing.files[:1])
    if series or (total and are_containers({name for name, _ in pairs})):
        return False
    agree = all(sum(side.values()) >= _AGREEMENT * total for side in commonest)
    measured = all(re.fullmatch(r"-?\d*[.,]\d+", str(label[0])) for label in commonest[1])
    numbered = not measured and listing.labels.dtype.kind != "f" and len(commonest[1]) == total
    if agree or numbered or 2 * total < share * folders.count:
        return True
    raise InputError(
        f"The folders in {tree.root} and {some(tables)} label the images differently. For the "
        f"table, give --data {tree.root / tables[0]}, or name its column with --label-column or "
        f"--target-column. For the folders, give --exclude '{tables[0]}'."
    )
