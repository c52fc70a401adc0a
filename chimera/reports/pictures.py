"""Images and volumes as files for people."""

import cv2
import numpy as np

from chimera.runtime.task import Task
from chimera.runtime.votes import Array

SMALL, LARGE = 160, 640  # the longest side of a stored picture, and of one on a page


def visible(image: Array) -> Array:
    """H x W x 3, stretched to the full range. Channels that are no colours are averaged."""
    pixels = image.astype(np.float32)
    pixels = pixels[..., ::-1] if image.shape[2] == 3 else pixels.mean(2)[..., None].repeat(3, 2)
    return 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)


def _encoded(pixels: Array, side: int | None) -> bytes:
    """A large picture for a page is a JPEG, and any other a PNG."""
    if side and (scale := side / max(pixels.shape[:2])) < 1:
        size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    lossy = side is not None and max(pixels.shape[:2]) > SMALL
    return cv2.imencode(".jpg" if lossy else ".png", pixels.astype(np.uint8))[1].tobytes()


def thumbnail(image: Array, side: int = LARGE) -> bytes:
    """A volume shows the mean of its slices."""
    return _encoded(visible(image.reshape(-1, *image.shape[-3:]).mean(0, np.float32)), side)


def strongest(evidence: Array) -> int:
    return int(evidence.max((1, 2)).argmax())


def full_glow(task: Task) -> float:
    """The least evidence that glows fully. Only anomalies have a scale, so a good image is dim."""
    return 2 * max(task.thresholds[0] or 0, 1) if task.finds_anomalies else 0


def _lit(evidence: Array, least: float) -> tuple[Array, Array]:
    """An H x W map's colours, and how much of the image they cover."""
    heat = evidence.clip(0) / (evidence.max().clip(least) or 1)
    colours = cv2.applyColorMap((127 + 128 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return colours, 0.7 * heat[..., None]


def glow(evidence: Array, least: float) -> bytes:
    """An H x W map as a small transparent picture, to lay over its image."""
    colours, cover = _lit(evidence, least)
    return _encoded(np.dstack([colours, 255 * cover]), SMALL)


def overlay(slices: Array, evidence: Array, least: float = 0, side: int | None = None) -> bytes:
    """The `strongest` slice in grey, on which the evidence glows. Both have S x H x W first."""
    at = strongest(evidence)
    colours, cover = _lit(evidence[at], least)
    return _encoded(
        (1 - cover) * visible(slices[at].mean(2, np.float32, keepdims=True)) + cover * colours,
        side,
    )
