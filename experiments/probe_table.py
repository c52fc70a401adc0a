"""Linear probes of one task on cached features, each with out-of-fold and held predictions.

A fixed sample of the task's labelled images is split in two by whole groups. Probes are fitted on
one part and scored on the other, so no test image is read.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import safetensors.torch
import torch

from chimera.backbones.downloads import Downloads
from chimera.backbones.features import FeatureCache, Part
from chimera.backbones.loading import LoadedBackbone, load_backbone
from chimera.backbones.pretrained import levels
from chimera.config import load_settings
from chimera.core.predictions import Predictions
from chimera.data.dataset import Dataset
from chimera.job.pretrained_starts import examples
from chimera.metrics import scores
from chimera.models.probe.calibration import CALIBRATIONS
from chimera.models.probe.fitting import PENALTIES
from chimera.models.probe.ridge import solve
from chimera.models.probe.space import (
    ProbeSources,
    TapSet,
    at_side,
    by_pooling,
    by_stage,
    joined,
    ordered,
    whole,
)
from chimera.runtime.backbones import Pass, Tap, deepest
from chimera.runtime.images import Array
from chimera.runtime.readout import centre_and_scale, unit_rows
from chimera.runtime.trunks import BackboneCache
from chimera.search import selection
from chimera.search.rules import SelectionRules
from chimera.search.scorer import Scorer
from chimera.training.device import choose_device
from chimera.training.pixels import Pixels

BACKBONES = {
    "efficientnet": "timm/efficientnet_b0.ra_in1k",
    "resnet": "timm/resnet18.a1_in1k",
    "dinov2": "timm/vit_small_patch14_dinov2.lvd142m",
}
_HELD_SHARE, _TIMED_ROWS = 0.35, 48


@dataclass(frozen=True, order=True)
class Entry:
    """One backbone at one size, which a portfolio may hold."""

    backbone: str
    side: int
    mirrored: bool = False  # its features are averaged with the mirror image's
    crop: float = 1

    def __str__(self) -> str:
        extras = " mirrored" * self.mirrored + " centre" * (self.crop < 1)
        return f"{self.backbone} {self.side}{extras}"


@cache
def _published(name: str) -> LoadedBackbone:
    found = load_backbone(BACKBONES[name], Downloads())
    assert found
    return found


class Features:
    """The product's own pooled features, for a sample of a task's labelled images."""

    def __init__(self, data: Dataset, images: int) -> None:
        rows = np.concatenate([data.rows["train"], data.rows["val"]])
        groups = data.groups_of(rows)
        kept = np.random.default_rng(0).permutation(groups.max() + 1)[groups].argsort()[:images]
        self.rows, self.groups = rows[kept], groups[kept]
        self.task, self.targets = data.task, data.targets[self.rows]
        count = len(self.rows)
        self.sources = ProbeSources((), levels(examples(data)), (count, 0, 0), count)
        weights = {p.backbone.digest: p.weights for p in map(_published, BACKBONES)}
        backbone_cache = BackboneCache(lambda one: safetensors.torch.load(weights[one.digest]))
        device = choose_device()
        self._cache = FeatureCache(data.images, Pixels(data.images, device), device, backbone_cache)

    def taps(self, entry: Entry) -> TapSet:
        one = at_side(_published(entry.backbone).backbone, self.task, entry.side)
        taps = whole(replace(one, crop=entry.crop), self.task)
        return frozenset(replace(tap, mirrors=int(entry.mirrored)) for tap in taps)

    def extract(self, entry: Entry) -> None:
        """Run what the cache lacks."""
        for one, last in deepest(self.taps(entry)).items():
            self._cache.fill(one, last, self.sources.levels, self.rows, math.inf)

    def values(self, tap: Tap) -> torch.Tensor:
        return self._cache.values(tap, self.sources.levels, self.rows).cpu()

    def seconds(self, one: Pass) -> float:
        """Time a pass, for one image."""
        part = Part(one, len(one.backbone.stages) - 1, self.sources.levels, self.rows[:_TIMED_ROWS])
        return (
            min(self._cache.extract(part, math.inf).timing.seconds for _ in range(2)) / _TIMED_ROWS
        )


class Probes:
    """One split of the sample. Its probes have the product's kernel, solver and calibration."""

    def __init__(self, features: Features, seed: int) -> None:
        self.features, groups = features, features.groups
        self.held = np.random.default_rng(seed).random(groups.max() + 1)[groups] < _HELD_SHARE
        task, targets = features.task, features.targets[~self.held]
        guess = scores.blind_guess(task, targets)
        self.scorer = Scorer(task, targets, groups[~self.held], guess, 0.1)
        self._kernels: dict[Tap, torch.Tensor] = {}
        self._fits: dict[TapSet, Array] = {}

    def of(self, entries: Sequence[Entry]) -> list[TapSet]:
        """The portfolio's probes on these entries."""
        wholes = [self.features.taps(entry) for entry in sorted(entries)]
        parts = [part for own in wholes for part in (own, *by_stage(own), *by_pooling(own))]
        return list(dict.fromkeys([*parts, joined(wholes), *by_pooling(joined(wholes))]))

    def out_of_fold(self, taps: TapSet) -> Predictions:
        values = self._fit(taps)[~self.held]
        return Predictions(np.arange(len(values)), values)

    def selected(self, probes: Mapping[TapSet, bool]) -> Array:
        """The held predictions of the product's selection. Each probe is trusted or not."""
        features, rules = self.features, load_settings({}).part(SelectionRules)
        entries = [
            selection.Entry(
                features.sources.genome(features.task, taps), self.out_of_fold(taps), trusted
            )
            for taps, trusted in probes.items()
        ]
        chosen = selection.select(entries, self.scorer, rules, 16)
        held = list(map(self._fit, probes))
        return chosen.votes.combine(np.stack([held[at][self.held] for at in chosen.members]))

    def error(self, metric: str, held: Array) -> float:
        """The suite's error, of predictions for the held rows."""
        truth, target = self.features.targets[self.held], self.features.task.target
        value = float(target.headline[metric](held, truth, np.ones(len(truth))))
        return value / truth.std() if metric == "mae" else 1 - value

    def _kernel(self, tap: Tap) -> torch.Tensor:
        if tap not in self._kernels:
            values = self.features.values(tap)
            rows = unit_rows(values, *centre_and_scale(values[~self.held]))
            self._kernels[tap] = rows @ rows.T
        return self._kernels[tap]

    def _fit(self, taps: TapSet) -> Array:
        """Predictions for every row, out of fold for the fitted ones."""
        if taps not in self._fits:
            task, fitted = self.features.task, ~self.held
            known, weights = task.target.encode(self.features.targets), np.ones(len(fitted))
            weights[fitted] = scores.row_weights(task, self.features.targets[fitted])
            wanted = np.where(fitted[:, None], task.target.ridge_targets(known), np.nan)
            first, *others = map(self._kernel, ordered(taps))
            kernel = sum(others, first) / len(taps)
            solved = solve(
                kernel, torch.from_numpy(wanted).float(), self.features.groups, PENALTIES
            )
            outputs = solved.left_out.double().numpy()
            line = CALIBRATIONS[task.kind](outputs[fitted], known[fitted], weights[fitted])
            self._fits[taps] = task.target.decode(line(outputs))
        return self._fits[taps]
