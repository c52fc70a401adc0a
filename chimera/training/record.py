"""What a training loop reports."""

from dataclasses import dataclass, field


@dataclass
class Record:
    """What a training did.

    `curves` have one value for each epoch; `range_test` has (rate, smoothed loss) pairs.

    `by_size` has a probe's error when it is fitted on so many rows.
    """

    lr_bounds: tuple[float, float]
    steps: int = 0
    images: int = 0
    curves: dict[str, list[float]] = field(default_factory=dict)
    range_test: list[tuple[float, float]] = field(default_factory=list)
    by_size: dict[int, float] = field(default_factory=dict)
    one_image_ms: float | None = None  # a student's
