"""Generated tasks on which nothing was tuned. They only test the search, so keep them that way."""

from collections.abc import Callable

import numpy as np

from experiments.generated import Example, drawn, stamp

_SIDE = 20
_RUNES = [
    drawn("#..# .##. .##. #..#"),
    drawn("#### #..# #..# ####"),
    drawn("#... #... #... ####"),
    drawn(".#.. #### .#.. .#.."),
    drawn("##.. ##.. ..## ..##"),
]
_ARROW = drawn("..#.. .###. #.#.# ..#.. ..#..")


def twins(rng: np.random.Generator) -> Example:
    """Are the runes at the top and the bottom the same? Stripes give away the label's other bit."""
    canvas, striped, same = np.zeros((_SIDE, _SIDE)), *rng.integers(2, size=2)
    first, other = rng.permutation(len(_RUNES))[:2]
    stamp(canvas, _RUNES[first], rng.integers(3), rng.integers(17))
    stamp(canvas, _RUNES[first if same else other], rng.integers(14, 17), rng.integers(17))
    canvas[7:13:2] += 0.4 * striped
    return canvas + rng.normal(0, 0.25, canvas.shape), int(2 * striped + same)


def bearing(rng: np.random.Generator) -> Example:
    """Is a far block ahead of the arrow, behind it, or to which side? Brightness is a weak hint."""
    canvas, (label, heading) = np.zeros((_SIDE, _SIDE)), rng.integers(4, size=2)
    left = rng.integers(2, 14)
    stamp(canvas, np.ones((3, 3)), rng.integers(3), left + rng.integers(-2, 4))
    stamp(canvas, np.rot90(_ARROW, label), rng.integers(12, 16), left)
    hint = label if rng.random() < 0.5 else rng.integers(4)
    return np.rot90(canvas, heading) + 0.15 * hint + rng.normal(0, 0.3, canvas.shape), int(label)


def tally(rng: np.random.Generator) -> Example:
    """A number: how many more of the first rune are there than of the second?"""
    canvas, runes = np.zeros((_SIDE, _SIDE)), rng.integers(4, size=10)
    for cell, rune in zip(rng.permutation(16), runes, strict=False):
        stamp(canvas, _RUNES[rune], cell // 4 * 5 + rng.integers(2), cell % 4 * 5 + rng.integers(2))
    return canvas + rng.normal(0, 0.25, canvas.shape), float(
        (runes == 0).sum() - (runes == 1).sum()
    )


def grating(rng: np.random.Generator) -> Example:
    """Which of four directions and two periods has a faint patch of waves?"""
    label, (rows, columns) = int(rng.integers(8)), np.indices((_SIDE, _SIDE))
    angle, period = label // 2 * np.pi / 4 + rng.normal(0, 0.1), (3.2, 4.6)[label % 2]
    phase = 2 * np.pi * ((rows * np.sin(angle) + columns * np.cos(angle)) / period + rng.random())
    top, left = rng.uniform(4, 16, 2)
    patch = np.exp(-((rows - top) ** 2 + (columns - left) ** 2) / 32)
    return np.sin(phase) * patch + rng.normal(0, 0.9, patch.shape), label


HELD_OUT: dict[str, Callable[[np.random.Generator], Example]] = {
    task.__name__: task for task in (twins, bearing, tally, grating)
}
