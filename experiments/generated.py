"""Small generated tasks whose structure is unlike that of photographs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage

from chimera.runtime.images import Array

Example = tuple[Array, float]
ROWS = {"train": 3000, "val": 600, "test": 2000}


def drawn(picture: str) -> Array:
    return np.array([[cell == "#" for cell in row] for row in picture.split()], float)


# No rotation turns one of these into its mirror image.
GLYPHS = [
    drawn("####. #.... ###.. #.... #...."),
    drawn("###.. #..#. ###.. #.... #...."),
    drawn("...#. ...#. ...#. #..#. .##.."),
    drawn(".#### .#... .###. ...#. ####."),
]


def stamp(canvas: Array, glyph: Array, top: int | np.integer, left: int | np.integer) -> None:
    window = canvas[top : top + glyph.shape[0], left : left + glyph.shape[1]]
    np.maximum(window, glyph, out=window)


def position(rng: np.random.Generator) -> Example:
    """Which of 16 cells holds the first glyph, among seven other glyphs?"""
    canvas = np.zeros((32, 32))
    cells = rng.permutation(16)[:8]
    for index, cell in enumerate(cells):
        glyph = GLYPHS[rng.integers(1, 4) if index else 0] * rng.uniform(0.7, 1)
        stamp(canvas, glyph, cell // 4 * 8 + rng.integers(4), cell % 4 * 8 + rng.integers(4))
    return canvas + rng.normal(0, 0.3, canvas.shape), int(cells[0])


def channels(rng: np.random.Generator) -> Example:
    """Six sensors each see a random field. Which two of them share part of theirs?"""
    pairs = [(a, b) for a in range(6) for b in range(a)]
    label = int(rng.integers(len(pairs)))
    fields = ndimage.gaussian_filter(rng.normal(size=(20, 20, 6)), (0.8, 0.8, 0), mode="wrap")
    first, second = pairs[label]
    fields[..., second] = 0.4 * fields[..., first] + np.sqrt(1 - 0.4**2) * fields[..., second]
    return fields * rng.uniform(0.7, 1.4, 6), label


def mirror(rng: np.random.Generator) -> Example:
    """Which of four glyphs is this, and is it mirrored? It is turned, scaled and moved."""
    label = int(rng.integers(8))
    glyph = GLYPHS[label // 2][:, :: 1 if label % 2 else -1]
    glyph = ndimage.zoom(np.kron(glyph, np.ones((2, 2))), rng.uniform(0.9, 1.3), order=1)
    glyph = ndimage.rotate(glyph, rng.uniform(-60, 60), order=1)
    canvas = np.zeros((28, 28))
    stamp(canvas, glyph, *rng.integers(0, 29 - np.array(glyph.shape)))
    return canvas + rng.normal(0, 0.5, canvas.shape), label


def strip(rng: np.random.Generator) -> Example:
    """A number: how many pixels lie between the two copies of the first glyph on a long strip?"""
    canvas = np.zeros((8, 128))
    lefts = rng.permutation(16)[:8] * 8 + rng.integers(4, size=8)
    for index, left in enumerate(lefts):
        stamp(canvas, GLYPHS[rng.integers(1, 4) if index > 1 else 0], rng.integers(4), left)
    return canvas + rng.normal(0, 0.2, canvas.shape), float(abs(lefts[0] - lefts[1]))


GENERATED: dict[str, Callable[[np.random.Generator], Example]] = {
    task.__name__: task for task in (position, channels, mirror, strip)
}


def generate(task: Callable[[np.random.Generator], Example], path: Path, seed: int = 0) -> None:
    """Write a task as an `.npz` file with all three splits."""
    rng = np.random.default_rng(seed)
    arrays: dict = {}
    for split, count in ROWS.items():
        images, labels = zip(*(task(rng) for _ in range(count)), strict=True)
        arrays |= {f"x_{split}": np.array(images, np.float32), f"y_{split}": np.array(labels)}
    np.savez(path, **arrays)
