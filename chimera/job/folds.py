"""Out-of-sample predictions for training images that no probe has judged."""

import math
from dataclasses import replace

import numpy as np

from chimera.core.folds import folds_of
from chimera.core.space import Space
from chimera.core.tasks import Budget, Fit, Sample, Scored
from chimera.data.dataset import Dataset
from chimera.errors import ChimeraError
from chimera.models.network.designs import reference
from chimera.results.published import Published
from chimera.runtime.votes import Array
from chimera.training.options import Training
from chimera.workers.worker import Worker

FOLDS = 3
_EPOCHS = 20  # more would learn the wrong labels too
_SHARE = 1 / 8  # of the job's time limit, for one fold


def cross_fitted(published: Published, data: Dataset) -> Array:
    """The job's best network from scratch trains anew on all folds but one, in turn."""
    settings, rows = published.settings, data.rows["train"]
    usable = [c for c in published.candidates if c.genome.layers and not c.genome.pretrained]
    usable = [c for c in usable if c.genome.inputs == data.task.shape]
    best = min(usable, key=lambda c: (-c.scored_rows[0], c.trial.val_loss), default=None)
    genome = best.genome if best else reference(data.task, Space())
    worker = Worker(data, replace(settings.part(Training), device="auto"))
    folds = folds_of(data.groups_of(rows), FOLDS)
    batch = min(64, max(len(rows) // 16, 2))
    steps, limit = _EPOCHS * max(len(rows) // batch, 1), settings.limit_seconds
    budget = Budget(steps, batch, limit and _SHARE * limit)
    predictions = np.full((len(rows), len(data.task.names)), np.nan)
    for fold in (n for n in range(FOLDS) if np.count_nonzero(folds != n) > 1):
        sample = Sample(np.flatnonzero(folds != fold))
        outcome = worker.run(
            Fit(f"fold{fold}", genome, sample, scored=Scored(None, 0), budget=budget), None
        )
        if outcome.trial.failure:
            raise ChimeraError(f"A fold's network failed: {outcome.trial.failure}.")
        on_train = worker.predict(genome, outcome.weights, "train", math.inf)
        predictions[folds == fold] = on_train[folds == fold]
    return data.task.target.pool(predictions, data.owners("train"))
