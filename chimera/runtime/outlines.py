"""From U-Nets' answers to what users get: a mask of any size, its areas and its counts."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from .limits import Array
from .pictures import cv2
from .resizing import conform, zoomed
from .targets.labels import SEPARATOR
from .task import Task
from .tiling import Tiling
from .unet import UNetwork

# Tiles overlap by an eighth, which is wider than what a U-Net learns to look at.
TILE, _UNIT = 2048, 64
MARK = "Predicted by Chimera"  # in each mask's file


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
    classes = classes_of(networks, shares, read)
    return cv2.resize(classes, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def regions_of(flags: Array) -> tuple[Array, Array]:
    """The areas and the centres, as x and y, of a boolean mask's connected regions."""
    _, _, statistics, centres = cv2.connectedComponentsWithStats(flags.view(np.uint8))
    return statistics[1:, cv2.CC_STAT_AREA], centres[1:]


def measurements(classes: Array, task: Task) -> dict[str, object]:
    """One row of the table that a model returns."""
    row, found = dict[str, object](), []
    for at, name in list(enumerate(task.names))[1:]:
        areas, centres = regions_of(classes == at)
        counted = areas >= (task.least_areas[at] if task.least_areas else 1)
        found += [name] * bool(counted.any())
        row |= {} if task.boxes else {f"area_{name}": int(areas.sum())}
        row[f"count_{name}"] = int(counted.sum())
        if task.boxes:
            row[f"places_{name}"] = SEPARATOR.join(f"{x:.0f} {y:.0f}" for x, y in centres[counted])
    return {"prediction": SEPARATOR.join(found)} | row


def as_png(classes: Array, task: Task) -> bytes:
    """A mask with the values, the colours or the palette that the training masks had."""
    values = np.array(task.mask_values)
    if task.palette:
        picture = Image.fromarray(np.array(task.palette, np.uint8)[classes])
        palette = np.zeros((256, 3), np.uint8)
        palette[list(task.palette)] = values
        picture.putpalette(palette.tobytes())
    else:
        values = values.astype(np.uint8 if values.max() < 256 else np.uint16)
        picture = Image.fromarray((values[:, 0] if values.shape[1] == 1 else values)[classes])
    (about := PngImagePlugin.PngInfo()).add_text("Comment", MARK)
    picture.save(file := io.BytesIO(), "PNG", pnginfo=about)
    return file.getvalue()
