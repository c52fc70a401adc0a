"""All that a report shows of one job, as data."""

from dataclasses import dataclass, field

from chimera.reports.summary import Result
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.tracking.candidates import Candidate


@dataclass(frozen=True)
class Stage:
    """The ensemble after a network was added or pruned."""

    members: int
    val: float
    test: float | None


@dataclass(frozen=True)
class UncertainImage:
    """An image that the ensemble is unsure of."""

    png: bytes
    truth: str
    prediction: str
    uncertainty: float


@dataclass(frozen=True)
class Contents:
    """`predictions` and `targets` are those of the split that `result.comparison` names."""

    result: Result
    task: Task
    settings: dict[str, object]
    candidates: dict[str, Candidate]  # by key
    members: list[Candidate]
    predictions: Array
    targets: Array
    stages: list[Stage]
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by key and metric
    uncertain: list[UncertainImage] = field(default_factory=list)

    @property
    def metric(self) -> str:
        return self.result.comparison.metric

    def lineage(self, candidate: Candidate) -> list[Candidate]:
        """From its first ancestor in this job, down to itself."""
        line = [candidate]
        while parent := self.candidates.get(str(line[-1].trial.task.parent)):
            line.append(parent)
        return line[::-1]
