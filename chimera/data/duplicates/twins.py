"""Group twins: images that show the same thing, such as repeated shots or augmented copies.

No correlation marks twins in all data, since in some data different objects look alike. Twins are
a pair that stands out from the further neighbours of both. Closeness is minus the logarithm of
one minus the correlation, so that a difference in closeness is a ratio of distances.
"""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from chimera.data.duplicates.similarity import nearest, sketch
from chimera.runtime.images import Array

_NEIGHBOURS = 32
_FEWEST = 8  # neighbours that can show what is usual
_NOISE = 0.01  # a distance that rounding and compression alone can cause
# Twins are at most half as far apart as either is from its middle neighbour. That lead must also be
# so many spreads, a spread being the closeness lost as the rank doubles. Four doublings lie between
# the nearest neighbour and the middle one, so chance alone gives a lead of about four.
_LEAD, _SPREADS = math.log(2), 6
_CROWDED, _THINNING = 0.5, 4  # a correlation at which the further neighbours may be twins too
_HUGE, _STRICTER = 0.1, 1.25  # a share of the images that one object is unlikely to fill


def find_twins(images: Array, hashes: Array) -> Array:
    """A group's number, from 0, for each of N x H x W x C images. Equal hashes share a group.

    The images are taken in the order of their hashes, so their own order does not matter.
    """
    _, rows, copies = np.unique(hashes, return_index=True, return_inverse=True)
    if len(rows) <= _FEWEST:
        return copies
    stored = np.sort(rows)  # a mapped file is read from start to end
    sketches = sketch(images, stored)[np.searchsorted(stored, rows)]
    return _groups(len(rows), *_pairs(sketches))[copies]


def twins_among(images: Array, rows: Array, others: Array) -> tuple[Array, Array]:
    """Groups' numbers for these ascending rows of the images, and for each of the `others`."""
    count = len(rows) + len(others)
    sketches = sketch(images, rows, count), sketch(others, np.arange(len(others)), count)
    groups = _groups(count, *_pairs(np.concatenate(sketches)))
    return groups[: len(rows)], groups[len(rows) :]


def _pairs(sketches: Array) -> tuple[Array, Array]:
    """Twins (2 x N), and each pair's lead as a multiple of the lead that it needs.

    An image with many twins, as a video's frame has, finds only twins nearby. It looks again among
    ever fewer of the images, until the further neighbours are unlike it. There its whole crowd
    must stand out, not just one pair.
    """
    asked = among = np.flatnonzero(sketches.any((1, 2)))
    usual, spread = np.zeros((2, len(sketches)), np.float32)
    crowd = np.full(len(sketches), np.inf, np.float32)
    pairs, leads, first = [np.empty((2, 0), int)], [np.empty(0)], True
    count = min(_NEIGHBOURS, len(among) - 1)
    while len(asked) and len(among) > count >= _FEWEST:
        others, correlations = nearest(sketches, asked, among, count)
        closeness = _closeness(correlations)
        near, middle, far = np.quantile(closeness, (5 / 8, 1 / 2, 1 / 4), 1, method="lower")
        crowded = near > _closeness(np.array(_CROWDED))
        usual[asked], spread[asked] = middle, near - far
        lead = closeness.clip(max=crowd[asked, None])
        lead -= np.maximum(usual[asked, None], usual[others])
        lead[crowded & (not first)] = 0
        crowd[asked] = near
        at, rank = np.nonzero((lead > _LEAD) & (others >= 0))
        pair = np.array([asked[at], others[at, rank]])
        least = np.median(near - far) if first else 0  # one image's own spread is a rough figure
        spreads = spread[pair].mean(0).clip(least)
        pairs.append(pair)
        leads.append(lead[at, rank] / np.maximum(_LEAD, _SPREADS * spreads))
        asked, among, first = asked[crowded], among[::_THINNING], False
    return np.concatenate(pairs, 1), np.concatenate(leads)


def _closeness(correlations: Array) -> Array:
    return -np.log(1 + _NOISE - correlations)


def _groups(count: int, pairs: Array, leads: Array) -> Array:
    """Chains of twins. A huge one shows that the test has failed there, so it gets stricter."""
    while True:
        pairs, leads = pairs[:, leads > 1], leads[leads > 1]
        links = coo_array((np.ones(len(leads), bool), tuple(pairs)), (count, count))
        groups = connected_components(links, directed=False)[1].astype(int)
        huge = np.bincount(groups) > max(_HUGE * count, _NEIGHBOURS // 2)
        if not huge.any():
            return groups
        leads = np.where(huge[groups[pairs[0]]], leads / _STRICTER, leads)
