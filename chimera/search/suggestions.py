"""Choose the images that are most worth labelling: doubtful ones, which stand for many others."""

import numpy as np

from chimera.runtime.votes import Array

_NOISE = 0.1  # of a label, beside a variance of 1 in the features


def similarities(features: Array) -> Array:
    """The cosines between rows, once each column is standardised."""
    spread = features.std(0)
    rows = (features - features.mean(0)) / (spread + 0.1 * spread.mean() + 1e-6)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)
    return rows @ rows.T


def most_informative(similar: Array, doubts: Array, twins: Array, count: int) -> list[int]:
    """Positions of up to `count` images, the most useful first. No two share a number in `twins`.

    The `similar` images' labels are taken to vary together, as in a Gaussian process. Each step
    takes the image whose label would remove the most variance from the others, each weighted by
    its doubt. A sure image's label says little, so it counts as noisier.
    """
    weights = (doubts / doubts.max() if doubts.any() else np.ones(len(doubts))).clip(1e-6)
    scaled = (similar * np.sqrt(weights) * np.sqrt(weights)[:, None]).astype(np.float32)
    free, chosen = np.ones(len(doubts), bool), list[int]()
    while free.any() and len(chosen) < count:
        variances = scaled.diagonal().clip(0) + _NOISE
        gains = np.einsum("ij,ij->i", scaled, scaled) / variances
        chosen.append(best := int(np.where(free, gains, -1).argmax()))
        scaled -= np.outer(scaled[best], scaled[best] / variances[best])
        free &= twins != twins[best]
    return chosen
