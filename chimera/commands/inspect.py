"""`inspect`: the data as the next job of this name would read and split it."""

from collections.abc import Collection
from typing import Any

from chimera.config import Settings
from chimera.data.load import Source
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.job.defaults import KEPT_SPLITS, fitted_to
from chimera.job.naming import named
from chimera.job.parameters import refuse_idle
from chimera.reports.inspection import describe
from chimera.results.earlier import jobs_to_follow, manifests_of


def inspect(source: Source, settings: Settings, typed: Collection[str]) -> dict[str, Any]:
    settings = named(settings, source)
    if settings.repeats > 1 or settings.final:  # their first job
        settings = settings.model_copy(update={"repeat": settings.repeat or 1})
    earlier = manifests_of(jobs_to_follow(settings))
    data = prepare(source, settings.part(Splitting), earlier)
    refuse_idle(typed, fitted_to(settings, data).stored(), "inspect", source.listing)
    description = describe(source, data)
    description["notes"] += [KEPT_SPLITS] * bool(earlier)
    return {"name": settings.name} | description
