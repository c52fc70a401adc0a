"""Deal rows into folds, with each group in one."""

import numpy as np

from chimera.runtime.votes import Array


def folds_of(groups: Array, count: int) -> Array:
    """Each row's fold, from 0. With too few groups, the last folds are empty."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % count


def even_folds(groups: Array, targets: Array, count: int) -> Array:
    """Each row's fold, with rare classes and high values spread over the folds.

    `targets` are rows x outputs. Groups are sorted by their mean targets, and dealt in turn.
    """
    numbers = np.unique(groups, return_inverse=True)[1]
    means = np.zeros((numbers.max() + 1, targets.shape[1]))
    np.add.at(means, numbers, np.nan_to_num(targets) / np.bincount(numbers)[numbers, None])
    rarest_last = means.T[np.argsort(-means.sum(0), kind="stable")]
    order = np.lexsort((np.random.default_rng(0).permutation(len(means)), *rarest_last))
    return order.argsort()[numbers] % count
