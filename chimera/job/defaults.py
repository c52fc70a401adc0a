"""The settings that depend on the data, and the line that tells users of them."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from chimera.config import Settings
from chimera.data.dataset import SPLITS, Dataset

log = logging.getLogger(__name__)
KEPT_SPLITS = "Images that earlier jobs knew keep their splits."


def with_defaults(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Fill in those of these settings that the user has not set."""
    unset = values.keys() - settings.model_fields_set
    return settings.model_copy(update={key: values[key] for key in unset})


def fitted_to(settings: Settings, data: Dataset) -> Settings:
    """Fill in the settings that depend on the data."""
    limit = settings.time_limit
    if limit == "auto":  # a minute for the digits, ten for CIFAR-10
        pixels = len(data.rows["train"]) * min(math.prod(data.task.shape[1:]), 224**2)
        limit = 30.0 * min(max(round(2 * (pixels / 80_000) ** 0.36), 1), 60)
    resolved: dict[str, Any] = {
        "task": data.task.kind,
        "metric": data.task.goal,
        "dims": data.task.dims,
    }
    if data.task.scanner and settings.recipe == "paper":  # its protocol for this task
        protocol = {"head": (4096, 4096), "huber_delta": 0.1 / data.task.scale[0], "min_members": 2}
        settings = with_defaults(settings, protocol)
    return settings.model_copy(update=resolved | {"time_limit": limit})


def announce(data: Dataset, settings: Settings, follows: bool) -> None:
    limit = settings.limit_seconds
    channels, *size = data.task.shape
    if data.understood:
        log.info(data.understood)
    log.info(
        "%s: %s training, %s validation and %s test %s of %s; %s. Time limit: %s.",
        settings.name,
        *(f"{len(data.rows[split]):,}" for split in SPLITS),
        "volumes" if data.task.dims == 3 else "images",
        " x ".join(map(str, (*size, channels))),
        data.task.kind
        if data.task.kind in ("regression", "anomaly")
        else f"{len(data.task.names)} {data.task.target.noun}",
        f"{limit:g} s" if limit else "none",
    )
    if follows:
        log.info(KEPT_SPLITS)
    if data.task.balanced:
        log.info("Every class weighs the same in training, and the metric is %s.", data.task.goal)
    for note in data.notes:
        log.warning(note)
