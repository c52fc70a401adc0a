"""Images and volumes as PNG files for people."""

import cv2
import numpy as np

from chimera.runtime.task import Task
from chimera.runtime.votes import Array

_SIDE = 160


def visible(image: Array) -> Array:
    """H x W x 3, stretched to the full range. Channels that are no colours are averaged."""
    pixels = image.astype(np.float32)
    pixels = pixels[..., ::-1] if image.shape[2] == 3 else pixels.mean(2)[..., None].repeat(3, 2)
    return 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)


def _png(pixels: Array, side: int | None) -> bytes:
    if side and (scale := side / max(pixels.shape[:2])) < 1:
        size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".png", pixels.astype(np.uint8))[1].tobytes()


def thumbnail(image: Array) -> bytes:
    """A volume shows the mean of its slices."""
    return _png(visible(image.reshape(-1, *image.shape[-3:]).mean(0, np.float32)), _SIDE)


def strongest(evidence: Array) -> int:
    return int(evidence.max((1, 2)).argmax())


def full_glow(task: Task) -> float:
    """The least evidence that glows fully. Only anomalies have a scale, so a good image is dim."""
    return 2 * max(task.thresholds[0] or 0, 1) if task.finds_anomalies else 0


def overlay(slices: Array, evidence: Array, least: float = 0, small: bool = False) -> bytes:
    """The `strongest` slice in grey, on which the evidence glows. Both have S x H x W first."""
    at = strongest(evidence)
    heat = evidence[at].clip(0) / (evidence.max().clip(least) or 1)
    colours = cv2.applyColorMap((127 + 128 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    cover = 0.7 * heat[..., None]
    return _png(
        (1 - cover) * visible(slices[at].mean(2, np.float32, keepdims=True)) + cover * colours,
        _SIDE if small else None,
    )
