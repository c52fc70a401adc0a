"""Carry out a patch scorer's task on a worker: fit it to the good images, and score all rows."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from chimera.backbones.maps import MapCache
from chimera.core.folds import folds_of
from chimera.core.tasks import TrainTask
from chimera.core.trials import Trial
from chimera.models.anomaly.fitting import calibrate, fit
from chimera.models.anomaly.screening import PARTS, Screen, outlying
from chimera.models.portfolio import PORTFOLIO
from chimera.runtime.backbones import Patches
from chimera.runtime.linears import LinearsAsConvolutions
from chimera.runtime.patches import PatchScorer, patches_of
from chimera.runtime.votes import Array
from chimera.training.loader import Loader
from chimera.training.outcome import Outcome, Parent, as_bytes
from chimera.training.record import Record

_SIZES = PORTFOLIO.anomalies
_LEAST_ROWS = 4  # which a pass runs on even past the deadline, so that every job has a result


class PatchRunner:
    """Reads the maps from disk a few at a time, and holds only a sample of their patches."""

    def __init__(self, loader: Loader, cache: MapCache, grace: float) -> None:
        """Scoring may pass a deadline by `grace` seconds."""
        self._loader, self._cache, self._grace = loader, cache, grace

    @torch.no_grad()
    def run(self, task: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        """Each good image of the sample is scored by a fit that left out its fold."""
        loader, gene, timings = self._loader, task.genome.patches, self._cache.features.timings
        assert gene and task.sample
        timings.clear()
        rows = loader.sampled(task.sample).cpu().numpy()
        self._cache.fill(gene.source, gene.levels, rows[:_LEAST_ROWS], math.inf)
        rows = rows[: self._cache.fill(gene.source, gene.levels, rows, deadline)]
        good = loader.targets[task.sample.rows[: len(rows)], 0].cpu().numpy() == 0
        if good.sum() < 2:
            return Outcome(Trial(task, failure="its backbone's pass took too long"))
        scorer, groups = PatchScorer(task.genome).to(loader.device), loader.folds(task.sample)
        groups, left_out = groups[: len(rows)][good], np.empty((len(rows), 1), np.float32)
        with LinearsAsConvolutions():
            left_out[good, 0] = self._fit(scorer, rows[good], groups)
        left_out[~good] = self._scores(scorer, rows[~good], math.inf)
        val, test = (loader.rows[split].cpu().numpy() for split in ("val", "test"))
        on_val, late = left_out[len(loader.train_targets) :], deadline + self._grace
        on_val = np.concatenate([on_val, self._scores(scorer, val[len(on_val) :], late)])
        on_test, state = self._scores(scorer, test, late), scorer.state_dict()
        start, _ = time.monotonic(), self._scores(scorer, rows[:1], math.inf)
        seconds = time.monotonic() - start + self._cache.features.seconds_per_row(task.genome)
        return Outcome(
            trial=Trial(task, loader.val_loss(on_val), (0.0, 0.0)),
            weights=as_bytes(state | {"distance.centres": scorer.distance.centres.half()}),
            predictions={"val": on_val, "test": on_test, "cv": left_out},
            record=Record((0.0, 0.0), 1),
            latency_ms=1000 * seconds,
            rows={"val": len(on_val), "test": len(on_test), "cv": len(left_out)},
            cut_short=len(on_val) < len(val) or len(on_test) < len(test),
            passes=tuple(timings),
        )

    def predict(self, model: nn.Module, rows: Tensor, deadline: float) -> Array:
        assert isinstance(model, PatchScorer)
        return self._scores(model, rows.cpu().numpy(), deadline)

    def _fit(self, scorer: PatchScorer, rows: Array, groups: Array) -> Array:
        """Fit and calibrate it on these good images. Gives their scores out of fold."""
        folds = folds_of(groups if np.ptp(groups) else rows, _SIZES.folds)
        patches, owners = self._sample(scorer.gene, rows)
        trusted = ~self._suspects(scorer, rows, groups, patches, owners)[owners]
        if np.ptp(folds[owners[trusted]]):
            patches, owners = patches[trusted], owners[trusted]
        distances = patches.new_empty(len(rows))
        for fold in np.unique(folds):
            fit(scorer, patches[folds[owners] != fold])
            batches = self._maps(scorer.gene, rows[folds == fold], math.inf)
            distances[folds == fold] = torch.cat(
                [scorer.highest(scorer.distances(maps)) for maps in batches]
            )
        fit(scorer, patches)
        calibrate(scorer, distances)
        return scorer.calibrated(distances).cpu().numpy()

    def _suspects(
        self, scorer: PatchScorer, rows: Array, groups: Array, patches: Tensor, owners: Array
    ) -> Array:
        """Which images may be bad. They are still scored, and so count towards the threshold."""
        gene, parts = (
            scorer.gene,
            folds_of(groups if len(np.unique(groups)) >= PARTS else rows, PARTS),
        )
        if len(rows) < 2 * PARTS:
            return np.zeros(len(rows), bool)
        screen = Screen(
            patches, torch.from_numpy(parts[owners]).to(patches.device), gene.components
        )
        cells = (patches_of(gene, maps).flatten(1, 2) for maps in self._maps(gene, rows, math.inf))
        scores = torch.cat([scorer.highest(screen.distances(batch)) for batch in cells])
        return outlying(scores).cpu().numpy()

    def _sample(self, gene: Patches, rows: Array) -> tuple[Tensor, Array]:
        """Equally many patches of each image, shuffled, and their images' positions."""
        each, parts = math.ceil(_SIZES.patches / len(rows)), []
        for maps in self._maps(gene, rows, math.inf):
            for cells in patches_of(gene, maps).flatten(1, 2):
                parts.append(cells[torch.randperm(len(cells))[:each]])
        order = torch.randperm(sum(map(len, parts)))
        return torch.cat(parts)[order], order.numpy() // len(parts[0])

    @torch.no_grad()
    def _scores(self, scorer: PatchScorer, rows: Array, deadline: float) -> Array:
        """Score these rows, or past the deadline only those done so far."""
        with LinearsAsConvolutions():
            scores = [scorer.of_maps(x).cpu() for x in self._maps(scorer.gene, rows, deadline)]
        return torch.cat([torch.empty(0, 1), *scores]).numpy()

    def _maps(self, gene: Patches, rows: Array, deadline: float) -> Iterator[list[Tensor]]:
        return self._cache.batches(gene.source, gene.levels, gene.stages, rows, deadline)
