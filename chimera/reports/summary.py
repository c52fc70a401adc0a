"""The results of the commands, as data and in their JSON form."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Row:
    """One candidate. `vote` is its share of the ensemble, and 0 if it is no member."""

    version: int
    key: str
    role: str
    metrics: dict[str, float]
    vote: float


@dataclass(frozen=True)
class Result:
    run_id: str
    name: str
    model_uri: str
    metrics: dict[str, float]
    rows: list[Row]
    promoted: bool
    reason: str
    usage: dict[str, float] = field(default_factory=dict)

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
            **self.usage,
        }


@dataclass(frozen=True)
class Combination:
    versions: list[int]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Analysis:
    """`picks` are `validation`, `oracle` (if there is a test split) and `all`."""

    run_id: str
    name: str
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
