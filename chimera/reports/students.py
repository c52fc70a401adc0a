"""Error against cost, for a teacher and its students."""

from dataclasses import dataclass

from chimera.metrics.scores import shortfall
from chimera.reports.numbers import figure, file_size, rounded
from chimera.reports.summary import Result
from chimera.reports.tables import (
    METRIC_NAMES,
    SCREENED,
    console,
    on_subset,
    plain_table,
    ranked_rows,
)

_NEAR = 1.25  # times the teacher's error
COSTS = ("MFLOPs", "File (MB)", "ms for one image")


@dataclass(frozen=True)
class Point:
    """One model in the chart of error against cost.

    `kind` is teacher, result or student. A `screened` one was not scored on all rows.
    """

    name: str
    kind: str
    errors: dict[str, float]  # by split
    costs: tuple[float, float, float]
    screened: bool

    def cells(self, metric: str) -> list[str]:
        errors = (figure(metric, self.errors.get(split)) for split in ("val", "test"))
        costs = (rounded(cost, 3) for cost in self.costs)
        return [self.name, *(error + "*" * self.screened for error in errors), *costs]


def points(result: Result) -> list[Point]:
    """The teacher, the result, and the other students from the best down."""
    assert result.teacher
    metric = result.comparison.metric

    def point(name: str, kind: str, metrics: dict[str, float]) -> Point:
        scores = {split: metrics.get(f"{split}_{metric}") for split in ("val", "test")}
        errors = {split: shortfall(metric, v) for split, v in scores.items() if v is not None}
        costs = metrics["mflops"], 4e-6 * metrics["params"], metrics["one_image_ms"]
        return Point(name, kind, errors, costs, on_subset(result, metrics))

    models = [point("teacher", "teacher", result.teacher.metrics)]
    for row in ranked_rows(result):
        name, kind = row.description, "result" if row.vote else "student"
        models.append(point(f"v{row.version} {'result' if row.vote else name}", kind, row.metrics))
    return models


def legend(result: Result) -> str:
    assert result.teacher
    metric = result.comparison.metric
    error = f"{'' if metric in ('mae', 'loss') else '1 - '}{METRIC_NAMES[metric]}"
    return (
        f"The error is {error}. The other students follow by their loss on the "
        f"{result.metrics['val_rows']:,.0f} validation rows. The file "
        "is the weights in float32, and the time is torch's on the training device. "
        f"The teacher is {result.teacher.model_uri}, and vN is a version of "
        f"{result.name}-candidates."
    ) + f"\n{SCREENED}" * any(point.screened for point in points(result))


def _side_by_side(result: Result) -> tuple[Point, Point, str]:
    """The teacher, the result, and the best split that both were scored on."""
    teacher, student = points(result)[:2]
    return teacher, student, "test" if "test" in teacher.errors.keys() & student.errors else "val"


def against_teacher(result: Result) -> str:
    """Both models' scores on one split, and their sizes and times."""
    assert result.teacher
    (teacher, student, split), metric = _side_by_side(result), result.comparison.metric
    low, high = (result.metrics.get(f"{split}_{metric}_{end}", 0) for end in ("low", "high"))

    def about(point: Point, metrics: dict[str, float]) -> str:
        score = figure(metric, shortfall(metric, point.errors[split]), high - low)
        size, time = file_size(metrics["params"]), rounded(point.costs[2], 2)
        return f"{score}, takes {size}, and needs {time} ms for one image"

    return (
        f"{METRIC_NAMES[metric]} on the {'test' if split == 'test' else 'validation'} images: the "
        f"student has {about(student, result.metrics)}. Its teacher has "
        f"{about(teacher, result.teacher.metrics)}."
    )


def advice(result: Result) -> list[str]:
    teacher, student, split = _side_by_side(result)
    return [
        "The student is well behind its teacher. A longer --time-limit, a larger --max-mflops or "
        "--unlabelled images may close the gap."
    ] * (student.errors[split] > _NEAR * teacher.errors[split])


def print_students(result: Result) -> None:
    table = plain_table("Network", "Val error", "Test error", *COSTS)
    for point in points(result):
        style = "" if point.kind == "student" else "bold"
        table.add_row(*point.cells(result.comparison.metric), style=style)
    console().print(table, "", legend(result), against_teacher(result), *advice(result), sep="\n")
