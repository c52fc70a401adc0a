"""Compare an ONNX file with the model that it was made from."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from chimera.errors import ChimeraError
from chimera.exports.onnx_model import OnnxModel, prepares
from chimera.exports.portable import example_images
from chimera.results.evidence import evidence, on_the_input
from chimera.runtime.limits import Array, Decoded
from chimera.runtime.outlines import in_tiles
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.resizing import conform, nearest, zoomed
from chimera.runtime.rows import to_rows

_TOLERANCE = 0.01  # in probability, or in standard deviations of the target
_ROUGH = 0.05  # of a novelty, which is a rank, and of a map's range
_SECONDS = 1  # after which no further image is checked
_SIDE = 384  # of the part of an image that is outlined
_ADVICE = (
    "so no file was written. Features that hardly vary between images can cause that, since their "
    "rounding is magnified. Export it as an MLflow folder, or train it from another start."
)


def check_onnx(predictor: Predictor, path: Path, images: Iterable[Decoded | Array]) -> int:
    """Raise unless they agree on noise, and on the first of these images. Returns how many."""
    file, task, checked = OnnxModel(path), predictor.bundle.task, 0
    noise = rows = np.moveaxis(example_images(predictor, 1), 1, -1)
    if prepares(task) and not task.segments:  # so that it is resized and padded
        noise = conform(noise, (task.shape[0], task.shape[1] + 3, task.shape[2] * 4 // 5 + 1))
        rows = to_rows(Decoded(noise), task)
    _compare(predictor, file, rows, noise)
    if "map" in file.outputs:
        [combined] = predictor.bundle.votes.combine(predictor.opinions([rows]))
        wanted = evidence(predictor, rows, combined)
        wanted = on_the_input(wanted, Decoded(noise), task) if prepares(task) else wanted
        _require("map", file.run(noise, "map")[0], wanted, _ROUGH * np.ptp(wanted) + 1e-6)
    deadline = time.monotonic() + _SECONDS
    for image in images:
        try:
            rows, given = predictor.conformed(image), file.conformed(image)
        except ValueError:  # the data has changed since the job
            continue
        middle = slice(len(rows) // 2, len(rows) // 2 + 1)
        _compare(predictor, file, rows[middle], given[middle])
        checked += 1
        if time.monotonic() > deadline:
            break
    return checked


def _compare(predictor: Predictor, file: OnnxModel, rows: Array, given: Array) -> None:
    """Compare them on one row, which the model gets as `rows` and the file as `given`."""
    task = predictor.bundle.task
    if task.segments:
        _compare_outlines(predictor, file, rows[:, :_SIDE, :_SIDE])
        return
    target, names = task.target, [name for name in file.outputs if name != "map"]
    found = dict(zip(names, file.run(given, *names), strict=True))
    combined = predictor.bundle.votes.combine(predictor.opinions([rows]))
    tolerance = _TOLERANCE * np.array(task.scale or 1) + 1e-6 * np.abs(combined)
    _require(
        target.output_name, found[target.output_name], target.probabilities(combined), tolerance
    )
    if target.decision_name:  # a close call may go either way
        steps = _TOLERANCE * np.eye(combined.shape[1])
        allowed = target.decide(combined * (1 + np.concatenate([steps, -steps])))
        if not (allowed == found[target.decision_name]).any(0).all():
            raise ChimeraError(f"ONNX Runtime decides otherwise than the model does, {_ADVICE}")
    if "novelty" in found:
        known = min(len(member.distances) for member in predictor.members.familiar.values())
        wanted = predictor.with_novelty([rows])[1]
        _require("novelty", found["novelty"], wanted, _ROUGH + 1 / known)


def _compare_outlines(predictor: Predictor, file: OnnxModel, rows: Array) -> None:
    task, size = predictor.bundle.task, rows.shape[1:3]
    [read] = conform(rows, (task.shape[0], *zoomed(size, task.zoom or 1)))
    networks: list = predictor.networks
    [(_, said)] = in_tiles(networks, predictor.bundle.votes.shares, read)
    wanted = nearest(said.numpy(), size)
    [found], mask = file.run(rows, "probabilities", "mask")
    _require("probabilities", found, wanted, _TOLERANCE)
    _require("mask", np.take_along_axis(wanted, mask, 0), wanted.max(0), 2 * _TOLERANCE)


def _require(name: str, found: Array, wanted: Array, tolerance: Array | float) -> None:
    if not ((gaps := np.abs(found - wanted)) <= tolerance).all():
        raise ChimeraError(
            f"ONNX Runtime's {name} and the model's differ by {gaps.max():.2g}, {_ADVICE}"
        )
