"""The families of networks."""

from chimera.core.tuning import Tuning
from chimera.runtime.genome import Genome
from chimera.spaces.family import Family
from chimera.spaces.fine_tuned import FineTuned
from chimera.spaces.scratch import Scratch
from chimera.spaces.space import Space

FAMILIES: tuple[type[Family], ...] = (Scratch, FineTuned)


def kind_of(genome: Genome) -> type[Family]:
    return next(family for family in FAMILIES if family.owns(genome))


def family_of(genome: Genome, space: Space, tuning: Tuning) -> Family:
    return kind_of(genome)(space, tuning)
