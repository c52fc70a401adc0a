"""Compare models by their out-of-sample predictions, on the rows that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

from chimera.core.predictions import Predictions, shared
from chimera.metrics import scores
from chimera.metrics.paired import paired_difference
from chimera.runtime.task import Task
from chimera.runtime.votes import TINY, Array

_CLEAR = 2  # standard errors


@dataclass(frozen=True)
class Scorer:
    """Holds the targets and groups of the training rows, and then of the validation rows."""

    task: Task
    targets: Array
    groups: Array
    guess: Array  # the prediction that ignores the image
    delta: float  # of the Huber loss

    def row_losses(self, rows: Array, values: Array) -> Array:
        return scores.row_losses(self.task, values, self.targets[rows], self.delta)

    def losses(self, models: Sequence[Predictions]) -> Array:
        """Each model's mean loss, on the rows that all of them have."""
        return self.row_losses(*shared(models)).mean(1)

    def clearly_behind(self, model: Predictions, rival: Predictions) -> bool:
        """Whether its loss is higher than chance explains, with a group as one observation."""
        rows, values = shared([model, rival])
        if not len(rows):
            return False
        losses, other = self.row_losses(rows, values)
        return paired_difference(losses, other, self.groups[rows]).beyond(_CLEAR) > 0

    def relative_loss(self, model: Predictions) -> float:
        """A model's loss over that of a blind guess."""
        blind = self.row_losses(model.rows, scores.blind(self.task, self.guess, len(model.rows)))
        return float(self.losses([model])[0] / (blind.mean() + TINY))
