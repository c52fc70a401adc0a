"""A teacher, and what it has said for its students."""

from dataclasses import dataclass

import numpy as np

from chimera.runtime.genome import Genome
from chimera.runtime.votes import Array, Votes


@dataclass(frozen=True, eq=False)
class Teacher:
    """`left_out` is members x labelled rows x outputs: what each said without the row's label.

    The labelled rows are those of training and then of validation. NaN marks an unknown answer.
    """

    genomes: tuple[Genome, ...]
    weights: tuple[bytes, ...]
    votes: Votes
    left_out: Array


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """For the labelled rows and then the unlabelled `images`.

    Where the teacher had no time, the answers are NaN and the features 0.
    """

    answers: Array
    features: Array
    images: Array
    examined: int  # so many of the first images judge the students, and teach none
    one_image_ms: float  # the teacher's

    @property
    def labelled(self) -> int:
        return len(self.answers) - len(self.images)

    def goals(self, labels: Array, share: float) -> Array:
        """The answers, with the labels mixed in. Where only one is known, it stands alone."""
        answers, others = np.split(self.answers, [len(labels)])
        both = share * labels + (1 - share) * answers
        mixed = np.where(np.isnan(answers), labels, np.where(np.isnan(labels), answers, both))
        return np.concatenate([mixed, others])
