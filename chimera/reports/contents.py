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

    file: bytes  # PNG or JPEG
    truth: str
    prediction: str | None  # if it has none out of sample
    uncertainty: float
    name: str = ""
    split: str = ""
    wrong: bool = False
    certainty: str = ""  # the prediction's probability or score


@dataclass(frozen=True)
class Gallery:
    """Pictures in groups. Only twins have more than one group."""

    groups: list[list[Picture]]
    left_out: int = 0


@dataclass(frozen=True)
class Score:
    """A value of the report's metric on so many images, with its 95% interval if it has one."""

    value: float
    rows: int
    low: float | None = None
    high: float | None = None

    @property
    def width(self) -> float | None:
        return None if self.low is None or self.high is None else self.high - self.low


@dataclass(frozen=True)
class Rival:
    """Another way to predict the images on which the result is scored."""

    name: str
    value: float
    lead: int  # 1 if it is better than the result beyond chance, -1 if worse, and otherwise 0


@dataclass(frozen=True)
class CutRow:
    """What `threshold` would give, if it were asked for this rate."""

    label: str
    rate: str
    wanted: float
    rates: dict[str, float]  # on the images on which the result is scored
    shown: bool  # the images that choose it are enough to promise the rate


@dataclass(frozen=True)
class Findings:
    """What the verdict rests on, beside the result's own scores."""

    score: Score
    out_of_fold: Score | None = None
    all_out_of_fold: bool = True  # or else that score is of those models that have one
    rivals: list[Rival] = field(default_factory=list)
    learnt: bool = True  # it clearly beats a blind guess, on all images that it predicts unseen
    contradicted: tuple[int, int] | None = None  # if many: the labels that it is sure of, and all
    by_size: list[tuple[float, float]] = field(default_factory=list)  # rows, and a probe's error


@dataclass(frozen=True)
class Contents:
    """All that a report shows. A job's figures need only the fields that have no default.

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
    galleries: dict[str, Gallery] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # beside the comparison's notes
    cuts: list[CutRow] = field(default_factory=list)
    findings: Findings | None = None

    @property
    def metric(self) -> str:
        return self.result.comparison.metric

    def lineage(self, candidate: Candidate) -> list[Candidate]:
        """A candidate's line of descent, from its first ancestor in this job."""
        line = [candidate]
        while parent := self.candidates.get(str(line[-1].trial.task.parent)):
            line.append(parent)
        return line[::-1]
