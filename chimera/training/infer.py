"""Predictions of a network in training, and the probe for harmless augmentations."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from chimera.algorithms import scores
from chimera.runtime.network import Network
from chimera.runtime.shapes import cost
from chimera.runtime.votes import Array
from chimera.training.augment import TRANSFORMS
from chimera.training.device import autocast
from chimera.training.feed import Feed

PROBE_ROWS = 256


def chunk_rows(network: Network, device: torch.device) -> int:
    """Rows in a pass: few enough for a CPU's cache, and enough to fill a GPU."""
    values = 2**28 if device.type == "cuda" else 2**23
    return max(1, min(values // max(1, cost(network.genome).activations), values // 2**15))


@torch.no_grad()
def predict(network: Network, feed: Feed, images: Tensor, deadline: float = math.inf) -> Array:
    """Probabilities or values. Past the deadline, only the rows done so far are returned."""
    network.eval()
    outputs = [torch.empty(0, network.genome.outputs, device=feed.device)]
    for chunk in images.split(chunk_rows(network, feed.device)) if len(images) else ():
        with autocast(feed.device):
            outputs.append(network.predict(chunk))
        if time.monotonic() > deadline:
            break
    with np.errstate(invalid="ignore"):  # a diverged network gives NaN, which callers check for
        return feed.task.decode(torch.cat(outputs).cpu().numpy())


def seconds_per_row(network: Network, feed: Feed) -> float:
    """The time to predict one image. The first pass also pays for set-up, so it is repeated."""
    images = feed.examples[: chunk_rows(network, feed.device)]
    for _ in range(2):
        start = time.monotonic()
        predict(network, feed, images)
        seconds = time.monotonic() - start
        if seconds > 1:
            break
    return seconds / len(images)


def tolerated(network: Network, feed: Feed, names: tuple[str, ...]) -> tuple[str, ...]:
    """Those augmentations that cost the network almost nothing on validation images.

    If a network does as well on flipped images as on plain ones, a flip keeps the label. That
    takes one pass to see, where a comparison of trained networks would take many epochs.
    """
    task, images, targets = feed.task, feed.images["val"], feed.val_targets[:PROBE_ROWS]

    def losses(change: Callable[[Tensor], Tensor]) -> Array:
        predictions = predict(network, feed, change(images[:PROBE_ROWS].float()))
        return scores.row_losses(task, predictions, targets, feed.delta)

    if task.classifies:
        guess = np.bincount(feed.train_targets, minlength=len(task.names)) / len(feed.train_targets)
    else:
        guess = np.median(feed.train_targets, axis=0)
    plain = losses(lambda same: same)
    gains = scores.row_losses(task, np.tile(guess, (len(targets), 1)), targets, feed.delta) - plain
    if gains.mean() <= 3 * gains.std() / math.sqrt(len(gains)):
        return ()  # a network that has learnt nothing tolerates everything
    # The second bound keeps a nearly flawless network from giving up a pair of mirrored classes.
    limit = plain.mean() + min(0.15 * gains.mean(), 0.05 * gains.mean() + 0.5 * plain.mean())
    return tuple(name for name in names if losses(TRANSFORMS[name]).mean() <= limit)
