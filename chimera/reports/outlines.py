"""The report of a segmentation: its scores, and its outlines beside the true ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from chimera.reports.contents import Findings
from chimera.reports.pictures import visible
from chimera.reports.summary import Result
from chimera.reports.tables import ranked_rows
from chimera.reports.templates import template
from chimera.reports.verdict import opening
from chimera.runtime.targets.regions import UNLABELLED
from chimera.runtime.task import Task
from chimera.runtime.votes import Array

_SIDE = 520
# Okabe and Ito's, which people with any colour vision tell apart. Further classes repeat them.
_COLOURS = ("f0e442", "56b4e9", "009e73", "d55e00", "cc79a7", "0072b2", "e69f00")


@dataclass(frozen=True)
class Example:
    name: str
    dice: float
    truth: bytes  # each is a JPEG file
    said: bytes


def colours_of(task: Task) -> list[str]:
    """Each class's, as `rrggbb`. Masks in colour keep their own."""
    if len(task.mask_values[0]) == 3:
        return [bytes(value).hex() for value in task.mask_values]
    return [_COLOURS[(at - 1) % len(_COLOURS)] for at in range(len(task.names))]


def with_outlines(image: Array, classes: Array, colours: Sequence[str]) -> bytes:
    """An H x W x C image on which each class's regions are tinted and outlined."""
    size = [max(round(side * _SIDE / max(classes.shape)), 1) for side in classes.shape[::-1]]
    picture = cv2.resize(visible(image), size, interpolation=cv2.INTER_AREA)
    for at in np.setdiff1d(np.flatnonzero(np.bincount(classes.ravel())), [0, UNLABELLED]).tolist():
        flags = (classes == at).astype(np.float32)
        inside = (cv2.resize(flags, size, interpolation=cv2.INTER_AREA) > 0.25).astype(np.uint8)
        cover = (inside - 0.75 * cv2.erode(inside, np.ones((3, 3), np.uint8)))[..., None]
        picture = (1 - cover) * picture + cover * list(bytes.fromhex(colours[at])[::-1])
    return cv2.imencode(".jpg", picture.astype(np.uint8))[1].tobytes()


def render(
    result: Result,
    findings: Findings,
    task: Task,
    galleries: Mapping[str, Sequence[Example]],
    judged: int,
    notes: Sequence[str],
) -> str:
    advice = "See the worst outlines below. Mend any wrong mask, and label more such images."
    advice = "More time." if result.short_of_time else advice
    return template("outlines.html").render(
        result=result,
        task=task,
        rows=ranked_rows(result),
        galleries=galleries,
        judged=judged,
        verdict=opening(result, findings) | {"What would help most?": advice},
        notes=list(dict.fromkeys((*notes, *result.comparison.notes))),
        colours=colours_of(task),
    )
