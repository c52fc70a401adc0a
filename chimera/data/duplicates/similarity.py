"""Find the images that look most like each image, whatever their light, pose and small shifts."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from chimera.data.mapped import release
from chimera.runtime.images import Array

_SIDE, _BYTES = 48, 2**28  # of a sketch, and of all of them: very many images get smaller ones
_SAMPLES = 8  # pixels each way that are enough for the mean in one of a sketch's
_GRAIN, _LIGHT = 0.6, 2.0  # in a sketch's pixels: finer is noise, and broader is lighting
_FAINT = 0.1  # of the mean energy; fainter parts are not raised to full contrast
_SHIFT = 1 / 16  # of the side, each way
_WAVES = 12  # cosines each way in an outline; a shift puts finer ones out of step
_POSES = 8  # mirrors and quarter turns
_PROBES = 16  # cells that an image searches, where there are too many images to try all
_NO_FIT = -2  # below any correlation
_BLOCK = 2**20  # values that are worked on at once


def sketch(images: Array, rows: Array, count: int = 0) -> Array:
    """Square grey thumbnails of these rows' detail, at even contrast. A flat image's is zero.

    They are sized to be compared with each other, or among `count` in all.
    """
    _, height, width, channels = images.shape
    side = min(_SIDE, math.isqrt(height * width), math.isqrt(_BYTES // (count or len(rows))))
    down, across = (max(1, length // (_SAMPLES * side)) for length in (height, width))
    images, grey = images[:, ::down, ::across], np.full(channels, 1 / channels, np.float32)
    fine, broad = (
        ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, axis=0)
        for sigma in (_GRAIN, _LIGHT)
    )
    sketches = np.empty((len(rows), side, side), np.int8)
    for block in _blocks(len(rows), images[0].size):
        pixels = np.multiply(images[rows[block]], 0.25, dtype=np.float32)  # no sum can overflow
        release(images)
        pixels -= pixels[:, :1, :1].copy()  # so that a flat image has no rounding errors
        greys = np.dot(pixels.reshape(-1, channels), grey).reshape(pixels.shape[:3])
        small = _scaled(
            np.array([cv2.resize(g, (side, side), interpolation=cv2.INTER_AREA) for g in greys])
        )
        detail = fine @ small @ fine.T - broad @ small @ broad.T
        energy = broad @ detail**2 @ broad.T
        energy += _FAINT * energy.mean((1, 2), keepdims=True)
        sketches[block] = _bytes(detail / np.sqrt(energy.clip(1e-12)))
    return sketches


def nearest(sketches: Array, asked: Array, among: Array, count: int) -> tuple[Array, Array]:
    """Find the `count` most correlated of `among` for each of `asked`, with those correlations.

    Outlines, which are a sketch's broadest cosines, choose the others and their poses. Each is then
    compared in full, at its best shift. If too few are found, the rest have the number -1.
    """
    side = sketches.shape[1]
    waves = fft.dct(np.eye(side, dtype=np.float32), axis=0, norm="ortho")[:_WAVES]
    outlines = np.concatenate(
        [_bytes(waves @ sketches[block] @ waves.T) for block in _blocks(len(sketches), side**2)]
    )
    cells = math.isqrt(len(among))
    search = _search_all if cells <= 4 * _PROBES else _search_cells
    others = search(outlines, asked, among, count)
    correlations = np.empty(others.shape, np.float32)
    for block in _blocks(len(asked), count * side**2):
        queries, theirs = asked[block], others[block]
        fits = _posed(outlines[queries]) @ _unit(outlines[theirs]).swapaxes(1, 2)
        correlations[block] = _correlate(sketches[queries], sketches[theirs], fits.argmax(1))
    return others, np.where(others < 0, 0, correlations)


def _search_all(outlines: Array, asked: Array, among: Array, count: int) -> Array:
    theirs, others = _unit(outlines[among]), np.empty((len(asked), count), np.int32)
    for block in _blocks(len(asked), _POSES * len(among)):
        fits = _fits(outlines[asked[block]], theirs).max(1)
        fits[asked[block, None] == among] = _NO_FIT
        others[block] = among[_best(fits, count)]
    return others


def _search_cells(outlines: Array, asked: Array, among: Array, count: int) -> Array:
    """An inverted file: each outline is kept by the centre that it fits best, in that pose."""
    centres = _unit(outlines[among[:: math.isqrt(len(among))]])

    def closest(rows: Array, wanted: int) -> tuple[Array, Array]:
        blocks = (rows[block] for block in _blocks(len(rows), _POSES * len(centres)))
        fits = (_fits(outlines[queries], centres).reshape(len(queries), -1) for queries in blocks)
        found = np.concatenate([_best(fit, wanted).astype(np.int32) for fit in fits])
        return found // len(centres), found % len(centres)

    poses, homes = (found[:, 0] for found in closest(among, 1))
    kept = [(among[at], poses[at]) for at in _members(homes, len(centres))]
    others = np.empty((len(asked), count), np.int32)
    each = count // 2  # from one cell
    for block in _blocks(len(asked), _PROBES * each // 8):
        queries = asked[block]
        poses, cells = (found.ravel() for found in closest(queries, _PROBES))
        fits = np.full((len(cells), each), _NO_FIT, np.float32)
        found = np.full(fits.shape, -1, np.int32)
        for (rows, turns), probes in zip(kept, _members(cells, len(centres)), strict=True):
            if not len(rows):
                continue
            theirs = _in_poses(outlines[rows], turns)
            for part in _blocks(len(probes), len(rows)):
                at = probes[part]
                fit = _in_poses(outlines[queries[at // _PROBES]], poses[at]) @ theirs.T
                best = _best(fit, min(each, len(rows)))
                fits[at, : best.shape[1]] = np.take_along_axis(fit, best, 1)
                found[at, : best.shape[1]] = rows[best]
        fits, found = fits.reshape(len(queries), -1), found.reshape(len(queries), -1)
        fits[found == queries[:, None]] = _NO_FIT
        others[block] = _best_distinct(fits, found, count)
    return others


def _best_distinct(fits: Array, indices: Array, count: int) -> Array:
    """One image may have been found in several poses."""
    best = _best(fits, 2 * count)
    fits, indices = np.take_along_axis(fits, best, 1), np.take_along_axis(indices, best, 1)
    order = np.lexsort((-fits, indices))
    fits, indices = np.take_along_axis(fits, order, 1), np.take_along_axis(indices, order, 1)
    fits[:, 1:][indices[:, 1:] == indices[:, :-1]] = _NO_FIT
    return np.take_along_axis(np.where(fits == _NO_FIT, -1, indices), _best(fits, count), 1)


def _correlate(queries: Array, theirs: Array, poses: Array) -> Array:
    """N sketches, each in the given poses, against N x K others."""
    side = queries.shape[1]
    for pose in range(1, _POSES):  # the others take the opposite pose
        flipped = theirs[poses == pose][:, :: -1 if pose & 2 else 1, :: -1 if pose & 1 else 1]
        theirs[poses == pose] = flipped.swapaxes(1, 2) if pose & 4 else flipped
    reach = max(1, round(_SHIFT * side))
    padded = np.pad(queries.astype(np.float32), ((0, 0), (reach, reach), (reach, reach)))
    shifted = sliding_window_view(padded, (side, side), (1, 2)).reshape(len(queries), -1, side**2)
    flat = theirs.reshape(*poses.shape, -1).astype(np.float32)
    products = shifted @ flat.swapaxes(1, 2) / _lengths(shifted)[..., None]
    return products.max(1) / _lengths(flat)


def _in_poses(outlines: Array, poses: Array) -> Array:
    """Unit vectors. A pose's bits say: 4 transpose, and then 2 flip rows, 1 flip columns."""
    signs = ((-1) ** np.arange(outlines.shape[1])).astype(np.int8)
    flips = np.array([np.outer(signs ** (p >> 1), signs ** (p & 1)) for p in range(4)])
    turned = outlines.copy()
    turned[poses >= 4] = outlines[poses >= 4].swapaxes(1, 2)
    return _unit(turned * flips[poses & 3])


def _posed(outlines: Array) -> Array:
    poses = np.tile(np.arange(_POSES), len(outlines))
    return _in_poses(outlines.repeat(_POSES, 0), poses).reshape(len(outlines), _POSES, -1)


def _fits(outlines: Array, vectors: Array) -> Array:
    """Outlines x poses x vectors."""
    posed = _posed(outlines).reshape(-1, vectors.shape[1])
    return (posed @ vectors.T).reshape(len(outlines), _POSES, -1)


def _best(fits: Array, count: int) -> Array:
    """The columns of each row's highest correlations, in no order.

    Each column's number rides in the low bits, as `partition` is much faster than `argpartition`.
    """
    if count == 1:
        return fits.argmax(1)[:, None]
    low = 2 ** fits.shape[1].bit_length() - 1
    keys = (fits * 2**29).astype(np.int32)
    keys &= ~low
    keys |= np.arange(fits.shape[1], dtype=np.int32)
    keys.partition(-count)
    return keys[:, -count:] & low


def _members(cells: Array, count: int) -> list[Array]:
    return np.split(cells.argsort(kind="stable"), np.bincount(cells, minlength=count).cumsum()[:-1])


def _blocks(count: int, values: int) -> Iterator[slice]:
    step = max(1, _BLOCK // values)
    return (slice(start, start + step) for start in range(0, count, step))


def _lengths(vectors: Array) -> Array:
    """Of whole numbers, so only a zero vector's is changed."""
    return np.sqrt(np.einsum("...i,...i", vectors, vectors)).clip(1)


def _unit(squares: Array) -> Array:
    vectors = squares.reshape(*squares.shape[:-2], -1).astype(np.float32)
    return vectors / _lengths(vectors)[..., None]


def _scaled(squares: Array) -> Array:
    peaks = np.abs(squares).max((1, 2), keepdims=True)
    return squares / np.where(peaks > 0, peaks, 1)


def _bytes(squares: Array) -> Array:
    return np.rint(127 * _scaled(squares)).astype(np.int8)
