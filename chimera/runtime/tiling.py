"""Cover a large image with overlapping tiles, and join their feature maps again."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

_OVERLAP = 1 / 8  # of a tile, so that no kept cell lies at a tile's edge


@dataclass(frozen=True)
class Tiling:
    """Tiles of one length along one axis. All figures are pixels."""

    side: int
    starts: Sequence[int]
    cuts: Sequence[int]  # each tile answers for the part between two of these

    @classmethod
    def of(cls, length: int, most: int, unit: int) -> "Tiling":
        """The fewest tiles of at most `most` pixels, or with 0 one. All keep to whole units."""
        if not most or length <= most:
            return cls(length, [0], [0, length])
        cells, room = length // unit, max(most // unit, 3)
        overlap = max(round(room * _OVERLAP), 2)
        count = math.ceil((cells - overlap) / (room - overlap))
        side = math.ceil((cells + (count - 1) * overlap) / count)
        starts = [n * (cells - side) // max(count - 1, 1) for n in range(count)]
        cuts = [0, *((a + side + b) // 2 for a, b in itertools.pairwise(starts)), cells]
        return cls(side * unit, [n * unit for n in starts], [n * unit for n in cuts])

    def kept(self, stride: int) -> list[slice]:
        """The cells that each tile gives to the whole map."""
        spans = zip(self.starts, itertools.pairwise(self.cuts), strict=True)
        return [slice((a - start) // stride, -((start - b) // stride)) for start, (a, b) in spans]
