"""What a model is asked to predict, and from images of which shape."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .targets import TARGETS, Target

Kind = Literal["classification", "regression", "multilabel", "segmentation", "anomaly"]
# How files become pixels. A model decodes its inputs as its training files were decoded.
READING_VERSION = 3
# The lowest and the highest value, and the largest magnitude that the dimmest image reaches.
ValueRange = tuple[float, float, float]


@dataclass(frozen=True)
class Task:
    """What a model reads and predicts.

    `names` are the classes, labels or targets. Networks learn `(target - centre) / scale`.
    """

    kind: Kind
    shape: tuple[int, ...]  # channels, for a volume its depth, and then height and width
    names: tuple[str, ...]
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    metric: str | None = None
    balanced: bool = False  # every class weighs the same in a loss, however rare it is
    volumes: bool = False  # several rows share one label and one prediction
    tolerance: float | None = None  # an error up to this counts as within tolerance
    scanner: dict[str, Any] | None = field(default=None, hash=False)  # of simulated CT data
    reading_version: int = READING_VERSION  # how the training files were decoded
    dtype: str | None = None  # of the training images
    value_range: ValueRange | None = None
    spacing: tuple[float, ...] | None = None  # of a volume's voxels, in mm
    thresholds: tuple[float | None, ...] = ()  # the probability from which each name is said
    priors: tuple[float, ...] = ()  # if `balanced`: factors that bring back the classes' shares
    white: int | None = None  # files of another bit depth are scaled so that this value is white
    # Images are padded to the proportions of this size before they are resized. None stretches.
    proportions: tuple[int, ...] | None = None
    orientation: str | None = None  # axis codes, such as RAS, that a volume is turned to and sliced
    counts: tuple[bool, ...] = ()  # whether each number is a count, and so never below zero
    # Half of each number's 90% interval: a line's intercept and slope, and its least value.
    margins: tuple[tuple[float, ...], ...] = ()
    zoom: float | None = None  # for segmentation, images keep their size but for this factor
    mask_values: tuple[tuple[int, ...], ...] = ()  # each class's grey level or colour
    palette: tuple[int, ...] = ()  # and its index, if the masks had a palette
    boxes: bool = False  # a region marks the middle of an object, so its area says nothing
    least_areas: tuple[int, ...] = ()  # for each class, the pixels from which a region is counted
    false_alarms: float | None = None  # for anomalies, the share of good images that it may flag
    normal: tuple[str, ...] = ()  # and the data's classes that were good

    @property
    def dims(self) -> int:
        return len(self.shape) - 1

    @property
    def target(self) -> Target:
        return TARGETS[self.kind](self)

    @property
    def goal(self) -> str:
        """The metric that selection optimises."""
        return self.metric or self.target.goals[0]

    @property
    def classifies(self) -> bool:
        return self.kind == "classification"

    @property
    def segments(self) -> bool:
        return self.kind == "segmentation"

    @property
    def finds_anomalies(self) -> bool:
        return self.kind == "anomaly"

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Task":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        fields.setdefault("reading_version", 1)
        for nested in ("margins", "mask_values"):
            fields[nested] = tuple(map(tuple, fields.get(nested, ())))
        return cls(**fields)
