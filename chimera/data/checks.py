"""A last look at any reading. Each check stops a wrong one, or gives notes on a doubtful one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from chimera.data.dataset import Split
from chimera.data.names import awaits_labels, some, split_of
from chimera.errors import InputError
from chimera.runtime.images import Array

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FEW_ROWS, _MANY_CLASSES = 10, 20


@dataclass(frozen=True)
class Classes:
    """The labelled items, before any split is drawn."""

    names: tuple[str, ...]
    targets: Array
    given: dict[Split, Array]
    hashes: Array
    name: Callable[[int], str]  # of an item
    chosen: bool  # --task says that the labels are classes


def _named_like_splits(data: Classes) -> Iterator[str]:
    splits = [name for name in data.names if split_of(name)]
    if len(set(map(split_of, splits))) < 2:  # `train` and `valid` are ordinary words
        splits = list(filter(awaits_labels, data.names))
    if splits:
        yield (
            f"The classes {some(list(map(repr, splits)))} look like splits. If they are, leave "
            "their files out with --exclude GLOB, or name the labels with --label-by or "
            "--label-column."
        )


def _one_class_a_row(data: Classes) -> Iterator[str]:
    rows, classes = len(data.targets), len(data.names)
    numbers = all(map(_NUMBER.fullmatch, data.names))
    measured = numbers and classes > _MANY_CLASSES and not all(map(str.isdigit, data.names))
    if rows < _FEW_ROWS or (classes <= rows / 2 and not measured):
        return
    message = f"{rows:,} images have {classes:,} different labels: {some([*data.names], 3)}. " + (
        "If they are measurements, give --task regression."
        if numbers
        else "If an image has several labels, give --task multilabel."
        if any("|" in name for name in data.names)
        else "They look like names of the images. Check the folders, --label-column or --label-by."
    )
    if classes >= 0.8 * rows and not data.chosen:
        raise InputError(f"{message} If they are classes, give --task classification.")
    yield message


def _no_class_in_common(data: Classes) -> Iterator[str]:
    found = {
        s: [data.names[at] for at in np.unique(data.targets[i])] for s, i in data.given.items()
    }
    for split, names in found.items():
        if set(names).isdisjoint(found["train"]):
            raise InputError(
                f"The train and {split} splits have no class in common: {some(found['train'])} "
                f"against {some(names)}. Name the classes alike, or leave that split out with "
                "--exclude GLOB."
            )
    yield from ()


def spelt_twice(names: tuple[str, ...], noun: str = "classes") -> Iterator[str]:
    """Leading zeros make a code, so `007` and `7` differ."""
    spellings: dict[object, list[str]] = defaultdict(list)
    for name in names:
        text = "".join(
            filter(str.isprintable, " ".join(unicodedata.normalize("NFKC", name).split()))
        )
        number = _NUMBER.fullmatch(text) and not re.match(r"[+-]?0\d", text)
        word = text.casefold() if len(text) > 1 else text  # letters may be the classes
        spellings[float(text.replace(",", ".")) if number else word].append(repr(name))
    if twice := [" and ".join(own) for own in spellings.values() if own[1:]]:
        yield f"These are different {noun}, but look like one: {some(twice)}. Spell each one way."


def _several_in_a_cell(data: Classes) -> Iterator[str]:
    names = set(data.names)
    parts = {name: re.split(r"\s*[|;,]\s*|\s+", name) for name in data.names}
    joined = [
        repr(name)
        for name, own in parts.items()
        if "|" in name or (own[1:] and names.issuperset(own))
    ]
    if joined:
        yield (
            f"The classes {some(joined)} join other classes' names, and each is a class of its "
            "own. To learn the labels one by one, separate them with | and give --task multilabel."
        )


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
    lambda data: spelt_twice(data.names),
    _several_in_a_cell,
    _two_labels,
]


def check_classes(data: Classes) -> list[str]:
    return [note for check in CHECKS for note in check(data)]


def check_numbers(targets: Array) -> list[str]:
    if not np.isin(targets, (0, 1)).all():
        return []
    return [
        "The targets are only 0 and 1, and are learnt as numbers. If they are classes, give "
        "--task classification, or if an image can have several, --task multilabel."
    ]
