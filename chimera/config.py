"""Every setting with its default, and the two recipes."""

import os
import re
import unicodedata
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from chimera.core.space import AUGMENTATIONS
from chimera.core.tuning import Tuning
from chimera.runtime.task import Kind
from chimera.validation import Seed, lowered, read_toml, validated

Part = TypeVar("Part")
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=1, le=8192)]
Metric = Literal["accuracy", "balanced_accuracy", "auc", "average_precision", "loss", "mae", "dice"]

# What each recipe changes. None, in the fast recipe, means that the time limit decides.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "time_limit": None,
        "augment": (),
        "population": 4,
        "iterations": 16,
        "batches": 4,
        "exhaustion_limit": 8,
        "members": 32,
        "hold_back": 0,
        "batch_size": 64,
        "mutations": {"add": 0.3, "delete": 0.3, "change": 0.3, "reset": 0.1},
    },
    "fast": {
        "onlookers": "rank",
        "selection": "greedy",
        "mutation_steps": 1,
        "mutations": {
            "augment": 0.25,
            "head": 0.2,
            "residual": 0.12,
            "deepen": 0.08,
            "widen": 0.08,
            "kernel": 0.07,
            "downsample": 0.07,
            "stem": 0.07,
            "delete": 0.06,
            # These apply to pretrained networks alone, and there they outweigh the others.
            "resolution": 1.2,
            "truncate": 0.8,
            "stride": 0.6,
            "freeze": 0.6,
            "tiles": 0.3,  # only for a network that reads tiles
        },
    },
}


class Settings(BaseModel):
    """docs/commands.md describes each of these."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    # The job
    data: str = Field("digits", min_length=1)
    name: str | None = None
    task: Kind | None = None
    recipe: Literal["fast", "paper"] = "fast"
    time_limit: PositiveFloat | Literal["auto"] | None = "auto"
    seed: Seed = 0
    split_seed: Seed = 0
    val_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    test_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    partition: Annotated[int, Field(ge=1, le=2)] = 1
    hold_back: Annotated[float, Field(ge=0, lt=1)] | None = None
    twins: bool = True
    experiment: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    device: str = "auto"
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    ray: Annotated[str, Field(min_length=1)] | None = None
    disk_budget: Annotated[ByteSize, Field(ge=0)] | None = ByteSize(10**10)
    figures: bool = True
    store_images: bool = False
    upload_weights: bool = False
    promote: bool | None = None
    model: str = "lenet5"
    pretrained: bool = False
    metric: Metric | None = None
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    repeat: PositiveInt | None = None
    final: bool = False
    false_alarms: Annotated[float, Field(ge=0.001, le=0.5)] = 0.05
    start: Annotated[tuple[str, ...], Field(min_length=1)] | None = Field(None, alias="from")
    teacher: str | None = None
    unlabelled: tuple[str, ...] | None = None

    # Reading the data
    dims: Annotated[int, Field(ge=2, le=3)] | None = None
    image_size: Annotated[tuple[Side, ...], Field(min_length=2, max_length=3)] | None = None
    skip_bad: bool = False
    group_by: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    target_column: tuple[str, ...] | None = None
    group_column: str | None = None
    split_column: str | None = None
    label_by: str | None = None
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    image_root: str | None = None
    ignore_value: Annotated[str, Field(min_length=1)] | None = None
    normal: tuple[str, ...] | None = None
    corrections: tuple[Annotated[str, Field(min_length=1)], ...] | None = None

    # The search
    population: PositiveInt | None = None
    iterations: NonNegativeInt | None = None
    exhaustion_limit: NonNegativeInt | None = None
    target_loss: NonNegativeFloat | None = None
    onlookers: Literal["fitness", "rank"] = "fitness"
    start_depth: PositiveInt = 4
    head: tuple[PositiveInt, ...] = ()

    # Mutations and their bounds
    mutations: dict[str, NonNegativeFloat]
    mutation_steps: PositiveInt | None = None
    layer_types: tuple[Literal["conv", "max", "avg"], ...] = ("conv", "max", "avg")
    min_depth: NonNegativeInt = 0
    max_depth: PositiveInt = 64
    min_kernel: PositiveInt = 1
    max_kernel: PositiveInt = 7
    max_stride: PositiveInt = 7
    min_channels: PositiveInt = 1
    max_channels: PositiveInt = 2048
    max_params: PositiveInt | None = None
    max_mflops: PositiveFloat | None = None

    # Training
    augment: tuple[str, ...] | Literal["auto"] = "auto"
    max_epochs: PositiveInt = 100
    patience: PositiveInt = 8
    batch_size: Annotated[int, Field(ge=2)] | None = None
    schedule: Literal["constant", "cyclic"] | None = None
    learning_rate: PositiveFloat | None = None
    min_lr: PositiveFloat = 1e-6
    max_lr: PositiveFloat = 1.0
    huber_delta: PositiveFloat = 0.1
    delta_grid: tuple[NonNegativeFloat, ...] = ()
    refit: bool = True

    # Boosting and selection
    members: PositiveInt = 4
    batches: PositiveInt = 1
    strategy: Literal["none", "failed", "resample", "loss"] = "failed"
    vote: Literal["mean", "accuracy", "confusion"] = "accuracy"
    alpha: Annotated[float, Field(ge=0, le=50)] = 1.0
    keep_correct: Share = 0.5
    tolerance: NonNegativeFloat | None = None
    selection: Literal["paper", "greedy", "uncertainty"] = "paper"
    select_on: Literal["held-back", "searched", "all"] | None = None
    min_members: PositiveInt = 1

    # Not public: the ablations change entries of the scheduler's table with it.
    tuning: Tuning = Tuning()

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, given: dict[str, Any]) -> dict[str, Any]:
        return RECIPES.get(lowered(str(given.get("recipe"))), RECIPES["fast"]) | given

    @model_validator(mode="before")
    @classmethod
    def _several_label_columns(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(names := given.get("label_column"), list | tuple):
            return given
        if len(names := list(dict.fromkeys(map(str, names)))) < 2:
            return given | {"label_column": next(iter(names), None)}
        task = given.get("task") or "multilabel"
        return given | {"label_column": None, "target_column": names, "task": task}

    @model_validator(mode="before")
    @classmethod
    def _normal_means_anomalies(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"task": given.get("task") or "anomaly"} if given.get("normal") else given

    _ignore_case = field_validator(
        *("task", "recipe", "onlookers", "schedule", "strategy", "vote", "selection", "select_on"),
        mode="before",
    )(lowered)

    @field_validator(
        *("exhaustion_limit", "mutation_steps", "target_loss", "max_mflops", "ray", "disk_budget"),
        mode="before",
    )
    @classmethod
    def _parse_none(cls, value: Any) -> Any:
        return None if str(value).lower() == "none" else value  # TOML has no null

    @field_validator("time_limit", mode="before")
    @classmethod
    def _parse_duration(cls, value: Any) -> Any:
        text = str(value).lower().replace(" ", "")
        if text in ("none", "auto"):
            return None if text == "none" else text
        part = r"(\d+(?:\.\d+)?)(h|min|m|s|$)"
        units = {"h": 3600, "min": 60, "m": 60, "s": 1, "": 1}
        seconds = sum(float(number) * units[unit] for number, unit in re.findall(part, text))
        if not re.fullmatch(f"(?:{part})+", text) or not seconds:
            raise ValueError("write a duration such as 90s, 10m or 2h, or none")
        return seconds

    @field_validator("augment", mode="before")
    @classmethod
    def _parse_augment(cls, value: Any) -> Any:
        names = [name.lower() for name in _as_list(value)]
        if names in (["auto"], ["none"]):
            return "auto" if names == ["auto"] else ()
        if not set(names) <= set(AUGMENTATIONS):
            raise ValueError(f"give auto, none, or some of {', '.join(AUGMENTATIONS)}")
        return tuple(sorted(set(names)))

    @field_validator("layer_types", "target_column", "head", "delta_grid", mode="before")
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        return value and [name for item in _as_list(value) for name in _as_list(item)]

    @field_validator("metric", mode="before")
    @classmethod
    def _parse_metric(cls, value: Any) -> Any:
        name = re.sub(r"[ -]", "_", str(value).lower()).removeprefix("roc_")
        return None if value is None or name == "auto" else name

    @field_validator("image_size", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> Any:
        if value is None or isinstance(value, list | tuple):
            return value
        if not re.fullmatch(r"\d+(?: *[x,\xd7] *\d+){0,2}", str(value).lower()):
            raise ValueError(
                "write a side such as 224, height and width such as 128x512, or for volumes "
                "depth, height and width"
            )
        sides = re.findall(r"\d+", str(value))
        return sides if sides[1:] else 2 * sides

    @field_validator("data", "image_root", "corrections", "unlabelled", mode="before")
    @classmethod
    def _check_path(cls, value: Any) -> Any:
        if re.search("[\ud800-\udfff]", "".join(_as_list(value))):
            raise ValueError("a job records this path, so it must be UTF-8. Rename it, or link it")
        return value

    @field_validator("include", "exclude", "unlabelled", "normal", "corrections", mode="before")
    @classmethod
    def _parse_globs(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value  # a name may hold a comma

    @field_validator("group_by", "label_by")
    @classmethod
    def _check_pattern(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"it is no regular expression ({error})") from error
        return value

    @field_validator("start", mode="before")
    @classmethod
    def _parse_starts(cls, value: Any) -> Any:
        if value is None:
            return None
        items = _as_list(value if isinstance(value, list | tuple) else [value])
        names = [n for item in items for n in ([item] if _exists(item) else _outer_parts(item))]
        if not all(names):
            raise ValueError("give scratch, a pretrained network or a logged model")
        return [name.lower() if name.lower() == "scratch" else name for name in names]

    @field_validator("name")
    @classmethod
    def _check_name(cls, value: str | None) -> str | None:
        value = value and unicodedata.normalize("NFC", value)  # macOS splits accents off
        if value and (not re.fullmatch(r"\w[\w. -]{0,99}", value) or value.endswith("-candidates")):
            raise ValueError(
                "use up to 100 letters, digits, spaces, dots, hyphens or underscores, "
                "and do not end with -candidates"
            )
        return value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for bound in ("depth", "kernel", "channels", "lr"):
            if getattr(self, f"min_{bound}") > getattr(self, f"max_{bound}"):
                raise ValueError(f"min_{bound} is above max_{bound}")
        if (self.val_share or 0) + (self.test_share or 0) >= 1:
            raise ValueError("val_share and test_share leave no rows for training")
        if (self.test_share or 0) * self.repeats > 1:
            raise ValueError("test splits do not overlap, so test_share is at most 1 / repeats")
        if (self.repeat or 1) > self.repeats:
            raise ValueError("repeat is above repeats")
        if not any(self.mutations.values()):
            raise ValueError("mutations needs a probability above 0")
        if self.recipe == "paper" and self.augment == "auto":
            raise ValueError("only the fast recipe chooses augmentations; give none or a list")
        if self.normal and self.task != "anomaly":
            raise ValueError("normal is for the task anomaly")
        if not self.layer_types:
            raise ValueError("layer_types is empty")
        return self

    def part(self, kind: type[Part]) -> Part:
        """What one lower layer needs: a frozen dataclass whose fields are named after settings."""
        assert is_dataclass(kind)
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    def stored(self) -> dict[str, Any]:
        """The settings as JSON values, which `load_settings` reads back."""
        usual = {"tuning"} if self.tuning == Tuning() else None
        return self.model_dump(mode="json", by_alias=True, exclude=usual)

    @property
    def limit_seconds(self) -> float | None:
        """The time limit, once a job has resolved `auto`."""
        return self.time_limit if isinstance(self.time_limit, float) else None

    def starts(self, searches: bool) -> list[str]:
        """The trained networks that the user named: `from` for a search, and otherwise `model`."""
        if searches:
            return [name for name in self.start or () if name != "scratch"]
        return [self.model] if self.pretrained else []

    @property
    def from_scratch(self) -> bool:
        return self.start is None or "scratch" in self.start


def _as_list(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(item).strip() for item in items]


def _outer_parts(text: str) -> list[str]:
    """Split at the commas that stand outside of parentheses."""
    parts: list[str] = []
    for piece in text.split(","):
        is_open = parts and parts[-1].count("(") > parts[-1].count(")")
        parts.append(f"{parts.pop()},{piece}" if is_open else piece)
    return _as_list(parts)


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - unlike pathlib, it takes any text


def load_settings(options: dict[str, Any], config: Path | None = None) -> Settings:
    """The recipe's defaults, overridden by a TOML file, overridden by `options`."""
    return validated(Settings, read_toml(config) | options, "docs/commands.md")
