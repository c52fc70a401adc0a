"""Carry out a probe's task on a worker: fit it, and score it on all rows."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from chimera.backbones.features import FeatureCache
from chimera.core.tasks import TrainTask
from chimera.core.trials import Trial
from chimera.models.probe.fitting import ProbeFitter
from chimera.runtime.readout import ReadOut
from chimera.runtime.votes import Array
from chimera.training.loader import Loader
from chimera.training.outcome import Outcome, Parent, as_bytes
from chimera.training.record import Record


class ProbeRunner:
    def __init__(self, loader: Loader, cache: FeatureCache, grace: float) -> None:
        """Scoring may pass a deadline by `grace` seconds."""
        self._loader, self._grace, self.fitter = loader, grace, ProbeFitter(loader, cache)

    def run(self, task: TrainTask, parent: Parent | None, deadline: float) -> Outcome:
        """Validation rows that are in its sample get their left-out predictions."""
        loader, fitter, timings = self._loader, self.fitter, self.fitter.cache.timings
        assert task.sample
        timings.clear()
        if not (fitted := fitter.fit(task.genome, task.sample, deadline)):
            failed = Trial(task, failure="its backbones' passes took too long")
            return Outcome(failed, passes=tuple(timings))
        probe, left_out = fitted
        val, test, late = loader.rows["val"], loader.rows["test"], deadline + self._grace
        on_val = left_out[len(loader.train_targets) :]
        on_val = np.concatenate([on_val, fitter.predict(probe, val[len(on_val) :], late)])
        on_test, pooled = fitter.predict(probe, test, late), loader.pooled("val", on_val)
        state, record = probe.state_dict(), Record((0.0, 0.0), 1)
        if len(on_val) == len(val):
            state |= fitter.reference_set(probe).weights
        if not task.parent:
            record.by_size = fitter.learning_curve(probe, task.sample, left_out)
        return Outcome(
            trial=Trial(replace(task, genome=probe.genome), loader.val_loss(pooled), (0.0, 0.0)),
            weights=as_bytes(state),
            predictions={
                "val": pooled,
                "test": loader.pooled("test", on_test),
                "cv": loader.pooled_labelled(left_out),
            },
            record=record,
            latency_ms=1000 * fitter.cache.seconds_per_row(probe.genome),
            rows={"val": len(on_val), "test": len(on_test), "cv": len(left_out)},
            cut_short=len(on_val) < len(val) or len(on_test) < len(test),
            passes=tuple(timings),
        )

    def predict(self, model: nn.Module, rows: Tensor, deadline: float) -> Array:
        assert isinstance(model, ReadOut)
        return self.fitter.predict(model, rows, deadline)
