"""Score whole masks: their overlap with the truth, and the errors of their areas and counts."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chimera.metrics.intervals import resampled
from chimera.runtime.regions import regions_of
from chimera.runtime.targets.regions import UNLABELLED, dice, foreground_mean, iou
from chimera.runtime.task import Task
from chimera.runtime.votes import Array

LEAST_AREAS = 2 ** np.arange(15)  # in pixels, from which a region may be counted


@dataclass(frozen=True)
class Tallies:
    """Each array is images x classes, and counts the input's own pixels."""

    overlaps: Array  # x 3: the pixels in both, the predicted and the true
    found: Array  # x LEAST_AREAS: the predicted regions of at least that area
    objects: Array  # the true number, or NaN

    @classmethod
    def of(cls, said: Array, truth: Array, objects: Array, zoom: float = 1) -> "Tallies":
        """For one image's masks of classes, which are at this zoom."""
        count, known = len(objects), truth != UNLABELLED
        pairs = said[known].astype(np.uint16) * count + truth[known]
        table = np.bincount(pairs, minlength=count**2).reshape(count, count) / zoom**2
        areas = [regions_of(said == at)[0] / zoom**2 if at else np.zeros(0) for at in range(count)]
        found = [(own[:, None] >= LEAST_AREAS).sum(0) for own in areas]
        overlaps = np.column_stack([table.diagonal(), table.sum(1), table.sum(0)])
        return cls(overlaps[None], np.array([found]), objects[None])

    @classmethod
    def joined(cls, parts: Sequence["Tallies"]) -> "Tallies":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.objects)

    def take(self, rows: Array) -> "Tallies":
        return Tallies(*(values[rows] for values in vars(self).values()))

    @property
    def each_dice(self) -> Array:
        """Each image's own. One that is rightly empty has 1."""
        return np.nan_to_num(foreground_mean(dice(self.overlaps)), nan=1)

    def least_areas(self) -> tuple[int, ...]:
        """For each class, the one that counts best. Of several that tie, the middle one."""
        errors = np.nansum(np.abs(self.found - self.objects[..., None]), 0)
        if np.isnan(self.objects).all():
            return (1,) * len(errors)
        ties = (LEAST_AREAS[own == own.min()] for own in errors)
        return tuple(int(areas[(len(areas) - 1) // 2]) for areas in ties)

    def _by_class(self, task: Task, counts: Array) -> dict[str, Array]:
        """Each metric as ... x classes, where each image counts so many times."""
        least = LEAST_AREAS.searchsorted(task.least_areas or [1] * len(task.names))
        found, overlaps = self.found[:, np.arange(len(least)), least], self.overlaps
        errors = {"area_error": overlaps[..., 1] - overlaps[..., 2]} if not task.boxes else {}
        errors["count_error"] = found - self.objects
        pooled = np.tensordot(counts, overlaps, 1)
        with np.errstate(invalid="ignore"):
            means = {
                k: counts @ np.nan_to_num(np.abs(e)) / (counts @ np.isfinite(e))
                for k, e in errors.items()
            }
        absent = np.isnan(overlap := dice(pooled))  # from the truth, and from the predictions
        absent &= ~absent[..., 1:].all(-1, keepdims=True)
        means = {name: np.where(absent, np.nan, values) for name, values in means.items()}
        return {"dice": overlap, "iou": iou(pooled)} | means

    def by_class(self, task: Task) -> dict[str, dict[str, float]]:
        figures = self._by_class(task, np.ones(len(self)))
        return {
            name: {k: float(values[at]) for k, values in figures.items() if np.isfinite(values[at])}
            for at, name in list(enumerate(task.names))[1:]
        }

    def metrics(self, task: Task, groups: Array) -> dict[str, float]:
        """The means without the background, with 95% intervals from resampling whole groups."""
        draws = self._by_class(task, resampled(groups, len(groups)))
        figures = {}
        for name, values in self._by_class(task, np.ones(len(self))).items():
            if np.isfinite(mean := float(foreground_mean(values))):
                figures[name] = mean
                if len(np.unique(groups)) > 1:
                    with warnings.catch_warnings(action="ignore"):
                        ends = np.nanquantile(foreground_mean(draws[name]), [0.025, 0.975]).tolist()
                    figures |= {
                        f"{name}_low": min(ends[0], mean),
                        f"{name}_high": max(ends[1], mean),
                    }
        return figures
