"""A student's losses: on labels, and on a teacher's cached answers and features.

An image's answer also stands for its augmented views, and a mixed image takes the mixed answers.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.core.tasks import Budget, Sample
from chimera.core.tuning import Tuning
from chimera.metrics import scores
from chimera.models.network import infer
from chimera.models.portfolio import PORTFOLIO
from chimera.models.student.soft_targets import SoftTargets
from chimera.runtime.genome import Genome
from chimera.runtime.network import Network
from chimera.runtime.votes import Array
from chimera.training.augment import pasted
from chimera.training.device import autocast
from chimera.training.loader import Loader, draws
from chimera.training.pixels import Pixels

_SIZES = PORTFOLIO.students


class DistillationLoss:
    """Losses are linear in their targets, so one goal for each row serves label and teacher."""

    def __init__(self, lesson: SoftTargets, loader: Loader, tuning: Tuning) -> None:
        self._lesson, self._loader, self._tuning = lesson, loader, tuning
        task, known = loader.task, np.concatenate([loader.train_targets, loader.val_targets])
        share = _SIZES.label_share if tuning.answers else 1
        goals = lesson.goals(task.target.as_predictions(known), share)
        self._goals, self._features = (
            torch.tensor(values, dtype=torch.float, device=loader.device)
            for values in (task.target.encode(goals), lesson.features)
        )
        self._extra = Pixels(lesson.images, loader.device) if len(lesson.images) else None
        guess = scores.blind_guess(task, known)
        self._scale = float(scores.blind_losses(task, guess, known, loader.delta).mean())

    def exam(self, network: Network, sample: Sample) -> Array:
        """Its predictions for the unlabelled images that judge it, then for the training entries.

        Those that it has trained on are NaN.
        """
        loader, rows = self._loader, torch.arange(self._lesson.examined)
        own = np.full((len(loader.train_targets), network.genome.outputs), np.nan, np.float32)
        unseen = np.setdiff1d(np.arange(len(own)), sample.rows)
        own[unseen] = infer.predict(network, loader, loader.sampled(Sample(unseen)))
        pixels = self._extra or loader.pixels
        others = infer.predict(network, loader, rows.to(pixels.home), pixels=pixels)
        return np.concatenate([others, loader.pooled("train", own)])

    def losses(self, network: Network, sample: Sample, budget: Budget) -> Iterator[Tensor]:
        """One for each batch."""
        loader = self._loader
        for x, entries, weights in self._batches(network.genome, sample, budget.batch):
            goals, features = self._goals[entries], self._features[entries]
            if self._tuning.mixing:
                x, share = pasted(x)
                goals, features = (v.lerp(v.roll(1, 0), share[:, None]) for v in (goals, features))
                weights = weights.lerp(weights.roll(1), share)
            with autocast(loader.device):
                maps = network.later(network.earlier(x))
                outputs = network.head(maps).float()
            loss = loader.loss(outputs, (x, goals, weights))
            if self._tuning.features:
                unlike = _unlike(maps.flatten(2).float().mean(2), features)
                loss = loss + _SIZES.feature_weight * self._scale * unlike
            yield loss

    def _batches(
        self, genome: Genome, sample: Sample, size: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Images, their entries in the lesson, and weights. A fixed part is unlabelled."""
        loader, lesson, device = self._loader, self._lesson, self._loader.device
        entries = torch.tensor(sample.rows, device=device)
        weights = torch.tensor(loader.weights(sample), dtype=torch.float, device=device)
        count = len(lesson.images) - lesson.examined
        extra = int(size * min(count / (count + len(entries)), _SIZES.most_unlabelled_share))
        own = draws(loader.pixels, loader.sampled(sample), size - extra, genome)
        if not (self._extra and extra):
            yield from ((x.float(), entries[picks], weights[picks]) for picks, x in own)
            return
        rows = torch.arange(lesson.examined, len(lesson.images), device=self._extra.home)
        others = draws(self._extra, rows, extra, genome)
        for (picks, x), (more, y) in zip(own, others, strict=True):
            yield (
                torch.cat([x.float(), y.float()]),
                torch.cat([entries[picks], more + lesson.labelled + lesson.examined]),
                F.pad(weights[picks], (0, len(more)), value=1),
            )


def _unlike(own: Tensor, theirs: Tensor) -> Tensor:
    """How far the batch's likenesses differ (Tung and Mori, 2019). It needs no added layer."""
    known = theirs.any(1, keepdim=True)
    own, theirs = (F.normalize(v - v.mean(0), dim=1) * known for v in (own, theirs))
    wanted = theirs @ theirs.T
    return (own @ own.T - wanted).square().sum() / (wanted.square().sum() + 1)
