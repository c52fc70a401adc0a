"""Give one name to a label that the data spells in several ways."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from chimera.data.listing import Listing
from chimera.data.names import some
from chimera.runtime.targets.labels import SEPARATOR

_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d")  # as numpy.savetxt writes even whole numbers


def _key(name: str) -> str:
    """What spellings of one name share. Case tells `a` from `A` and `AaBb` from `aabb`."""
    text = re.sub(r"[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), name)
    text = "".join(filter(str.isprintable, " ".join(text.split()))).removesuffix(".")
    if whole := re.fullmatch(r"(-?\d+)\.0+", text):
        return whole[1]
    if _EXPONENT.fullmatch(text):
        return f"{float(text):.15g}"
    usual = (text.lower(), text.upper(), text.capitalize(), text.title())
    if sum(map(str.isalpha, text)) > 2 and text in usual:
        return text.lower()
    return text


def with_one_spelling(listing: Listing, known: tuple[str, ...]) -> Listing:
    """Give each label one spelling.

    `Cat` and `cat` are one label, as are `1` and `1.0`. A model's `known` spelling wins.
    """
    labels = listing.labels
    if labels is None or labels.dtype.kind != "O":
        return listing
    cells = Counter(labels.ravel())
    parts = {cell: cell.split(SEPARATOR) if listing.multilabel else [cell] for cell in cells}
    counts = Counter[str]()
    for cell, names in parts.items():
        counts.update(dict.fromkeys(map(str.strip, names), cells[cell]))
    if not (changes := respellings(counts, known)):
        return listing
    respelt = {
        cell: SEPARATOR.join(changes.get(name.strip(), name) for name in names)
        for cell, names in parts.items()
    }
    labels = np.array([respelt[cell] for cell in labels.ravel()], object).reshape(labels.shape)
    return replace(listing, labels=labels).noting(respelt_note(changes))


def respellings(counts: Counter[str], known: tuple[str, ...] = ()) -> dict[str, str]:
    """The known or commonest spelling of each name that has another."""
    spellings = defaultdict(list)
    for name in dict.fromkeys([*known, *(name for name, _ in counts.most_common())]):
        plain = name in known or not _EXPONENT.fullmatch(name)
        spellings[_key(name)].append(name if plain else _key(name))
    usual = {name: spellings[_key(name)][0] for name in counts if name not in known}
    return {name: new for name, new in usual.items() if new != name}


def respelt_note(changes: dict[str, str]) -> str:
    pairs = some([f"{name!r} is read as {new!r}" for name, new in changes.items()])
    return f"Labels are respelt: {pairs}."
