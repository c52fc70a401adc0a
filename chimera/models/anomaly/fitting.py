"""Fit a patch scorer to a sample of good patches."""

import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.runtime.backbones import CELLS_AT_ONCE
from chimera.runtime.patches import Nearest, PatchScorer, Residual, squared_gaps

_COVARIANCE_ROWS = 12_000
_ROUNDS = 2  # of k-means
_SOFTNESS = 0.3  # of the mean squared distance to the nearest centre
_RIDGE = 0.05  # of the residuals' mean variance, which is added along every axis
_TINY = 1e-12


def fit(scorer: PatchScorer, patches: Tensor) -> None:
    """`patches` are rows x channels, in a random order."""
    scorer.mean = patches.mean(0)
    centred, distance = patches - scorer.mean, scorer.distance
    if isinstance(distance, Nearest):
        _fit_nearest(distance, centred)
    else:
        _fit_residual(distance, centred)


def calibrate(scorer: PatchScorer, of_good_images: Tensor) -> None:
    """Set the scale of the scores, from distances that were measured out of fold.

    The mean absolute deviation stands in for the standard one, since a few images may be bad.
    """
    logs = scorer.calibrated(of_good_images)
    scorer.typical = logs.quantile(0.5)
    scorer.spread = ((logs - scorer.typical).abs().mean() * (torch.pi / 2) ** 0.5).clamp(min=0.01)


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The variances, and a row for each axis, from the widest."""
    columns = rows[:_COVARIANCE_ROWS].T.contiguous()
    variances, axes = torch.linalg.eigh(F.linear(columns, columns) / columns.shape[1])
    return variances.flip(0).clamp(min=0), axes.T.flip(0)


def first_rows(rows: Tensor, count: int) -> Tensor:
    """If they are too few, some come twice."""
    return rows[torch.arange(count, device=rows.device) % len(rows)]


def _as_stored(values: Tensor) -> Tensor:
    return values.half().float()


def _fit_nearest(nearest: Nearest, patches: Tensor) -> None:
    nearest.axes = principal_axes(patches)[1][: len(nearest.axes)].contiguous()
    nearest.centres = _as_stored(F.linear(first_rows(patches, len(nearest.centres)), nearest.axes))


def _fit_residual(residual: Residual, patches: Tensor) -> None:
    centres = first_rows(patches, len(residual.centres))
    for _ in range(_ROUNDS):
        parts = patches.split(CELLS_AT_ONCE)
        homes = torch.cat([squared_gaps(part, centres).argmin(1) for part in parts])
        sizes = torch.zeros_like(centres[:, 0]).index_add(0, homes, torch.ones_like(patches[:, 0]))
        centres = centres.index_add(0, homes, patches) / (sizes[:, None] + 1)
    residual.centres = _as_stored(centres)
    residual.softness = _SOFTNESS * (patches - centres[homes]).square().sum(1).mean() + _TINY
    variances, axes = principal_axes(residual.left_over(patches[:_COVARIANCE_ROWS]))
    residual.whitening = axes / (variances + _RIDGE * variances.mean() + _TINY).sqrt()[:, None]
