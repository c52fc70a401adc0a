"""Run U-Nets on an image of any size, in tiles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .limits import Array
from .resizing import conform, nearest, zoomed
from .tiling import Tiling
from .unet import UNetwork

# Tiles overlap by an eighth, which is wider than what a U-Net learns to look at.
TILE, _UNIT = 2048, 64


@torch.no_grad()
def in_tiles(
    networks: Sequence[UNetwork], shares: Sequence[float], image: Array
) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Cover an H x W x C image once. Yields each part's place and its K x H x W probabilities."""
    unit = max(_UNIT, *(network.gene.unit for network in networks))
    rows, columns = (Tiling.of(-(-side // unit) * unit, TILE, unit) for side in image.shape[:2])
    for top, down in zip(rows.starts, rows.kept(1), strict=True):
        for left, across in zip(columns.starts, columns.kept(1), strict=True):
            tile = np.array(image[top : top + rows.side, left : left + columns.side], np.float32)
            x = torch.from_numpy(tile).movedim(-1, 0)[None].to(networks[0].mix.device)
            pairs = zip(networks, shares, strict=True)
            said: Any = sum(share * network.predict(x)[0] for network, share in pairs)
            said = said[:, down, across]
            y, x0 = top + down.start, left + across.start
            yield np.s_[y : y + said.shape[1], x0 : x0 + said.shape[2]], said


def classes_of(networks: Sequence[UNetwork], shares: Sequence[float], image: Array) -> Array:
    """The likeliest class of each pixel, for an image at the scale that the networks read."""
    classes = np.empty(image.shape[:2], np.uint8)
    for place, said in in_tiles(networks, shares, image):
        classes[place] = said.max(0).indices.cpu().numpy()
    return classes


def outline(
    networks: Sequence[UNetwork], shares: Sequence[float], image: Array, zoom: float
) -> Array:
    """As `classes_of`, for an image that the networks read at this zoom."""
    height, width, channels = image.shape
    read = conform(image[None], (channels, *zoomed((height, width), zoom)))[0]
    return nearest(classes_of(networks, shares, read), (height, width))
