"""Weighted ridge regression in its dual form, with exact leave-one-group-out predictions."""

import numpy as np
import torch
from torch import Tensor

from chimera.runtime.votes import Array


class Ridge:
    """One eigendecomposition serves every penalty. The intercept has none.

    Without that intercept, centred columns would give away each left-out row's target: it would
    be minus the sum of the others.
    """

    def __init__(self, kernel: Tensor, targets: Tensor, weights: Tensor, groups: Array) -> None:
        self._targets, self._shares = targets, weights / weights.sum()
        self._roots, unit = weights.sqrt()[:, None], self._shares.sqrt()
        self._mean_row = kernel @ self._shares
        centred = kernel - self._mean_row - self._mean_row[:, None] + self._shares @ self._mean_row
        # The intercept's direction gets the lowest eigenvalue, and is dropped.
        values, vectors = torch.linalg.eigh(
            centred * self._roots * self._roots.T - unit.outer(unit)
        )
        self._values, self._vectors = values[1:].clamp(min=0), vectors[:, 1:].contiguous()
        self._blocks = [torch.from_numpy(rows).to(kernel.device) for rows in _by_size(groups)]

    def _solved(self, penalty: float, values: Tensor) -> Tensor:
        projected = self._vectors.T @ (self._roots * values)
        return self._vectors @ (projected / (self._values + penalty)[:, None])

    def fit(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Each row's coefficients, and the intercept."""
        duals = self._roots * self._solved(penalty, self._targets)
        return duals, self._shares @ self._targets - self._mean_row @ duals

    def left_out(self, penalty: float) -> Tensor:
        """Each row's outputs, from a fit without its group.

        Leaving a row out also moves the intercept away from its target, which would rank a rare
        class's rows below all others. That one move is undone.
        """
        duals = self._solved(penalty, self._targets)
        halves, residuals = self._vectors / (self._values + penalty).sqrt(), torch.empty_like(duals)
        for rows in self._blocks:
            own = halves[rows]
            residuals[rows] = torch.linalg.solve_ex(own @ own.mT, duals[rows])[0]
        pull = self._shares[:, None] - self._roots * self._solved(penalty, self._mean_row[:, None])
        return self._targets - (1 - pull) * residuals / self._roots


def _by_size(groups: Array) -> list[Array]:
    """For each size of group, the positions of their rows as groups x size."""
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order, sizes = members.argsort(kind="stable"), counts[np.sort(members)]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(counts)]
