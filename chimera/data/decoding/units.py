"""Refuse data whose files have values in different units."""

import itertools

import numpy as np

from chimera.data.decoding.decode import Index
from chimera.data.listing import Listing
from chimera.errors import InputError
from chimera.runtime.limits import Array
from chimera.runtime.ranges import value_range

_APART = 8  # the factor between two ranges that cannot be of one unit


def check_units(images: Array, index: Index, listing: Listing) -> None:
    """Files with a bit depth are scaled to one range. Any others must already share it."""
    if len(index.depths) < 2:
        return
    starts = np.cumsum([0, *index.sizes])
    ranges = {
        depth: value_range(images[starts[item] : starts[item + 1]] for item in items)[:2]
        for depth, items in index.depths.items()
    }
    for pair in itertools.permutations(ranges, 2):
        stated = [depth.endswith("-bit") for depth in pair]
        reach, other = (max(-ranges[depth][0], ranges[depth][1]) for depth in pair)
        signed = stated[1] and ranges[pair[0]][0] < -other / 2
        if not all(stated) and other > 0 and (reach > _APART * other or signed):
            kinds = (
                f"{depth} files such as {listing.name(index.depths[depth][0])} run from "
                f"{ranges[depth][0]:g} to {ranges[depth][1]:g}"
                for depth in pair
            )
            raise InputError(
                f"The images are in different ranges: {', and '.join(kinds)}. No depth says how "
                "to scale one to the other. Convert them to one range, or leave one kind out "
                "with --exclude."
            )
