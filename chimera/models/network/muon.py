"""Muon: momentum whose step is orthogonalised (Jordan et al., 2024).

`torch.optim.Muon` takes only matrices, and always iterates in bfloat16, which is slow on CPUs
that do not compute it natively.
"""

import torch
from torch import Tensor

from chimera.training.device import autocast

MOMENTUM = 0.6


def orthogonalise(matrix: Tensor, iterations: int = 3) -> Tensor:
    """Push every singular value towards 1, with the quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, iterations).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(iterations):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


def _rows(weight: Tensor) -> Tensor:
    """One row for each output, as a view of the weight's own memory."""
    return (weight if weight.is_contiguous() else weight.movedim(1, -1)).flatten(1)


class Muon:
    """The optimiser.

    With `rescale`, a weight is held at the norm sqrt(outputs); batch norm must follow it.
    """

    def __init__(self, weights: list[Tensor], rescale: bool) -> None:
        self.weights, self.rescale = weights, rescale
        self.velocities = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for weight, velocity in zip(self.weights, self.velocities, strict=True):
            assert weight.grad is not None
            torch.add(weight.grad, velocity, alpha=MOMENTUM, out=velocity)
            nesterov = weight.grad.add_(velocity, alpha=MOMENTUM)
            with autocast(weight.device):
                direction = orthogonalise(_rows(nesterov))
            if self.rescale:
                weight.mul_(len(weight) ** 0.5 / (weight.norm() + 1e-12))
            _rows(weight).addcmul_(direction, rate, value=-1)
