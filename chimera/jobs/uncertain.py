"""Small pictures of the images that a result is least sure of, so that a report needs no data."""

import base64
import json

import cv2
import numpy as np

from chimera.data.dataset import Dataset, Split
from chimera.jobs.result import Published
from chimera.reports.contents import UncertainImage
from chimera.runtime.votes import Array
from chimera.tracking.runs import Run

_FILE, _COUNT, _SIDE = "uncertain.json", 16, 160


def log_uncertain(published: Published, data: Dataset) -> None:
    """One regression network never disagrees with itself, so ties go to the largest error."""
    target, votes, members = data.task.target, published.votes, published.members
    split: Split = "test" if members.test.shape[1] else "val"
    opinions = members.test if split == "test" else members.val
    combined, doubt = votes.combine(opinions), target.uncertainty(votes, opinions)
    rows = data.leads(split)[: len(doubt)]
    errors = (
        np.zeros(len(rows)) if target.exact else target.row_errors(combined, data.targets[rows])
    )
    said = target.decide(combined)
    images = [
        {
            "png": base64.b64encode(_thumbnail(data.images[rows[at]])).decode(),
            "truth": target.text(data.targets[rows[at]]),
            "prediction": target.text(said[at]),
            "uncertainty": round(float(doubt[at]), 9),
        }
        for at in np.lexsort((-errors, -doubt.round(9)))[:_COUNT]
    ]
    published.run.save(_FILE, json.dumps({"format": 1, "images": images}).encode())


def read_uncertain(run: Run) -> list[UncertainImage]:
    stored = json.loads(content)["images"] if (content := run.read(_FILE)) else []
    return [UncertainImage(**image | {"png": base64.b64decode(image["png"])}) for image in stored]


def _thumbnail(image: Array) -> bytes:
    """Stretched to the full range. Slices, and channels that are no colours, are averaged."""
    pixels = image = image.astype(np.float32).reshape(-1, *image.shape[-3:]).mean(0)
    pixels = pixels[..., ::-1] if image.shape[2] == 3 else pixels.mean(2)
    scale = min(_SIDE / max(image.shape[:2]), 1)
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    stretched = 255 * (small - small.min()) / (np.ptp(small) or 1)
    return cv2.imencode(".png", stretched.astype(np.uint8))[1].tobytes()
