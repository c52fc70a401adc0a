"""What ensembles need of the settings. The fields are named after them, for `Settings.part`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionRules:
    selection: str
    vote: str
    select_on: str | None
    min_members: int
    max_mflops: float | None
    huber_delta: float


@dataclass(frozen=True)
class BoostingRules(SelectionRules):
    strategy: str
    keep_correct: float
    alpha: float
    tolerance: float | None
    batches: int
    seed: int
