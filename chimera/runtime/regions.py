"""What users get of a mask of classes: its areas, its counts and its file. This needs no torch."""

import io

import numpy as np
from PIL import Image, PngImagePlugin

from .limits import Array
from .pictures import cv2
from .targets.labels import SEPARATOR
from .task import Task

MARK = "Predicted by Chimera"  # in each mask's file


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
