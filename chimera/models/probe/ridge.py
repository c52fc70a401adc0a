"""Ridge regression in its dual form, with exact leave-one-group-out predictions.

Rows are not weighted: a rare class's weight would only magnify its noise. The calibration that
follows makes up for uneven classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from chimera.runtime.votes import Array


class Ridge:
    """A fit for any penalty, from one eigendecomposition. The intercept is not penalised.

    Without that intercept, centred columns would give away each left-out row's target: it would
    be minus the sum of the others.
    """

    def __init__(self, kernel: Tensor, targets: Tensor, groups: Array) -> None:
        self._targets, self._mean_row = targets, kernel.mean(1)
        centred = kernel - self._mean_row - self._mean_row[:, None] + self._mean_row.mean()
        # The intercept's direction gets the lowest eigenvalue, and is dropped.
        values, vectors = torch.linalg.eigh(centred - 1 / len(kernel))
        self._values, self._vectors = values[1:].clamp(min=0), vectors[:, 1:].contiguous()
        self._blocks = [torch.from_numpy(rows).to(kernel.device) for rows in _by_size(groups)]

    def _solved(self, penalty: float, values: Tensor) -> Tensor:
        projected = self._vectors.T @ values
        return self._vectors @ (projected / (self._values + penalty)[:, None])

    def fit(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Each row's coefficients, and the intercept."""
        duals = self._solved(penalty, self._targets)
        return duals, self._targets.mean(0) - self._mean_row @ duals

    def left_out(self, penalty: float) -> Tensor:
        """Each row's outputs, from a fit without its group.

        Leaving a row out also moves the intercept away from its target, which would rank a rare
        class's rows below all others. That one move is undone.
        """
        duals = self._solved(penalty, self._targets)
        halves, residuals = self._vectors / (self._values + penalty).sqrt(), torch.empty_like(duals)
        for rows in self._blocks:
            block = halves[rows]
            residuals[rows] = torch.linalg.solve_ex(block @ block.mT, duals[rows])[0]
        pull = 1 / len(duals) - self._solved(penalty, self._mean_row[:, None])
        return self._targets - (1 - pull) * residuals


@dataclass(frozen=True)
class Solution:
    penalty: float
    duals: Tensor
    intercept: Tensor
    left_out: Tensor


def solve(kernel: Tensor, targets: Tensor, groups: Array, penalties: Sequence[float]) -> Solution:
    """Fit with the penalty of least left-out error. A target that is NaN enters no fit.

    Outputs that are known on the same rows share one decomposition.
    """
    tried = [Solution(p, *map(torch.zeros_like, (targets, targets[0], targets))) for p in penalties]
    patterns, kinds = targets.isfinite().unique(dim=1, return_inverse=True)
    for kind, known in enumerate(patterns.T):
        rows, columns = known.nonzero()[:, 0], (kinds == kind).nonzero()[:, 0]
        if len(np.unique(known_groups := groups[rows.cpu().numpy()])) < 2:
            continue
        cells, unknown = (rows[:, None], columns), (~known).nonzero()
        part = kernel[rows[:, None], rows] if len(unknown) else kernel
        ridge = Ridge(part, targets[cells], known_groups)
        for solution in tried:
            duals, intercept = ridge.fit(solution.penalty)
            solution.duals[cells], solution.intercept[columns] = duals, intercept
            solution.left_out[cells] = ridge.left_out(solution.penalty)
            solution.left_out[unknown, columns] = kernel[unknown, rows] @ duals + intercept
    errors = (torch.where(targets.isnan(), 0, solution.left_out - targets) for solution in tried)
    return tried[int(torch.stack([error.square().sum() for error in errors]).argmin())]


def _by_size(groups: Array) -> list[Array]:
    """For each size of group, the positions of their rows as groups x size."""
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order, sizes = members.argsort(kind="stable"), counts[np.sort(members)]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(counts)]
