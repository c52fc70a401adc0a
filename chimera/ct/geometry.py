"""The scanner, and what to simulate with it. docs/ct.md describes each setting."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from chimera.validation import Seed, lowered, read_toml, validated

Count = Annotated[int, Field(ge=1, le=2048)]
_STRICT = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"poses": 1, "misalignments": 25, "slices": 200, "window": 256, "val_animals": 1},
}
CONVENTION = (
    "The scanner turns about z (superior); x is right and y is anterior. At 0 degrees the source "
    "is at -y, and at 90 at +x. A positive misalignment is a detector that sits too far to the "
    "right, seen from the source with z up."
)


class Geometry(BaseModel):
    """Lengths are in mm and angles in degrees, with the axes of `CONVENTION`."""

    model_config = _STRICT

    source_to_axis: PositiveFloat = 220
    source_to_detector: PositiveFloat = 352
    pixel: PositiveFloat = 0.2
    columns: Count | None = None  # by default, as many as the animal's shadow needs
    rows: Count | None = None
    span: Annotated[float, Field(ge=90, le=360)] = 180
    views: Annotated[int, Field(ge=8, le=3600)] = 180
    start_angle: float = 0
    direction: Literal["anticlockwise", "clockwise"] = "anticlockwise"
    photons: Annotated[float, Field(ge=0)] = 10_000  # on a pixel with no animal; 0 for no noise
    voxel: PositiveFloat | None = None
    size: Annotated[int, Field(ge=16, le=1024)] = 256

    _ignore_case = field_validator("direction", mode="before")(lowered)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.source_to_detector <= self.source_to_axis:
            raise ValueError("source_to_detector must be more than source_to_axis")
        if self.radius > self.source_to_axis / 2:
            raise ValueError("size x voxel, the field of view, must be below source_to_axis")
        if self.size * self.voxel_size * self.magnification > 2048 * self.pixel:
            raise ValueError("the field of view needs over 2,048 detector pixels; bin them")
        return self

    @property
    def magnification(self) -> float:
        return self.source_to_detector / self.source_to_axis

    @property
    def voxel_size(self) -> float:
        """The voxel size of a reconstruction: by default, a detector pixel as seen at the axis."""
        return self.voxel or self.pixel / self.magnification

    @property
    def radius(self) -> float:
        return self.size * self.voxel_size / 2

    @property
    def angles(self) -> list[float]:
        step = self.span / self.views * (-1 if self.direction == "clockwise" else 1)
        return [self.start_angle + view * step for view in range(self.views)]

    def __str__(self) -> str:
        return (
            f"source to axis {self.source_to_axis:g} mm, source to detector "
            f"{self.source_to_detector:g} mm, pixels of {self.pixel:g} mm, {self.views} views "
            f"over {self.span:g} degrees {self.direction} from {self.start_angle:g}, "
            f"voxels of {self.voxel_size:.4g} mm"
        )


class Protocol(BaseModel):
    """How much data to simulate.

    Each animal gives `poses` x `misalignments` volumes, of `slices` square windows each.
    """

    model_config = _STRICT

    poses: Count = 10
    misalignments: Count = 5
    slices: Count = 24
    window: Annotated[int, Field(ge=16, le=1024)] = 64
    max_offset: PositiveFloat = 1.0
    tolerance: PositiveFloat = 0.1
    val_animals: Count | None = None
    test_animals: NonNegativeInt | None = None
    seed: Seed = 0


def load_setup(
    file: Path | None, preset: str, options: dict[str, Any]
) -> tuple[Geometry, Protocol]:
    """The preset, overridden by a TOML file, overridden by `options`."""
    given = PRESETS[preset] | read_toml(file) | options
    protocol = {key: given.pop(key) for key in Protocol.model_fields if key in given}
    return validated(Geometry, given, "docs/ct.md"), validated(Protocol, protocol, "docs/ct.md")
