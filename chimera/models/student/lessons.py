"""A student's batches, with the labels and a teacher's answers, which stand for every view."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional as F

from chimera.core.tasks import Sample
from chimera.core.tuning import Tuning
from chimera.models.portfolio import PORTFOLIO
from chimera.models.student.soft_targets import SoftTargets
from chimera.runtime.genome import Genome
from chimera.training.loader import Batch, Loader, draws
from chimera.training.pixels import Pixels

_SIZES = PORTFOLIO.students


class Lessons:
    """Losses are linear in their targets, so one target for each row serves label and teacher."""

    def __init__(self, soft: SoftTargets, loader: Loader, tuning: Tuning) -> None:
        self._soft, self._loader = soft, loader
        target = loader.task.target
        labels = target.as_predictions(np.concatenate([loader.train_targets, loader.val_targets]))
        mixed = soft.mixed_with(labels, _SIZES.label_share if tuning.answers else 1)
        self._targets = torch.tensor(target.encode(mixed), dtype=torch.float, device=loader.device)
        self._unlabelled = Pixels(soft.images, loader.device) if len(soft.images) else None

    def batches(self, sample: Sample, size: int, genome: Genome) -> Iterator[Batch]:
        """A fixed part of each batch is unlabelled."""
        loader, count = self._loader, len(self._soft.images)
        targets = self._targets[torch.tensor(sample.rows, device=loader.device)]
        weights = torch.tensor(loader.weights(sample), dtype=torch.float, device=loader.device)
        extra = int(size * min(count / (count + len(targets)), _SIZES.most_unlabelled_share))
        labelled = draws(loader.pixels, loader.sampled(sample), size - extra, genome)
        if not (self._unlabelled and extra):
            yield from ((x.float(), targets[picks], weights[picks]) for picks, x in labelled)
            return
        rows = torch.arange(count, device=self._unlabelled.home)
        unlabelled = draws(self._unlabelled, rows, extra, genome)
        for (picks, x), (more, y) in zip(labelled, unlabelled, strict=True):
            yield (
                torch.cat([x.float(), y.float()]),
                torch.cat([targets[picks], self._targets[more + self._soft.labelled]]),
                F.pad(weights[picks], (0, len(more)), value=1),
            )
