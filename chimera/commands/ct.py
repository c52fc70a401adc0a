"""`ct simulate` and `ct estimate`."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from chimera.ct.dataset import PREVIEW, write_dataset
from chimera.ct.geometry import CONVENTION, Geometry, Protocol
from chimera.ct.phantoms import phantom
from chimera.ct.scans import Scan, read_scan, read_volume, windows_of
from chimera.data.readers.simulated import is_simulated, read_description
from chimera.errors import InputError
from chimera.training.device import choose_device

if TYPE_CHECKING:
    from chimera.runtime.pyfunc import Predictor

log = logging.getLogger(__name__)
_PHANTOMS = 8
_DOUBTFUL_SPREAD, _NEAR_THE_END = 0.25, 0.95  # shares of the largest misalignment in training


def simulate(
    volumes: Sequence[Path],
    output: Path,
    geometry: Geometry,
    protocol: Protocol,
    voxel: float | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Write a simulated data set.

    Every volume is read once beforehand, so that a bad one is refused at the start.
    """
    if len({os.path.realpath(path) for path in volumes}) < len(volumes):
        raise InputError("A volume is given twice, so it could be in two splits. Give each once.")
    scans: list[Callable[[], Scan]] = []
    for path in volumes:
        read_scan(path, "RAS", 1)
        directions, spacing = read_volume(path).placement
        if spacing is None and not voxel:
            log.warning("%s records no voxel size, so it is the scanner's. Or give --voxel.", path)
        # Poses are random, so here it does not matter which way a volume lies.
        axes, size = "RAS" * (directions is None), geometry.voxel_size * (spacing is None)
        scans.append(partial(read_scan, path, axes, voxel or size))
    if not volumes:
        log.info("No volumes were given, so %d phantoms stand in.", _PHANTOMS)
        scans = [partial(phantom, number + 1, geometry) for number in range(_PHANTOMS)]
    if len(scans) < 3:
        log.warning("Training needs three animals or more. This data can only test a model.")
    assumed = not geometry.model_fields_set
    log.info("%s: %s.", "Assumed geometry (see --geometry)" if assumed else "Geometry", geometry)
    table = write_dataset(scans, output, geometry, protocol, choose_device(device))
    log.info("%s shows the arcs.", output / PREVIEW)
    return table


def estimate(
    model: str, volumes: Sequence[Path], axes: str | None = None, voxel: float | None = None
) -> pd.DataFrame:
    from chimera.store.folders import load_model  # `simulate` needs no MLflow

    predictor = load_model(model)
    if not (scanner := predictor.bundle.task.scanner):
        raise InputError(f"{model} was not trained on the data of `chimera ct simulate`.")
    log.info("The model assumes: %s.\n%s", Geometry(**scanner["geometry"]), CONVENTION)
    return pd.DataFrame([_estimate(predictor, _read(path, axes, voxel)) for path in volumes])


def _read(path: Path, axes: str | None, voxel: float | None) -> Scan:
    """A simulated stack has its header in its data set's description."""
    if is_simulated(folder := path.resolve().parent.parent) and path.suffix == ".tif":
        about = read_description(folder)
        axes, voxel = axes or about["axes"], voxel or about["voxel"]
    return read_scan(path, axes, voxel)


def _estimate(predictor: "Predictor", scan: Scan) -> dict[str, object]:
    task, votes = predictor.bundle.task, predictor.bundle.votes
    assert task.scanner and task.tolerance
    windows = windows_of(scan, task.scanner["voxel"], task.scanner["protocol"]["window"])
    opinions = predictor.opinions(predictor.conformed(w[None, ..., None]) for w in windows)
    value = votes.combine(task.target.pool(opinions, np.zeros(len(windows), int))).item()
    spread = 1.4826 * float(np.median(np.abs(votes.combine(opinions) - value)))
    most = task.scanner["protocol"]["max_offset"]
    if spread > _DOUBTFUL_SPREAD * most:
        log.warning("The slices of %s disagree. Check its axes and the geometry.", scan.name)
    elif abs(value) > _NEAR_THE_END * most:
        log.warning("%s may be off by more than the %g mm that the model knows.", scan.name, most)
    return {
        "input": scan.name,
        "misalignment_mm": round(value, 4),
        "spread_mm": round(spread, 4),
        "slices": len(windows),
        "within_tolerance": abs(value) <= task.tolerance,
    }
