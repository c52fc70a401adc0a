"""Fit a probe on cached features, and predict with it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from chimera.backbones.features import FeatureCache, Levels, Part
from chimera.core.tasks import Sample
from chimera.metrics import scores
from chimera.models.probe.calibration import CALIBRATIONS, Line
from chimera.models.probe.ridge import Solution, solve
from chimera.runtime.backbones import Tap, Taps, deepest
from chimera.runtime.genome import Genome
from chimera.runtime.novelty import Familiar
from chimera.runtime.readout import ReadOut, centre_and_scale, unit_rows
from chimera.runtime.votes import Array
from chimera.training.loader import Loader

PENALTIES = np.geomspace(0.003, 10, 8).round(4).tolist()  # a row's own similarity is 1
_KEPT_BYTES = 2**29
_STEP_ROWS = 512


@dataclass(frozen=True)
class _Columns:
    """One tap on the rows of a fit."""

    centre: Tensor
    scale: Tensor
    values: Tensor
    kernel: Tensor

    @property
    def size(self) -> int:
        return self.values.nbytes + self.kernel.nbytes


class ProbeFitter:
    """Fits probes. Recent taps' kernels stay in memory, so a child costs little but its solve."""

    def __init__(self, loader: Loader, cache: FeatureCache) -> None:
        self._loader, self.cache = loader, cache
        self._kept = LRUCache[tuple[Tap, Levels, bytes], _Columns](_KEPT_BYTES, lambda c: c.size)

    @torch.no_grad()
    def fit(self, genome: Genome, sample: Sample, deadline: float) -> tuple[ReadOut, Array] | None:
        """The probe, and each row's prediction from a fit without its group. None if too late."""
        loader, gene, rows = self._loader, _gene(genome), self._loader.sampled(sample).cpu().numpy()
        for source in deepest(gene.taps):  # to the last stage, since children may read any
            last = len(source.backbone.stages) - 1
            if self.cache.fill(source, last, gene.levels, rows, deadline) < len(rows):
                return None
        columns = [self._columns(tap, gene.levels, rows) for tap in gene.taps]
        solution, line, left_out = self._solved(columns, sample, gene.penalty)
        network = ReadOut(replace(genome, layers=(replace(gene, penalty=solution.penalty),)))
        gain = torch.from_numpy(line.gain).to(solution.duals)
        duals = (solution.duals * gain / len(columns)).T
        state = {
            "centre": torch.cat([c.centre for c in columns]),
            "scale": torch.cat([c.scale for c in columns]),
            "output.weight": torch.cat([duals @ c.values for c in columns], 1),
            "output.bias": (gain * solution.intercept).cpu() + torch.from_numpy(line.shift),
            "low": torch.from_numpy(line.low),
            "high": torch.from_numpy(line.high),
        }
        network.load_state_dict(state)
        return network.to(loader.device), left_out

    def lacking(self, genome: Genome, sample: Sample, scored: Tensor, workers: int) -> list[Part]:
        """What `fit` would have to run, and then `predict` on the other `scored` rows."""
        gene, fitted = _gene(genome), self._loader.sampled(sample).cpu().numpy()
        others = scored.cpu().numpy()
        others = others[~np.isin(others, fitted)]
        return [
            part
            for source, last in deepest(gene.taps).items()
            for depth, rows in ((len(source.backbone.stages) - 1, fitted), (last, others))
            for part in self.cache.lacking(Part(source, depth, gene.levels, rows), workers)
        ]

    def _solved(
        self,
        columns: list[_Columns],
        sample: Sample,
        penalty: float | None,
        hidden: Array | None = None,
    ) -> tuple[Solution, Line, Array]:
        """The fit, its calibration and its left-out predictions. `hidden` rows enter no fit."""
        loader, target = self._loader, self._loader.task.target
        known, weights = loader.targets[sample.rows].cpu().numpy(), loader.weights(sample)
        values = target.ridge_targets(known)
        values = values if hidden is None else np.where(hidden[:, None], np.nan, values)
        wanted = torch.from_numpy(values).to(loader.device, torch.float)
        kernel = sum((c.kernel for c in columns[1:]), columns[0].kernel) / len(columns)
        solution = solve(kernel, wanted, loader.folds(sample), [penalty] if penalty else PENALTIES)
        outputs = solution.left_out.double().nan_to_num().cpu().numpy()
        line = CALIBRATIONS[loader.task.kind](outputs, known, weights)
        return solution, line, target.decode(line(outputs)).astype(np.float32)

    @torch.no_grad()
    def learning_curve(self, network: ReadOut, sample: Sample, left_out: Array) -> dict[int, float]:
        """A probe's error on all rows, if it had been fitted on ever fewer of their groups."""
        loader = self._loader
        gene = _gene(network.genome)
        rows = self._loader.sampled(sample).cpu().numpy()
        columns = [self._columns(tap, gene.levels, rows) for tap in gene.taps]
        groups = np.unique(loader.folds(sample), return_inverse=True)[1]
        ranks = np.random.default_rng(0).permutation(count := groups.max() + 1)[groups]
        by_size = {
            int((ranks < kept).sum()): self._solved(columns, sample, gene.penalty, ranks >= kept)[2]
            for kept in (count // 8, count // 4, count // 2)
            if kept >= 2 * len(loader.task.names)
        }
        targets = np.concatenate([loader.train_targets, loader.val_targets])[sample.rows]
        by_size[len(rows)] = left_out
        return {
            size: scores.error(loader.task, values, targets) for size, values in by_size.items()
        }

    def reference_set(self, network: ReadOut) -> Familiar:
        """The features of known images, by which a served model tells a novel one."""
        levels, rows = _gene(network.genome).levels, self._loader.known.cpu().numpy()
        features = torch.cat([self.cache.values(tap, levels, rows) for tap in network.described], 1)
        return Familiar.of(features, self._loader.known_groups)

    @torch.no_grad()
    def predict(self, network: ReadOut, rows: Tensor, deadline: float) -> Array:
        """Predict these rows, or past the deadline only those done so far."""
        gene, wanted = _gene(network.genome), rows.cpu().numpy()
        outputs = [torch.empty(0, network.genome.outputs)]
        for start in range(0, len(wanted), _STEP_ROWS):
            done = chunk = wanted[start : start + _STEP_ROWS]
            for source, last in deepest(gene.taps).items():
                done = done[: self.cache.fill(source, last, gene.levels, done, deadline)]
            if len(done):
                values = [self.cache.values(tap, gene.levels, done) for tap in gene.taps]
                outputs.append(network.of_taps(values).cpu())
            if len(done) < len(chunk):
                break
        return self._loader.task.target.decode(torch.cat(outputs).numpy())

    def _columns(self, tap: Tap, levels: Levels, rows: Array) -> _Columns:
        if (columns := self._kept.get(key := (tap, levels, rows.tobytes()))) is None:
            values = self.cache.values(tap, levels, rows)
            centre, scale = centre_and_scale(values)
            values = unit_rows(values, centre, scale)
            columns = _Columns(centre, scale, values, values @ values.T)
            if columns.size <= _KEPT_BYTES:
                self._kept[key] = columns
        return columns


def _gene(genome: Genome) -> Taps:
    assert genome.probe
    return genome.probe
