"""Deal rows into folds, with each group in one."""

import numpy as np

from chimera.runtime.votes import Array


def folds_of(groups: Array, count: int) -> Array:
    """Each row's fold, from 0. With too few groups, the last folds are empty."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % count
