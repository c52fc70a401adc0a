"""Find each image's mask, polygons or boxes: in a folder, a table or Parquet files."""

import itertools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from chimera.data.labels import MULTI_LABEL
from chimera.data.listing import Listing
from chimera.data.names import some, split_along
from chimera.data.options import Reading
from chimera.data.readers import cells
from chimera.data.readers.columns import Columns, find, find_details
from chimera.data.readers.files import is_image_name, list_files
from chimera.data.readers.filters import matcher, unmarked
from chimera.data.readers.header import open_table
from chimera.data.readers.parquet import (
    image_cells,
    image_columns,
    is_named_as_mask,
    read_parquet_folder,
    with_columns,
)
from chimera.data.readers.paths import Finder
from chimera.data.readers.patterns import splits_by_folder
from chimera.data.readers.table import image_root, read_rows
from chimera.data.readers.tree import Tree
from chimera.data.regions import shapes
from chimera.data.regions.marks import Marker, Marks, Size, drawn, read_masks
from chimera.errors import InputError

_MOST_TABLES, _PROBED_ROWS = 20, 20
_NAME_LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")


def with_regions(path: Path, reading: Reading) -> Listing | None:
    """List the images with their regions, if the data has any."""
    if path.suffix.lower() == ".parquet" and image_columns(path):
        return _in_parquet(Tree(path.parent, replace(reading, include=(path.name,)), False))
    if not path.is_dir():
        if path.suffix.lower() == ".json":
            return _in_coco(Tree(image_root(path.parent, reading), reading), [path])
        return _in_table(path, reading) if path.suffix.lower() in cells.SUFFIXES else None
    tree = Tree(path, reading, labelled=False)
    if not tree.images:
        return _in_parquet(tree)
    beside = set(tree.annotations)
    whole = [path / file for file in tree.ending(".json") if file not in beside]
    return (
        in_tables(path, reading)
        or _in_mask_files(tree)
        or _in_coco(tree, whole)
        or _in_a_file_each(tree)
    )


def in_tables(folder: Path, reading: Reading) -> Listing | None:
    """The images of the one table in a folder that has a column of masks."""
    excluded = matcher(reading.exclude or ())
    files = [
        f for f in sorted(folder.glob("[!.]*.*")) if f.suffix.lower() in (".csv", ".tsv", ".xlsx")
    ]
    listings = (
        _in_table(file, reading) for file in files[:_MOST_TABLES] if not excluded(file.name)
    )
    named = list(filter(None, listings))
    return named[0] if len(named) == 1 else None


def _marked(listing: Listing, markers: Callable[[], Iterable[Marker]], what: str) -> Listing:
    """Each item's content becomes a pair of the image's and its marker."""
    return replace(
        listing,
        contents=lambda: zip(listing.contents(), markers(), strict=True),
        decode=lambda pair, version: listing.decode(pair[0], version),
        file_of=lambda pair: listing.file_of(pair[0]),
        labels=np.zeros(listing.count, int),
        marked=True,
        understood=f"{listing.understood.rstrip('.') or 'Read images'}, with {what}.",
    )


def _of_folder(tree: Tree, markers: dict[str, Marker], what: str, lacking: str) -> Listing:
    """A folder in which no image is annotated is left out. Any other image must be."""
    annotated = set(map(posixpath.dirname, markers))
    files = [file for file in tree.images if posixpath.dirname(file) in annotated]
    listing = list_files(tree.root, files).noting(*tree.filter_notes).applying(*tree.filters)
    if rest := [file for file in tree.images if posixpath.dirname(file) not in annotated]:
        places = some(list(dict.fromkeys(f"{posixpath.dirname(file) or '.'}/" for file in rest)), 3)
        listing = listing.noting(
            f"{len(rest):,} images in {places} have no {what}, and are left out."
        )
        trained = (
            {split_along(posixpath.dirname(file)) for file in part} for part in (rest, files)
        )
        if ["train" in splits for splits in trained] == [True, False]:
            listing = replace(listing, doubt=f"The training images have no {what}.")
    splits = splits_by_folder(files, np.zeros(len(files)))
    each = [markers.get(file, partial(_missing, lacking)) for file in files]
    return _marked(replace(listing, splits=splits), lambda: each, what)


def _missing(reason: str, size: Size) -> Marks:
    raise ValueError(reason)


def _nearest(
    images: Sequence[str], others: Iterable[str], key: Callable[[str], str]
) -> dict[str, list[str]]:
    """Give each of the `others` to the image of its name whose path is most like its own."""
    by_key, found = defaultdict(list), defaultdict(list)
    for image in images:
        by_key[key(image)].append(image)
    for other in others:
        parts, split = set(other.split("/")[:-1]), split_along(posixpath.dirname(other))
        likeness = {
            image: (
                split_along(posixpath.dirname(image)) == split,
                len(parts & {*image.split("/")}),
            )
            for image in by_key.get(key(other), ())
        }
        highest = max(likeness.values(), default=None)
        best = [image for image, score in likeness.items() if score == highest]
        if len(best) > 1:
            raise InputError(f"{other} may belong to any of {some(best)}. Rename or exclude some.")
        for image in best:
            found[image].append(other)
    return found


def _from_files(root: Path, files: Sequence[str], size: Size) -> Marks:
    try:
        return read_masks([(file, (root / file).read_bytes()) for file in files], size)
    except OSError as error:
        raise ValueError(f"its mask {error.filename} cannot be read ({error.strerror})") from error


def mask_markers(tree: Tree) -> dict[str, Marker]:
    """A marker for each of a folder's images that has mask files."""
    excluded = matcher(tree.reading.exclude or ())
    masks = sorted(file for file in tree.masks if not excluded(file))
    images, wanted = [file for file in tree.every_image if file not in tree.masks], set(tree.images)
    found = {k: v for k, v in _nearest(images, masks, unmarked).items() if k in wanted}
    for image, files in found.items():
        if len(set(map(posixpath.dirname, files))) > 1:
            raise InputError(
                f"{image} has masks in several folders: {some(files)}. Leave out all but one with "
                "--exclude."
            )
    return {image: partial(_from_files, tree.root, files) for image, files in found.items()}


def _in_mask_files(tree: Tree) -> Listing | None:
    if not (markers := mask_markers(tree)):
        return None
    lacking = "it has no mask; if it shows only background, give it a black one"
    return _of_folder(tree, markers, "masks", lacking)


def _in_coco(tree: Tree, files: Sequence[Path]) -> Listing | None:
    named, splits, sources = dict[str, Marker](), dict[str, str](), list[str]()
    for file in files:
        try:
            own = shapes.coco_markers(file)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            InputError,
        ) as error:
            if b'"categories"' not in file.read_bytes():
                continue
            raise InputError(f"{file} is no whole file of COCO ({error!r}).") from error
        folder = file.parent.relative_to(tree.root) if file.is_relative_to(tree.root) else Path()
        sources += [file.name] * bool(own)
        for name, marker in own.items():
            place = (folder / file.stem / name.replace("\\", "/")).as_posix()
            named[place], splits[place] = marker, f"{folder}/{file.stem}"
    found = _nearest(tree.images, named, lambda file: posixpath.basename(file).lower())
    if not found:
        return None
    markers = {image: named[places[0]] for image, places in found.items()}
    lacking = f"it is not listed in {some(sources)}"
    listing = _of_folder(tree, markers, "regions from COCO", lacking)
    assert listing.splits is not None
    if listing.splits.any():
        return listing
    homes = [f"{splits[found[file][0]] if file in found else 'train'}/" for file in listing.files]
    return replace(listing, splits=splits_by_folder(homes, np.zeros(listing.count)))


def _in_a_file_each(tree: Tree) -> Listing | None:
    if not (suffixes := Counter(Path(file).suffix.lower() for file in tree.annotations)):
        return None
    suffix = suffixes.most_common(1)[0][0]
    files = [file for file in tree.annotations if file.lower().endswith(suffix)]
    found = _nearest(tree.images, files, lambda file: Path(file).stem)
    names = _yolo_names(tree) if suffix == ".txt" else []
    readers: dict[str, tuple[Callable[[Path, Size], Marks], str]] = {
        ".xml": (shapes.from_voc, "Pascal VOC"),
        ".json": (shapes.from_labelme, "LabelMe"),
        ".txt": (partial(shapes.from_yolo, names), "YOLO"),
    }
    read, title = readers[suffix]
    markers: dict[str, Marker] = {i: partial(read, tree.root / f[0]) for i, f in found.items()}
    if suffix == ".txt":  # by YOLO's own rule, an image with no file shows no object
        folders = set(map(posixpath.dirname, markers))
        bare = [i for i in tree.images if i not in markers and posixpath.dirname(i) in folders]
        markers |= dict.fromkeys(bare, partial(drawn, []))
        title += f" ({len(bare):,} images have no file, and are all background)" * bool(bare)
    lacking = f"it has no {suffix} file; if it shows only background, give it one with no objects"
    return _of_folder(tree, markers, f"regions from {title}", lacking)


def _yolo_names(tree: Tree) -> list[str]:
    lists = [f for f in tree.others if posixpath.basename(f).lower() in _NAME_LISTS]
    for file in (*lists, *tree.ending(".yaml", ".yml", ".names")):
        try:
            if names := shapes.yolo_names(tree.root / file):
                return names
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"The classes in {file} cannot be read ({error}).") from error
    return []


def _in_table(path: Path, reading: Reading) -> Listing | None:
    """A table's images, if it has a column of masks. That is read as their labels would be."""
    try:
        table = open_table(path, reading)
    except InputError:
        return None
    at, top = find(table.header, "mask", None), itertools.islice(table.lines, _PROBED_ROWS)
    if at is None or at == table.path:
        return None
    if not any(is_image_name(cell) for line in top for cell in line.cells[at : at + 1]):
        return None
    finder = Finder(Tree(image_root(path.parent, reading), reading), listed=False)

    def both(header: Sequence[str], reading: Reading, source: Path, images: int) -> Columns:
        return replace(find_details(header, reading, source, images), labels=(at,))

    try:
        listing = read_rows(path, replace(reading, task="classification"), finder, both)
    except InputError as error:
        advice = "An image that shows only background needs a black mask."
        raise InputError(str(error).replace(MULTI_LABEL, advice)) from error
    paths = np.asarray(listing.labels).ravel().tolist()
    masks, _ = finder.locate("", paths, [None] * len(paths), lambda row: str(path))
    markers = [partial(_from_files, finder.tree.root, [mask]) for mask in masks]
    assert listing.splits is not None
    if not listing.splits.any() and not reading.split_column:
        listing = replace(listing, splits=splits_by_folder(listing.files, np.zeros(listing.count)))
    understood = listing.understood.replace(f", classes in {table.header[at]!r}", "")
    listing = replace(listing, understood=understood, notes=table.notes, targets=())
    return _marked(
        listing.applying("image_root"), lambda: markers, f"masks in {table.header[at]!r}"
    )


def _in_parquet(tree: Tree) -> Listing | None:
    if not (listing := read_parquet_folder(tree)):
        return None
    files = list(map(Path, listing.files))
    columns = image_columns(files[0])
    image = columns.pop(find(columns, "", tree.reading.path_column or columns[0]) or 0)
    if not (mask := next(filter(is_named_as_mask, columns), None)):
        return None

    def markers() -> Iterator[Marker]:
        for content in (content for file in files for content in image_cells(file, mask)):
            named = [(f"in {mask!r}", content)]
            yield partial(read_masks, named) if content else partial(_missing, "it has no mask")

    listing = _marked(replace(listing, notes=()), markers, f"masks in {mask!r}")
    listing = replace(listing, understood=listing.understood.rstrip("."))
    listing = with_columns(listing, image, tree.reading, find_details)
    unused = tuple(name for name in listing.unused if name != mask)
    return replace(listing, labels=np.zeros(listing.count, int), unused=unused)
