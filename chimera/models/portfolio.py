"""The portfolio: what each kind of model starts from, as `portfolio.toml` lists it."""

import tomllib
from dataclasses import dataclass, field
from importlib.resources import files

from pydantic import TypeAdapter

from chimera.runtime.backbones import HeadPool, PatchScoring
from chimera.runtime.genome import Head, Stem


@dataclass(frozen=True)
class Design:
    suits: str
    least_side: int = 0  # of the images that it suits
    stem: Stem = field(default_factory=Stem)
    head: Head = field(default_factory=Head)
    fine: tuple[tuple[int, int], ...] = ()
    stages: int = 8  # at most; they end when the map is 4 cells long
    multiples: tuple[int, ...] = (2, 4, 6)  # of the width, stage by stage; the last one repeats
    tiles: tuple[int, int] | None = None


@dataclass(frozen=True)
class ScratchSizes:
    largest_map: dict[int, int]
    small_map: dict[int, int]
    widths: tuple[int, ...]
    last_resort_widths: tuple[int, ...]
    growth: tuple[float, ...]
    deepen_from: int
    weights_per_row: float
    late_changes_from: float
    designs: tuple[Design, ...]


@dataclass(frozen=True)
class FineTunedSizes:
    default: str
    default_above: int
    sides: tuple[int, ...]
    most_enlarged: float
    tiles: tuple[int, int]
    tiled_from: int
    frozen_weights: float
    haste: int
    images: float
    images_exponent: float
    good_side: int
    least_images_share: float
    finalist_share: float
    folds: int


@dataclass(frozen=True)
class ProbeSizes:
    backbones: tuple[str, ...]
    larger: dict[str, float]
    larger_share: float
    first_batch: str
    sides: tuple[int, ...]
    usual_side: int
    least_side: int
    most_enlarged: float
    slabs: tuple[int, ...]
    pools: tuple[tuple[str, ...], ...]
    most_weights: int
    most_rows: int


@dataclass(frozen=True)
class HeadDesign:
    suits: str
    stages: tuple[int, ...]
    grid: int
    width: int
    kernels: tuple[int, ...]
    pool: HeadPool


@dataclass(frozen=True)
class HeadSizes:
    copies: int
    epochs: int
    widths: tuple[int, ...]
    trial_share: float
    pass_share: float
    rounds: int
    least_images: int
    tile: int
    attention_tile: int
    designs: tuple[HeadDesign, ...]


@dataclass(frozen=True)
class UNetDesign:
    suits: str
    shrink: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    pretrained: bool


@dataclass(frozen=True)
class UNetSizes:
    backbone: str
    crop: int
    batch: int
    epochs: int
    trial_share: float
    child_share: float
    final_share: float
    scoring_share: float
    designs: tuple[UNetDesign, ...]


@dataclass(frozen=True)
class AnomalySizes:
    backbones: tuple[str, ...]
    centres: dict[PatchScoring, int]
    top: float
    patches: int
    rows: int
    alarms: int
    folds: int
    untimed_side: int
    answer_seconds: float
    share: float
    judged_share: float


@dataclass(frozen=True)
class StudentSizes:
    starts: tuple[str, ...]
    mflops: float
    weights_per_mflop: int
    epochs: int
    fine_tuning_rate: float
    warm_up: float
    teacher_share: float
    label_share: float
    most_unlabelled_share: float


@dataclass(frozen=True)
class Portfolio:
    closed_form_grids: tuple[int, ...]
    pays_after: dict[str, float]
    scratch: ScratchSizes
    fine_tuned: FineTunedSizes
    probes: ProbeSizes
    heads: HeadSizes
    unets: UNetSizes
    students: StudentSizes
    anomalies: AnomalySizes


PORTFOLIO = TypeAdapter(Portfolio).validate_python(
    tomllib.loads(files(__package__).joinpath("portfolio.toml").read_text(encoding="utf-8"))
)
