"""Compare two models on the same rows."""

from dataclasses import dataclass

import numpy as np

from chimera.runtime.votes import Array


@dataclass(frozen=True)
class Difference:
    mean: float
    error: float  # the mean's standard error

    def beyond(self, errors: float) -> float:
        """What is left of the mean after so many standard errors, or 0."""
        return max(self.mean - errors * self.error, 0)


def paired_difference(first: Array, second: Array, groups: Array) -> Difference:
    """The mean difference of two sets of row losses. Its error counts a group as one observation.

    A few groups can agree by chance, so it is never below that of independent rows.
    """
    differences = first - second
    residuals = differences - differences.mean()
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    spread = max((r**2).sum() * len(r) / max(len(r) - 1, 1) for r in (residuals, sums))
    return Difference(float(differences.mean()), float(np.sqrt(spread) / len(differences)))
