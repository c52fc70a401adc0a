"""Look at a file, a folder or an archive, and decide what it is."""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from chimera.data.listing import Listing
from chimera.data.names import printable, some
from chimera.data.options import Reading
from chimera.data.readers import cells
from chimera.data.readers.archives import is_archive, unpacked
from chimera.data.readers.arrays import read_npz
from chimera.data.readers.beside import read_beside, unread_note, unused_notes
from chimera.data.readers.folders import read_folders
from chimera.data.readers.idx import idx_files, read_idx
from chimera.data.readers.parquet import (
    holds_images,
    parquet_files,
    read_parquet,
    read_parquet_folder,
)
from chimera.data.readers.patterns import read_by_pattern
from chimera.data.readers.simulated import is_simulated, read_simulated
from chimera.data.readers.table import read_table
from chimera.data.readers.tree import Tree
from chimera.data.regions.labels import labels_or_regions
from chimera.errors import InputError

Reader = Callable[[Path, Reading, bool], Listing]  # the flag says whether labels are needed
Layout = Callable[[Tree], Listing | None]  # None for a folder that is laid out otherwise


def _read_parquet_file(path: Path, reading: Reading, labelled: bool) -> Listing:
    if holds_images(path):
        return read_parquet([path], ["train"], reading, labelled)
    return read_table(path, reading, labelled)


def _simulated(tree: Tree) -> Listing | None:
    simulated = is_simulated(tree.root)
    return read_simulated(tree.root, tree.reading, tree.labelled) if simulated else None


def _idx(tree: Tree) -> Listing | None:
    return read_idx(tree.root, tree.reading, tree.labelled) if idx_files(tree.root) else None


def _wrapped(tree: Tree) -> Listing | None:
    """Data of any other form, inside folders that hold nothing else of use."""
    folders = [tree.root / name for name in dict.fromkeys(map(posixpath.dirname, tree.others))]
    matches = list(filter(is_simulated, folders))
    if not tree.every_image:
        matches += [*filter(idx_files, folders), *(tree.root / f for f in tree.ending(".npz"))]
    if len(matches) != 1:
        return None
    listing = list_path(matches[0], tree.reading, tree.labelled)
    return listing.applying("exclude") if "exclude" in tree.filters else listing


def _image_files(tree: Tree) -> Listing | None:
    """Images that their paths, a table or class folders label. Other annotations are named."""
    try:
        listing = read_by_pattern(tree) or read_beside(tree) or read_folders(tree)
    except InputError as error:
        raise InputError(" ".join((str(error), *unread_note(tree)))) from error
    return listing and listing.noting(*unused_notes(tree, listing)).applying(*tree.filters)


READERS: dict[str, Reader] = dict.fromkeys(cells.SUFFIXES, read_table) | {
    ".json": read_table,
    ".npz": read_npz,
    ".npy": read_npz,
    ".parquet": _read_parquet_file,
}
# The first layout that fits is taken.
LAYOUTS: list[Layout] = [_simulated, read_parquet_folder, _idx, _wrapped, _image_files]


def is_data_set(path: Path) -> bool:
    """Whether a path is labelled data, as opposed to an image or a plain folder of them.

    It does not look into any folder below.
    """
    if path.is_dir():
        return bool(
            is_simulated(path) or any(map(holds_images, parquet_files(path))) or idx_files(path)
        )
    return path.suffix.lower() in READERS


def list_path(
    path: Path, reading: Reading, labelled: bool = True, known: tuple[str, ...] = ()
) -> Listing:
    """List the data at a path. `known` are the classes of the model that the data is for."""
    folder = path
    try:
        if is_archive(path):
            folder = unpacked(path)
        plain = partial(_listed, folder, reading, labelled, known)
        listing = labels_or_regions(folder, reading, plain) if labelled else plain()
    except InputError as error:
        raise InputError(_shown(str(error), folder, path)) from error
    except OSError as error:
        raise InputError(
            printable(f"{error.filename or path} cannot be read: {str(error.strerror).lower()}.")
        ) from error
    return replace(
        shown_as(listing, folder, path),
        understood=printable(listing.understood),
        doubt=_shown(listing.doubt, folder, path),
        notes=tuple(_shown(note, folder, path) for note in listing.notes),
    )


def shown_as(listing: Listing, folder: Path, archive: Path) -> Listing:
    """Users know an unpacked file by its place in the archive."""
    return replace(listing, name=lambda item: _shown(listing.name(item), folder, archive))


def _shown(text: str, folder: Path, archive: Path) -> str:
    return printable(text.replace(str(folder), str(archive)))


def _listed(path: Path, reading: Reading, labelled: bool, known: tuple[str, ...]) -> Listing:
    if not path.is_dir():
        reader = read_simulated if is_simulated(path) else READERS.get(path.suffix.lower())
        if reader:
            return reader(path, reading, labelled)
        raise InputError(
            f"{path} is no folder, .zip, .tar, .npz or table ({', '.join(cells.SUFFIXES)}, .json). "
            "If it is another kind of archive, unpack it and give --data the folder."
        )
    tree = Tree(path, reading, labelled, known)
    for layout in LAYOUTS:
        if listing := layout(tree):
            return listing
    if tree.every_image:
        raise InputError(f"No image in {path} is left. {' '.join(tree.notes)}")
    inner = tree.ending(".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".npz", *cells.SUFFIXES[:2])
    raise InputError(
        f"{path} holds no images, and no Parquet or IDX files. "
        + (
            f"It has {some(inner)}: give --data one of those, or unpack any archives first."
            if inner
            else "Put each class's images in a folder of their own, inside it."
        )
    )
