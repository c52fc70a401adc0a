"""The families of networks."""

from chimera.core.space import Space
from chimera.core.tuning import Tuning
from chimera.models.network.family import Family
from chimera.models.network.fine_tuned import FineTuned
from chimera.models.network.scratch import Scratch
from chimera.runtime.genome import Genome

FAMILIES: tuple[type[Family], ...] = (Scratch, FineTuned)


def kind_of(genome: Genome) -> type[Family]:
    return next(family for family in FAMILIES if family.owns(genome))


def family_of(genome: Genome, space: Space, tuning: Tuning) -> Family:
    return kind_of(genome)(space, tuning)
