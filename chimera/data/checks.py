"""A last look at the classes. Where labels can be read in two ways, only --task decides."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from chimera.data.dataset import Split
from chimera.data.names import quoted, some, split_of
from chimera.errors import InputError
from chimera.runtime.images import Array

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FEW_ROWS, MANY_CLASSES = 10, 20
_ORDINARY = {"train", "valid", "test"}  # words that may also name a class


@dataclass(frozen=True)
class Classes:
    """The labelled items, before any split is drawn."""

    names: tuple[str, ...]
    targets: Array
    given: dict[Split, Array]
    hashes: Array
    name: Callable[[int], str]  # of an item
    chosen: bool  # --task says that the labels are classes


def _unless_chosen(data: Classes, doubt: str) -> Iterator[str]:
    if not data.chosen:
        raise InputError(f"{doubt} If they are classes, give --task classification.")
    yield from ()


def _named_like_splits(data: Classes) -> Iterator[str]:
    splits = [name for name in data.names if split_of(name)]
    ordinary = all(name.lower() in _ORDINARY for name in splits)
    if len(set(map(split_of, splits))) > 1 or not ordinary:
        yield from _unless_chosen(
            data,
            f"The classes {quoted(splits)} look like splits. If they are, leave their files out "
            "with --exclude GLOB, or name the labels with --label-by or --label-column.",
        )


def _one_class_a_row(data: Classes) -> Iterator[str]:
    rows, classes = len(data.targets), len(data.names)
    numbers = all(map(_NUMBER.fullmatch, data.names))
    measured = numbers and classes > MANY_CLASSES and not all(map(str.isdigit, data.names))
    if rows < _FEW_ROWS or (classes <= rows / 2 and not measured):
        return
    message = f"{rows:,} images have {classes:,} different labels: {some([*data.names], 3)}. " + (
        "If they are measurements, give --task regression."
        if numbers
        else "They look like names of the images. Check the folders, --label-column or --label-by."
    )
    if measured or classes >= 0.8 * rows:
        yield from _unless_chosen(data, message)
    yield message


def _no_class_in_common(data: Classes) -> Iterator[str]:
    by_split = {
        s: [data.names[at] for at in np.unique(data.targets[i])] for s, i in data.given.items()
    }
    for split, names in by_split.items():
        if set(names).isdisjoint(by_split["train"]):
            raise InputError(
                f"The train and {split} splits have no class in common: {some(by_split['train'])} "
                f"against {some(names)}. Name the classes alike, or leave that split out with "
                "--exclude GLOB."
            )
    yield from ()


def _spelt_twice(data: Classes) -> Iterator[str]:
    """Such as `OK` and `ok`, or `1.5` and `1.50`. Leading zeros make a code: `007` is not `7`."""
    spellings: dict[object, list[str]] = defaultdict(list)
    for name in data.names:
        number = _NUMBER.fullmatch(name) and not re.match(r"[+-]?0\d", name)
        word = name.casefold() if len(name) > 1 else name  # letters may be the classes
        spellings[float(name.replace(",", ".")) if number else word].append(repr(name))
    if twice := [" and ".join(alike) for alike in spellings.values() if alike[1:]]:
        doubt = f"These labels look like one: {some(twice)}. Spell each one way."
        yield from _unless_chosen(data, doubt)


def _two_labels(data: Classes) -> Iterator[str]:
    order = np.lexsort((data.targets, data.hashes))
    hashes, targets = data.hashes[order], data.targets[order]
    clashes = np.flatnonzero((hashes[1:] == hashes[:-1]) & (targets[1:] != targets[:-1]))
    if len(clashes):
        pairs = [
            " and ".join(
                f"{data.name(i)} ({data.names[data.targets[i]]})" for i in order[at : at + 2]
            )
            for at in clashes[:5]
        ]
        yield (
            f"{len(clashes):,} pairs of identical images have different labels: {'; '.join(pairs)}"
            f"{'; ...' * (len(clashes) > 5)}. Keep each under one label."
        )


CHECKS: list[Callable[[Classes], Iterator[str]]] = [
    _one_class_a_row,
    _no_class_in_common,
    _named_like_splits,
    _spelt_twice,
    _two_labels,
]


def check_classes(data: Classes) -> list[str]:
    return [note for check in CHECKS for note in check(data)]
