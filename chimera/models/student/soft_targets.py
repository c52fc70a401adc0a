"""A teacher, and the soft targets that it gives its students."""

from dataclasses import dataclass

import numpy as np

from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array, Votes


@dataclass(frozen=True, eq=False)
class Teacher:
    """An ensemble to distil."""

    genomes: tuple[Genome, ...]
    weights: tuple[bytes, ...]
    votes: Votes
    # Members x rows x outputs: what each predicted, without the label, for the training and then
    # the validation rows. NaN where it has no such prediction.
    left_out: Array


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """The teacher's answers for the labelled rows, and then for the unlabelled `images`."""

    answers: Array  # NaN where the teacher had no time
    images: Array
    one_image_ms: float  # the teacher's

    @property
    def labelled(self) -> int:
        return len(self.answers) - len(self.images)

    def mixed_with(self, labels: Array, share: float) -> Array:
        """The answers, with this share of the labels. Where only one is known, it stands alone."""
        answers, others = np.split(self.answers, [len(labels)])
        both = share * labels + (1 - share) * answers
        mixed = np.where(np.isnan(answers), labels, np.where(np.isnan(labels), answers, both))
        return np.concatenate([mixed, others])
