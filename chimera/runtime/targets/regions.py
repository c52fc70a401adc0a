"""A class for each pixel. The first class is the background.

Selection compares models on a fixed sample of each image's pixels, so that what it stores does not
grow with the images. A row of targets is pixels x 2: each one's class, and how many of the image's
pixels it stands for. A row of predictions has the first pixel's probabilities, then the second's.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..votes import Array, Votes, softmax
from .base import Target
from .counted import Metric

if TYPE_CHECKING:
    from torch import Tensor

UNLABELLED = 255  # in a mask of classes


def dice(overlaps: Array) -> Array:
    """From ... x 3 pixel counts: those in both, the predicted and the true. NaN for none at all."""
    with np.errstate(invalid="ignore"):
        return 2 * overlaps[..., 0] / (overlaps[..., 1] + overlaps[..., 2])


def iou(overlaps: Array) -> Array:
    return dice(overlaps) / (2 - dice(overlaps))


def foreground_mean(values: Array) -> Array:
    """The mean over the last axis, without the background and the classes that have NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values[..., 1:], -1) / np.isfinite(values[..., 1:]).sum(-1)


class Regions(Target):
    goals = ("dice",)
    exact = False
    guess_name = "all background"
    output_name = "probabilities"
    decision_name = "mask"
    output_meanings = (
        "N x classes x H x W, in the order of `names`",
        "N x H x W indices into `names`",
    )
    noun = "classes"

    def encode(self, targets: Array) -> Array:
        return targets

    def decode(self, outputs: Array) -> Array:
        return softmax(self._by_pixel(outputs)).reshape(outputs.shape)

    def _by_pixel(self, predictions: Array) -> Array:
        *rows, width = predictions.shape
        return predictions.reshape(*rows, width // len(self.task.names), len(self.task.names))

    def _flags(self, classes: Array) -> Array:
        return classes[..., None] == np.arange(len(self.task.names))

    def training_losses(
        self, outputs: "Tensor", encoded: "Tensor", delta: float, smoothing: float
    ) -> "Tensor":
        """Cross-entropy plus the batch's soft Dice, for N x K x H x W logits and whole masks."""
        import torch

        logs = outputs.float().movedim(1, -1).flatten(0, 2).log_softmax(1)
        classes = torch.arange(logs.shape[1], device=logs.device)
        truth = (encoded.reshape(-1, 1) == classes).float()
        known = (encoded.reshape(-1, 1) != UNLABELLED).float()
        said = logs.exp() * known
        overlap = (2 * (said * truth).sum(0) + 1) / (said.sum(0) + truth.sum(0) + 1)
        return 1 - overlap[1:].mean() - (logs * truth).sum() / known.sum().clamp(min=1)

    @property
    def headline(self) -> dict[str, Metric]:
        def pooled(score: Callable[[Array], Array]) -> Metric:
            return lambda predictions, targets, counts: foreground_mean(
                score(np.tensordot(counts, self._overlaps(predictions, targets), 1))
            )

        return {"dice": pooled(dice), "iou": pooled(iou)}

    def _overlaps(self, predictions: Array, targets: Array) -> Array:
        said, truth = self._flags(self.decide(predictions)), self._flags(targets[..., 0])
        parts = (said & truth, said, truth)
        return np.stack([(flags * targets[..., 1:]).sum(-2) for flags in parts], -1)

    def _residuals(self, predictions: Array, targets: Array) -> Array:
        """Weighted so that each class counts by the inverse of its area, as it does in Dice."""
        truth, weights = self._flags(targets[..., 0]), targets[..., 1:]
        areas = (truth * weights).sum(1).mean(0)
        counted = (areas > 0) & ((np.arange(len(areas)) > 0) | ~areas[1:].any())
        factors = counted / (2 * areas.clip(1e-9) * max(counted.sum(), 1))
        return (self._by_pixel(predictions) - truth) * np.sqrt(weights * factors).astype(np.float32)

    def row_losses(self, predictions: Array, targets: Array, delta: float) -> Array:
        """The Brier score, scaled so that for sure answers its mean is near 1 - Dice."""
        return np.square(self._residuals(predictions, targets)).sum((-2, -1))

    def additive_loss(
        self, predictions: Array, targets: Array, rows: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """A sum's loss follows from the residuals' products, so a short vector stands for each."""
        residuals = self._residuals(predictions[:, rows], targets[rows])
        residuals = residuals.reshape(len(predictions), -1)
        values, vectors = np.linalg.eigh((residuals @ residuals.T).astype(float))
        return vectors * np.sqrt(values.clip(0)), lambda sums: np.square(sums).sum(-1)

    def row_errors(self, predictions: Array, targets: Array) -> Array:
        """What each image lacks of a Dice of 1."""
        return 1 - np.nan_to_num(foreground_mean(dice(self._overlaps(predictions, targets))), nan=1)

    @property
    def error_metric(self) -> str:
        return "dice"

    def other_metrics(self, predictions: Array, targets: Array) -> dict[str, float]:
        return {}

    def blind_guess(self, targets: Array) -> Array:
        return np.tile(np.eye(len(self.task.names))[0], targets.shape[1])

    def decide(self, combined: Array) -> Array:
        return self._by_pixel(combined).argmax(-1)

    def constants(self, votes: Votes) -> dict[str, Array]:
        return {"weights": np.array(votes.shares).reshape(-1, 1, 1, 1, 1)}

    def graph(self, outputs: "Tensor", votes: Votes, constants: Mapping[str, "Tensor"]) -> "Tensor":
        return (outputs * constants["weights"]).sum(0)
