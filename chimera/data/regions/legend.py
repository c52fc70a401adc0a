"""Decide, from all of a data set's annotations, which class each of their numbers means."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from chimera.data.names import some
from chimera.data.regions.marks import COLOUR, Marks, unpacked
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.regions import regions_of
from chimera.runtime.targets.regions import UNLABELLED

MOST_CLASSES = 32
BACKGROUND, FOREGROUND = "background", "foreground"
_SINGLE = 0.9  # of the values, which must each be one connected region to number objects
_CHECKED = 8  # values of a mask


@dataclass(frozen=True)
class Survey:
    """One annotation, kept small, with what it says about the legend."""

    marks: Marks  # without its numbers
    size: tuple[int, ...]
    packed: bytes
    areas: dict[int, int]  # by value
    single: list[bool]  # for some of its values, whether each is one connected region
    blurred: bool  # it is black and white, but for thin rims in between

    @classmethod
    def of(cls, marks: Marks) -> "Survey":
        numbers = marks.numbers.astype(np.int32, copy=False)
        runs = np.flatnonzero(np.diff(flat := numbers.ravel(), prepend=-1))  # quicker to sort
        values, homes = np.unique(flat[runs], return_inverse=True)
        sizes = np.bincount(homes, np.diff(runs, append=flat.size)).astype(int)
        checked = values[1:][:_CHECKED] if marks.names is None and len(values) > 2 else ()
        return cls(
            replace(marks, numbers=numbers[:0]),
            numbers.shape,
            zlib.compress(numbers.tobytes(), 1),
            dict(zip(values.tolist(), sizes.tolist(), strict=True)),
            [len(regions_of(numbers == value)[0]) == 1 for value in checked],
            marks.names is None and (len(values) < 3 or _is_blurred(numbers)),
        )

    @property
    def numbers(self) -> Array:
        return np.frombuffer(zlib.decompress(self.packed), np.int32).reshape(self.size)


def _is_blurred(numbers: Array) -> bool:
    colours = unpacked(numbers)
    dim, bright = colours.min(-1), colours.max(-1)
    between = ((bright > 63) & (dim < 192)).astype(np.uint8)
    thick = cv2.erode(between, np.ones((3, 3), np.uint8)).sum()
    return bool(63 < bright.max() < 256 and thick <= 0.01 * (bright > 63).sum())


@dataclass(frozen=True)
class Legend:
    """The classes, with the background first, and how masks show them."""

    names: tuple[str, ...]
    values: tuple[int, ...]  # packed
    reading: str  # "values", "objects", "threshold" or "shapes"
    ignored: frozenset[int] = frozenset()
    palette: tuple[int, ...] = ()
    boxes: bool = False

    @property
    def mask_values(self) -> tuple[tuple[int, ...], ...]:
        if max(self.values) < COLOUR and not self.palette:
            return tuple((value,) for value in self.values)
        return tuple(map(tuple, unpacked(np.array(self.values)).tolist()))

    @property
    def note(self) -> str:
        if self.reading == "shapes":
            return (
                "Boxes give counts and places, and no areas. Dice is of their middles." * self.boxes
            )
        return {
            "values": f"In the masks, {_shown(self.values[0])} is the background.",
            "objects": "The masks number their objects one by one, so those are one class.",
            "threshold": "The masks have blurred edges, and are cut at half of white.",
        }[self.reading]

    def classes(self, survey: Survey, numbers: Array) -> Array:
        """The class of each of an annotation's numbers."""
        values = np.array(list(survey.areas))
        if self.reading == "threshold":
            table = (unpacked(values).mean(-1) > 127).astype(int)
        elif self.reading == "shapes":
            names = [(survey.marks.names or {}).get(value, BACKGROUND) for value in values]
            table = np.array([self._place(name, self.names) for name in names])
        elif len(self.names) == 2 and self.names[1] == FOREGROUND:
            table = (values != self.values[0]).astype(int)
        else:
            table = np.array([self._place(value, self.values) for value in values.tolist()])
        table[np.isin(values, list(self.ignored))] = UNLABELLED
        return table.astype(np.uint8)[values.searchsorted(numbers)]

    @staticmethod
    def _place(item: object, known: Sequence[object]) -> int:
        return known.index(item) if item in known else 0


def _shown(value: int) -> str:
    return f"{value - COLOUR:06x}" if value >= COLOUR else str(value)


def legend_of(surveys: Sequence[Survey], files: Sequence[str], ignore: str | None) -> Legend:
    """`files` name the images, and `ignore` is the user's --ignore-value."""
    if surveys[0].marks.names is not None:
        if ignore is not None:
            raise InputError("--ignore-value is for masks, and this data has polygons or boxes.")
        return _of_shapes(surveys)
    pairs = {pair for survey in surveys for pair in survey.marks.palette.items()}
    indices = dict(pairs)
    if len(pairs) > min(len(indices), len(set(indices.values()))) or not all(
        survey.marks.palette for survey in surveys
    ):
        indices = {}  # the files have palettes of their own, or none
    areas = sum((Counter(survey.areas) for survey in surveys), Counter[int]())
    ignored = _ignored(ignore, areas, indices)
    values = sorted(
        areas.keys() - ignored, key=lambda value: (value > 0, indices.get(value, value))
    )
    if values == [0]:  # a model can be scored on such masks
        return Legend((BACKGROUND,), (0,), "values", ignored)
    if len(values) < 2:
        beside = " beside --ignore-value. Paint the background too, with a lower one" * bool(
            ignored
        )
        raise InputError(f"The masks have only one value{beside}. There is nothing to outline.")
    if values[0] >= COLOUR and not indices:  # no colour is black
        commonest = max(values, key=areas.__getitem__)
        values.sort(key=lambda value: value != commonest)
    sets = [
        sorted(indices.get(v, v) for v in s.areas.keys() - ignored - {values[0]}) for s in surveys
    ]
    lossy = any(survey.marks.lossy for survey in surveys)
    if not lossy and _number_objects(sets, [one for s in surveys for one in s.single]):
        return Legend((BACKGROUND, FOREGROUND), (values[0], 1), "objects", ignored)
    if len(values) > MOST_CLASSES or (lossy and len(values) > 2):
        if rough := [file for file, s in zip(files, surveys, strict=True) if not s.blurred]:
            raise InputError(
                f"The masks have {len(values):,} values, and there may be {MOST_CLASSES} classes. "
                f"Those of {some(rough)} seem to be compressed or smoothed. Save them as PNG, with "
                "one value for each class."
            )
        return Legend((BACKGROUND, FOREGROUND), (0, 255), "threshold", ignored)
    if values == [0, 1, 255] and max(map(len, sets)) == 1:  # binary, from two programs
        values = [0, 255]
    names = [FOREGROUND] if len(values) == 2 else [_shown(indices.get(v, v)) for v in values[1:]]
    palette = tuple(indices[value] for value in values) if indices else ()
    return Legend((BACKGROUND, *names), tuple(values), "values", ignored, palette)


def _of_shapes(surveys: Sequence[Survey]) -> Legend:
    found = {name for survey in surveys for name in (survey.marks.names or {}).values()}
    names = sorted(found - {BACKGROUND, f"_{BACKGROUND}_"})
    if len(names) >= MOST_CLASSES:
        raise InputError(
            f"The regions have {len(names):,} classes, past the limit of {MOST_CLASSES - 1}."
        )
    boxed = [survey.marks.boxes for survey in surveys if survey.marks.names]
    values = tuple(range(len(names) + 1)) if len(names) != 1 else (0, 255)
    return Legend((BACKGROUND, *names), values, "shapes", boxes=2 * sum(boxed) > len(boxed))


def _ignored(given: str | None, areas: Counter[int], indices: dict[int, int]) -> frozenset[int]:
    if given is None:
        return frozenset()
    wanted = given.lower().removeprefix("#")
    found = {value for value in areas if _shown(indices.get(value, value)) == wanted}
    found = found or {
        v for v in areas if bytes(unpacked(np.array(v)).clip(0, 255).tolist()).hex() == wanted
    }
    if not found:
        known = some([_shown(indices.get(value, value)) for value in sorted(areas)], 10)
        raise InputError(f"No mask has the --ignore-value {given}. They have {known}.")
    return frozenset(found)


def _number_objects(sets: Sequence[list[int]], single: Sequence[bool]) -> bool:
    """Whether each value is one object: all are single, and they count up or are very many."""
    count_up = all(values == list(range(1, len(values) + 1)) for values in sets)
    varied = len({len(values) for values in sets if values}) > 2
    many = len({value for values in sets for value in values}) >= MOST_CLASSES
    return sum(single) >= max(_SINGLE * len(single), 1) and ((count_up and varied) or many)
