"""Predictions of a network in training, and the probe for harmless augmentations."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from chimera.metrics import scores
from chimera.runtime.memory import halving
from chimera.runtime.network import Network
from chimera.runtime.novelty import Familiar
from chimera.runtime.shapes import cost
from chimera.runtime.votes import Array
from chimera.training.augment import TRANSFORMS
from chimera.training.device import autocast
from chimera.training.loader import Loader
from chimera.training.pixels import Pixels

PROBE_ROWS = 256


def chunk_rows(network: Network, device: torch.device) -> int:
    """Rows in a pass: few enough for a CPU's cache, and enough to fill a GPU."""
    values = 2**28 if device.type == "cuda" else 2**23
    return max(1, min(values // max(1, cost(network.genome).activations), values // 2**15))


def _images_per_pass(network: Network, device: torch.device) -> int:
    genome, rows = network.genome, chunk_rows(network, device)
    if not genome.tiles:
        return rows
    return max(1, min(rows // genome.tiles[1] ** 2, 2**25 // math.prod(genome.inputs)))


@torch.no_grad()
def _predict(network: Network, loader: Loader, chunks: Iterable[Tensor], deadline: float) -> Array:
    network.eval()
    outputs = [torch.empty(0, network.genome.outputs, device=loader.device)]
    for chunk in chunks:
        outputs += halving(network.predict, chunk)
        if time.monotonic() > deadline:
            break
    with np.errstate(invalid="ignore"):  # a diverged network gives NaN, which callers check for
        return loader.task.target.decode(torch.cat(outputs).cpu().numpy())


def _images(network: Network, pixels: Pixels, rows: Tensor) -> Iterator[Tensor]:
    chunks = rows.split(_images_per_pass(network, pixels.device)) if len(rows) else ()
    return (pixels.for_prediction(chunk, network.genome) for chunk in chunks)


def predict(
    network: Network,
    loader: Loader,
    rows: Tensor,
    deadline: float = math.inf,
    pixels: Pixels | None = None,
) -> Array:
    """Probabilities or values, for rows of the loader or of other `pixels`.

    It runs in float32, as the shipped model does. Past the deadline, only the rows done so far are
    returned.
    """
    return _predict(network, loader, _images(network, pixels or loader.pixels, rows), deadline)


@torch.no_grad()
def one_image_ms(model: Callable[[Tensor], Tensor], loader: Loader) -> float:
    """Time one image from raw pixels, in float32, as a served model answers.

    It is the best of three.
    """
    image, times = loader.pixels.whole(loader.rows["train"][:1]), []
    for _ in range(3):
        start = time.monotonic()
        model(image).cpu()
        times.append(1000 * (time.monotonic() - start))
    return min(times)


@torch.no_grad()
def reference_set(network: Network, loader: Loader, deadline: float) -> Familiar:
    """The features of as many known images as the time allows, to tell a novel one by."""
    network.eval()
    chunks = list[Tensor]()
    for chunk in loader.known.split(max(_images_per_pass(network, loader.device), 2)):
        chunks += halving(network.features, loader.pixels.for_prediction(chunk, network.genome))
        if time.monotonic() > deadline:
            break
    return Familiar.of(features := torch.cat(chunks), loader.known_groups[: len(features)])


def seconds_per_row(network: Network, loader: Loader) -> float:
    """The time to predict one image. The first pass also pays for set-up, so it is repeated."""
    rows = loader.rows["train"][: _images_per_pass(network, loader.device)]
    for _ in range(2):
        start = time.monotonic()
        predict(network, loader, rows)
        seconds = time.monotonic() - start
        if seconds > 1:
            break
    return seconds / len(rows)


def tolerated(network: Network, loader: Loader, names: tuple[str, ...]) -> tuple[str, ...]:
    """Find the augmentations that cost the network almost nothing on validation images.

    If a network does as well on flipped images as on plain ones, a flip keeps the label. That takes
    one pass to see, where a comparison of trained networks would take many epochs.
    """
    task, rows = loader.task, loader.searched[:PROBE_ROWS]
    targets = loader.val_targets[: len(rows)]
    images = loader.pixels.for_training(rows, network.genome)
    chunks = images.split(chunk_rows(network, loader.device))

    def losses(change: Callable[[Tensor], Tensor]) -> Array:
        changed = [change(chunk.float()) for chunk in chunks]
        with autocast(loader.device):
            predictions = _predict(network, loader, changed, math.inf)
        return scores.row_losses(task, predictions, targets, loader.delta)

    guess = scores.blind_guess(task, loader.train_targets)
    plain = losses(lambda same: same)
    gains = scores.blind_losses(task, guess, targets, loader.delta) - plain
    if gains.mean() <= 3 * gains.std() / math.sqrt(len(gains)):
        # A network that has learnt nothing tolerates everything. A slight shift seldom changes a
        # label, and without it the network would learn the rows by heart before it finds more.
        return tuple(name for name in names if name == "shift")
    # The second bound keeps a nearly flawless network from giving up a pair of mirrored classes.
    limit = plain.mean() + min(0.15 * gains.mean(), 0.05 * gains.mean() + 0.5 * plain.mean())
    return tuple(name for name in names if losses(TRANSFORMS[name]).mean() <= limit)
