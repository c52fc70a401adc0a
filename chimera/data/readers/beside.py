"""Read a folder by the tables that lie in it, unless its class folders say the same."""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from chimera.data.dataset import Split
from chimera.data.listing import Listing
from chimera.data.names import are_containers, some, split_along, split_in
from chimera.data.options import Reading
from chimera.data.readers.cells import SUFFIXES
from chimera.data.readers.columns import NoLabels, find_columns
from chimera.data.readers.details import with_details
from chimera.data.readers.files import list_files
from chimera.data.readers.folders import read_folders
from chimera.data.readers.header import open_table
from chimera.data.readers.held_out import with_held_out
from chimera.data.readers.paths import Finder
from chimera.data.readers.patterns import splits_by_folder
from chimera.data.readers.table import filtered, image_root, read_rows
from chimera.data.readers.tree import Tree
from chimera.data.splits.subjects import filled
from chimera.errors import InputError
from chimera.runtime.images import Array

_NO_LABELS = re.compile(r"submission|^(readme|licen[cs]e|predictions?)\b", re.I)
_ANNOTATIONS = (".json", ".xml", ".xls", ".ods", ".mat")
_MOST_TABLES, _PROBED_ROWS, _COMPARED_ROWS, _AGREEMENT = 64, 1000, 2000, 0.9


def read_beside(tree: Tree) -> Listing | None:
    reading = tree.reading
    candidates, exports = _candidates(tree, *SUFFIXES), _candidates(tree, ".json")
    if not (candidates or exports):
        return None
    root = image_root(tree.root, reading)
    finder = Finder(Tree(root, reading) if reading.image_root else tree, listed=True)
    if not finder.tree.every_image:
        return None
    tables, reasons = _listing_images(tree, finder, candidates)
    if not tables:  # JSON beside a table mostly repeats it
        tables, more = _listing_images(tree, finder, exports)
        reasons += more
    named = reading.label_column or reading.target_column or reading.image_root
    try:
        folders = None if named and tables else read_folders(tree)
    except InputError as error:
        if not tables and reasons:
            raise InputError(f"{error} No table there is of use: {reasons[0]}") from error
        if not tables:
            raise
        folders = None
    if not tables:
        return folders and with_held_out(folders, finder, candidates)
    if folders and _are_classes(folders) and (listing := _by_folders(folders, finder, tables)):
        return with_details(with_held_out(listing, finder, candidates), finder, list(tables))
    return _with_rest_noted(_read_all(tree, finder, list(tables), reading), finder)


def _by_folders(folders: Listing, finder: Finder, tables: dict[str, str]) -> Listing | None:
    """The class folders, unless the tables give the labels. Each comes with its program's name."""
    tree, names = finder.tree, list(tables)
    share = min(_COMPARED_ROWS / folders.count, 1)
    # Neither a blank cell decides, nor the task, which is filled in when a job resumes.
    lenient = replace(tree.reading, skip_bad=True, task=None)
    exported = all(tables.values())  # annotations are made to be the labels
    try:
        sample = _read_all(tree, finder, names, lenient, share)
    except NoLabels as error:
        return None if exported else folders.noting(f"The folders give the labels: {error}")
    except InputError as error:
        doubt = f"{error} To take the labels from the folders, give --exclude '{names[0]}'."
        return None if exported else replace(folders, doubt=doubt)
    if not _folders_stand(tree, folders, sample, share, names, exported):
        return None
    assert sample.labels is not None
    usable = 2 * sample.count >= share * folders.count and len(sample.targets) == 1
    if not usable or not 1 < len(set(sample.labels.ravel())) < sample.count:
        return folders
    option = "--target-column" if sample.labels.dtype.kind == "f" else "--label-column"
    return replace(folders, doubt="").noting(
        f"The folders give the labels. To read {some(list(sample.tables))} instead, give {option} "
        f"{sample.targets[0]!r}."
    )


def unused_notes(tree: Tree, listing: Listing) -> list[str]:
    """Names the folder's other tables, first those that may hold splits, and other annotations."""
    notes = []
    unused = [name for name in _candidates(tree, *SUFFIXES) if name not in listing.tables]
    if unused and listing.splits is not None:
        splits = {name for name in unused if split_in(posixpath.basename(name))}
        unused.sort(key=lambda name: (name not in splits, name.count("/")))
        notes.append(f"These tables are not used: {some(unused)}.")
        if splits and not listing.splits.any() and not listing.tables:
            notes[0] += (
                " To keep any splits in them, give --data one table of path, label and split."
            )
    return notes + unread_note(tree, listing.tables)


def unread_note(tree: Tree, used: Container[str] = ()) -> list[str]:
    unread = [file for file in tree.ending(*_ANNOTATIONS) if file not in used]
    return [f"No labels are read from {some(unread)}."] if unread else []


def _are_classes(folders: Listing) -> bool:
    assert folders.labels is not None
    names = set(folders.labels)
    return len(names) > 1 and not are_containers(names)


def _candidates(tree: Tree, *suffixes: str) -> list[str]:
    """Where there are very many, most describe one image each, and only the outer ones count."""
    tables = [f for f in tree.ending(*suffixes) if not _NO_LABELS.search(posixpath.basename(f))]
    if tables and (annotated := set(tree.annotations)):
        tables = [file for file in tables if file not in annotated]
    crowds = Counter(map(posixpath.dirname, tables))
    tables = [
        file
        for file in tables
        if crowds[posixpath.dirname(file)] <= _MOST_TABLES
        or not file.lower().endswith((".txt", ".json"))
    ]
    while len(tables) > _MOST_TABLES:
        deepest = max(file.count("/") for file in tables)
        tables = [file for file in tables if file.count("/") < deepest]
    return tables


def _folder(tree: Tree, table: str) -> str:
    """Where the table's paths start."""
    return "" if tree.reading.image_root else posixpath.dirname(table)


def _listing_images(
    tree: Tree, finder: Finder, candidates: list[str]
) -> tuple[dict[str, str], list[str]]:
    """The tables whose first rows name an image, with their programs, and why others do not."""
    readable, reasons = {}, []
    for name in candidates:
        try:
            table = open_table(tree.root / name, tree.reading)
            rows = (line.cells for line in itertools.islice(table.lines, _PROBED_ROWS))
            if any(
                finder.is_image(finder.direct(_folder(tree, name), cell))
                or finder.matches(cell)
                or finder.linked(cell)
                or any(map(finder.is_image, finder.moved(cell)))
                for row in rows
                for cell in filter(None, row[table.path : table.path + 1])
            ):
                readable[name] = table.sheet.program
            else:
                column = table.header[table.path]
                reasons.append(f"{name} names none of the images in its column {column!r}.")
        except (InputError, OSError) as error:
            reasons.append(str(error))
    return readable, reasons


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
                tree.root / name, reading, finder, find_columns, _folder(tree, name), split, share
            )
        except NoLabels as error:
            lacking.append((split, error))
    if not reading.task and len({part.multilabel for part in parts.values()}) > 1:
        return _read_all(tree, finder, tables, replace(reading, task="multilabel"), share)
    if not reading.task and len({np.asarray(p.labels).dtype for p in parts.values()}) > 1:
        # A small split's targets may all be 0 or 1 by chance.
        with suppress(InputError):
            return _read_all(tree, finder, tables, replace(reading, task="regression"), share)
    if not parts or ("train" in dict(lacking) and all(splits[n] in ("val", "test") for n in parts)):
        raise min(lacking, key=lambda failure: failure[0] != "train")[1]
    listing = replace(_joined(tree, parts), tables=tuple(parts))
    assert listing.labels is not None and listing.splits is not None
    if not listing.splits.any() or (len(parts) == 1 and listing.splits.all()):
        listing = replace(listing, splits=splits_by_folder(listing.files, listing.labels))
    return listing


def _with_rest_noted(listing: Listing, finder: Finder) -> Listing:
    listed = set(listing.files)
    listing = filtered(listing, finder.tree.reading).noting(*finder.tree.filter_notes)
    listing = listing.applying("image_root", *finder.tree.filters)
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

    def joined(columns: Iterable[Array | None]) -> Array:
        """A table that lacks the column has blanks."""
        pairs = zip(columns, parts.values(), strict=True)
        return np.concatenate([np.full(p.count, "", object) if c is None else c for c, p in pairs])

    grouped = any(part.groups is not None for part in parts.values())
    subjects = dict.fromkeys(name for part in parts.values() for name in part.subjects)
    details = first.understood.removeprefix(
        f"Read the table {posixpath.basename(next(iter(parts)))}"
    )
    return replace(
        list_files(first.root, files),
        labels=joined(part.labels for part in parts.values()),
        splits=joined(part.splits for part in parts.values()),
        groups=filled(joined(part.groups for part in parts.values())) if grouped else None,
        targets=first.targets,
        multilabel=first.multilabel,
        understood=f"Read the tables {some(list(parts))}{details}",
        notes=tuple(dict.fromkeys(note for part in parts.values() for note in part.notes)),
        options=first.options,
        subjects={name: joined(p.subjects.get(name) for p in parts.values()) for name in subjects},
        unused=tuple(dict.fromkeys(name for part in parts.values() for name in part.unused)),
    )


def _folders_stand(
    tree: Tree, folders: Listing, listing: Listing, share: float, tables: list[str], exported: bool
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
    if exported:
        return all(name == label[0] for name, label in pairs)
    if agree or numbered or 2 * total < share * folders.count:
        return True
    raise InputError(
        f"The folders in {tree.root} and {some(tables)} label the images differently. For the "
        f"table, give --data {tree.root / tables[0]}, or name its column with --label-column or "
        f"--target-column. For the folders, give --exclude '{tables[0]}'."
    )
