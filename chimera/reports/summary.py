"""The results of the commands, as data and in their JSON form."""

from dataclasses import asdict, dataclass, field
from typing import Any

NO_BETTER = "The ensemble is no better than its best member."


@dataclass(frozen=True)
class Row:
    """One candidate. `vote` is its share of the ensemble, and 0 if it is no member."""

    version: int
    key: str
    description: str
    role: str
    metrics: dict[str, float]
    vote: float


@dataclass(frozen=True)
class TeacherRow:
    model_uri: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class Entry:
    metrics: dict[str, float]
    recall: dict[str, float]  # by class
    labels: dict[str, dict[str, float]] = field(default_factory=dict)  # each one's metrics


@dataclass(frozen=True)
class Comparison:
    """A result beside its rivals.

    `entries` are `result`, `best_member` (if there are several members) and `guess`.
    """

    split: str
    metric: str
    entries: dict[str, Entry]
    notes: list[str]
    shortcuts: list[str]  # the traits that predict the label nearly as well as the result


@dataclass(frozen=True)
class Repeats:
    """Each metric's value in every repeat, their mean and their sample standard deviation."""

    run_ids: list[str]
    values: dict[str, list[float]]
    mean: dict[str, float]
    std: dict[str, float]
    pooled: dict[str, float]  # the metrics of all test predictions together, and their `rows`

    @property
    def figures(self) -> dict[str, float]:
        figures = {f"{key}_mean": value for key, value in self.mean.items()}
        figures |= {f"{key}_std": value for key, value in self.std.items()}
        return figures | {f"pooled_{key}": value for key, value in self.pooled.items()}


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold and its rates.

    `chosen` and `test` have the rates on the rows that chose it, and on the test rows.
    """

    run_id: str
    model_uri: str
    champion: bool
    label: str
    threshold: float
    chosen: dict[str, float]
    test: dict[str, float]
    notes: list[str]


@dataclass(frozen=True)
class Evaluation:
    rows: int
    metrics: dict[str, float]
    recall: dict[str, float]
    skipped: list[str]
    groups: dict[str, dict[str, float]]  # each group's metrics
    notes: list[str]
    labels: dict[str, dict[str, float]]  # each label's metrics


@dataclass(frozen=True)
class Result:
    run_id: str
    name: str
    model_uri: str
    metrics: dict[str, float]
    rows: list[Row]
    promoted: bool
    reason: str
    comparison: Comparison
    teacher: TeacherRow | None = None
    usage: dict[str, float] = field(default_factory=dict)
    repeats: Repeats | None = None
    short_of_time: int | None = None  # then the time limit that would do, in seconds

    def to_json(self, seconds: float) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "name": self.name,
            "model_uri": self.model_uri,
            "seconds": round(seconds, 1),
            "candidates": len(self.rows),
            "members": sum(row.vote > 0 for row in self.rows),
            "champion": self.promoted,
            "metrics": self.metrics,
            "comparison": asdict(self.comparison),
            **({"repeats": asdict(self.repeats)} if self.repeats else {}),
            **({"teacher": asdict(self.teacher)} if self.teacher else {}),
            **({"short_of_time": self.short_of_time} if self.short_of_time else {}),
            **self.usage,
        }


@dataclass(frozen=True)
class Combination:
    versions: list[int]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Analysis:
    """What `best` found.

    `picks` are `validation`, `oracle` (if there is a test split) and `all`.
    """

    run_id: str
    name: str
    metric: str
    candidates: int
    considered: int
    picks: dict[str, Combination]
    by_size: list[Combination]

    def to_json(self, seconds: float) -> dict[str, Any]:
        fields = asdict(self)
        return (
            fields.pop("picks")
            | fields
            | {
                "seconds": round(seconds, 1),
                "exhaustive": self.considered == self.candidates,
                "metrics": self.picks["validation"].metrics,
            }
        )
