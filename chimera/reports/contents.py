"""All that a report shows of one job, as data."""

from dataclasses import dataclass, field
from typing import Any

from chimera.reports.summary import Result
from chimera.runtime.task import Task
from chimera.runtime.votes import Array
from chimera.store.candidates import Candidate


@dataclass(frozen=True)
class Stage:
    """The ensemble after a network was added or pruned."""

    members: int
    val: float
    test: float | None


@dataclass(frozen=True)
class Picture:
    """One image in a gallery."""

    png: bytes
    truth: str
    prediction: str | None  # if it has none out of sample
    uncertainty: float
    name: str = ""
    split: str = ""
    wrong: bool = False


@dataclass(frozen=True)
class Contents:
    """All that a report shows.

    `predictions` and `targets` are those of the split that `result.comparison` names.
    """

    result: Result
    task: Task
    settings: dict[str, Any]
    candidates: dict[str, Candidate]  # by key
    members: list[Candidate]
    predictions: Array
    targets: Array
    stages: list[Stage]
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by key and metric
    galleries: dict[str, list[Picture]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # beside the comparison's notes
    by_size: list[tuple[float, float]] = field(default_factory=list)  # rows, and a probe's error
    contradicted: float = 0  # the share of the labels that the model is sure are wrong

    @property
    def metric(self) -> str:
        return self.result.comparison.metric

    def lineage(self, candidate: Candidate) -> list[Candidate]:
        """A candidate's line of descent, from its first ancestor in this job."""
        line = [candidate]
        while parent := self.candidates.get(str(line[-1].trial.task.parent)):
            line.append(parent)
        return line[::-1]
