"""Read arrays: in memory, or streamed from `.npz` and `.npy` files."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from chimera.data.dataset import Split
from chimera.data.listing import Listing, check_count, part_names, split_column
from chimera.data.names import SPLIT_NAMES, some
from chimera.data.options import Reading
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.limits import check_size
from chimera.runtime.volumes import one_volume

_BYTES_PER_READ, _MOST_BYTES_AT_ONCE = 2**22, 2**30
# A split, and the names of its images, labels and groups.
_NAMES: list[tuple[Split, str, str, str]] = [
    ("train", "x", "y", "groups"),
    ("train", "images", "labels", "groups"),
]
_NAMES += [
    (split, images.format(name), labels.format(name), groups.format(name))
    for name, split in SPLIT_NAMES.items()
    for images, labels, groups in (
        ("x_{}", "y_{}", "groups_{}"),
        ("{}_x", "{}_y", "{}_groups"),
        ("{}_images", "{}_labels", "{}_groups"),
    )
]


@dataclass(frozen=True)
class Stored:
    """An array in a file, whose values start `offset` bytes into the stream that `open` gives."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    def __iter__(self) -> Iterator[Array]:
        if self.fortran:  # a row is then spread over the whole file
            yield from self.whole()
            return
        step = max(1, _BYTES_PER_READ // (prod(self.shape[1:]) * self.dtype.itemsize))
        with self.open() as stream:
            stream.read(self.offset)
            for start in range(0, self.shape[0], step):
                yield from self._read(stream, (min(step, self.shape[0] - start), *self.shape[1:]))

    def whole(self) -> Array:
        with self.open() as stream:
            stream.read(self.offset)
            return self._read(stream, self.shape)

    def _read(self, stream: IO[bytes], shape: tuple[int, ...]) -> Array:
        if (size := prod(shape) * self.dtype.itemsize) > _MOST_BYTES_AT_ONCE:
            raise InputError(
                f"An array of shape {self.shape} is past the limit of 1 GiB for one image, for "
                "labels, or for an array in Fortran order."
            )
        values = np.frombuffer(stream.read(size), self.dtype)
        return values.reshape(shape, order="F" if self.fortran else "C")


@dataclass(frozen=True)
class Part:
    """One array of images, with its labels and groups."""

    name: str
    split: Split
    images: Array | Stored
    labels: Array | None = None
    groups: Array | None = None


def list_parts(
    parts: Sequence[Part], files: Sequence[Path] = (), dims: int | None = None
) -> Listing:
    """The parts' rows, one part after another. Cubes, and arrays of five axes, are volumes."""
    for part in parts:
        _check(part)
    parts = [part for part in parts if part.images.shape[0]]
    sizes = [part.images.shape[0] for part in parts]

    def column(arrays: list[Array | None], what: str) -> Array | None:
        present = [array.reshape(len(array), -1) for array in arrays if array is not None]
        if not present:
            return None
        if len(present) < len(arrays) or len({array.shape[1] for array in present}) > 1:
            raise InputError(f"{', '.join(part.name for part in parts)} differ in their {what}.")
        return np.concatenate(present)

    shapes = [part.images.shape[1:] for part in parts]
    solid = bool(parts) and all(len(s) == 4 or (len(s) == 3 and len(set(s)) == 1) for s in shapes)
    note = "The arrays are read as volumes, in 3-D. To read them as images, give --dims 2."
    notes, dims = (note,) * (solid and not dims), dims or 2 + solid
    groups = column([part.groups for part in parts], "groups")
    return Listing(
        sum(sizes),
        part_names([part.name for part in parts], sizes),
        lambda: (image for part in parts for image in part.images),
        lambda image, version: one_item(image, dims),
        column([part.labels for part in parts], "labels"),
        split_column([part.split for part in parts], sizes),
        None if groups is None else groups[:, 0],
        files=[str(file) for file in files],
        uniform=True,
        dims=dims,
        notes=notes,
        understood=f"Read as arrays: {some([f'{Path(p.name).name} is {p.split}' for p in parts])}.",
    )


def _check(part: Part) -> None:
    shape = part.images.shape
    if len(shape) not in (3, 4, 5) or 0 in shape[1:] or part.images.dtype.kind not in "buif":
        raise InputError(
            f"{part.name} is {part.images.dtype} of shape {shape}. "
            "Give numbers, as N x H x W, N x H x W x C or N x C x H x W, or volumes with a D "
            "before the H."
        )
    check_count(shape[0], part.name)
    try:
        check_size(1, *sorted(shape[1:])[-2:])
    except ValueError as error:
        raise InputError(f"{part.name} cannot be used: {error}.") from error
    for what, array in (("labels", part.labels), ("groups", part.groups)):
        if array is not None and array.shape[:1] != shape[:1]:
            raise InputError(f"{part.name} has {shape[0]} images, {array.size} {what}.")


def one_item(values: Array, dims: int) -> Array:
    """Slices x H x W x C."""
    return one_volume(values) if values.ndim > (2 if dims == 3 else 3) else _one_image(values)


def _one_image(image: Array) -> Array:
    """1 x H x W x C. The channel axis is the end that is the odd one out, else the shorter."""
    if image.ndim == 2:
        return image[None, ..., None]
    first, middle, last = image.shape
    leading = first != middle and (middle == last or first < last)
    return (image.transpose(1, 2, 0) if leading else image)[None]


def read_npz(path: Path, reading: Reading, labelled: bool) -> Listing:
    """Read `x` and `y`, or `x_train`, `y_train` and so on, or MedMNIST's names."""
    arrays, parts = _arrays(path), []
    all_good = reading.task == "anomaly" and not any(names[2] in arrays for names in _NAMES)
    for split, images, labels, groups in _NAMES:
        if images not in arrays:
            continue
        part = Part(f"{path}:{images}", split, arrays[images])
        if labelled and labels not in arrays and not all_good:
            raise InputError(f"{path} has {images} but no {labels}. Add the labels.")
        if labelled:
            _check(part)
            columns = (
                arrays[name].whole() if name in arrays else None for name in (labels, groups)
            )
            part = Part(part.name, split, part.images, *columns)
        parts.append(part)
    if not parts:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. "
            "Name the arrays x and y, or x_train, y_train, x_test, y_test."
        )
    listing = list_parts(
        parts if parts[1:] else [replace(parts[0], name=str(path))], [path], reading.dims
    )
    used = {name for names in _NAMES if names[1] in arrays for name in names[1:]}
    if labelled and (unused := [name for name in arrays if name not in used]):
        return listing.noting(f"These arrays are not used: {some(unused, 20)}.")
    return listing


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is no NumPy file ({error}).") from error


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with _readable(path), path.open("rb") as file:
        yield zipfile.ZipFile(file).open(member) if member else file  # noqa: SIM115


def _arrays(path: Path) -> Mapping[str, Stored]:
    """Those of an `.npz` file under lower-case names, or an `.npy` file's under `x`."""
    members: dict[str, str | None] = {"x": None}
    if path.suffix.lower() == ".npz":
        with _readable(path), zipfile.ZipFile(path) as archive:
            members = {n[:-4].lower(): n for n in archive.namelist() if n.endswith(".npy")}
    arrays = {}
    for name, member in members.items():
        with _open(path, member) as stream:
            old = np.lib.format.read_magic(stream) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, fortran, dtype = read(stream)
            arrays[name] = Stored(
                partial(_open, path, member), stream.tell(), shape, dtype, fortran
            )
        if dtype.hasobject and any(name in names[1:] for names in _NAMES):
            raise InputError(
                f"{name} in {path} holds pickled objects, which are never loaded. "
                "Save arrays of numbers or strings with numpy.savez."
            )
    return arrays
