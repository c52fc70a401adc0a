"""The switches that the benchmarks turn off, to measure what each part of the search gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    bees: bool = True  # without them, probes are drawn at random and networks only train again
    contribution: bool = True  # a child's fitness is what it adds to the ensemble
    incumbent: bool = True  # the first start is given time to overtake a poor leader
    growth: bool = True  # finalists are widened
    probe: bool = True  # harmless augmentations are adopted
    answers: bool = True  # students learn a teacher's answers beside the labels
