"""Published networks as plain data, and the genes that use them, such as `Taps` and `MapHead`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from .tiling import Tiling

HeadPool = Literal["channels", "peak", "sum"]
Library = Literal["timm", "transformers", "open_clip"]  # as each is imported
PatchScoring = Literal["residual", "nearest"]
GRID = 3
CELLS_AT_ONCE = 256  # whose distances to a bank fit a CPU's cache
_COMPONENTS = 128
# The values that each kind of pooling gives for a channel. `rows`, `columns` and `centre` are cut
# from `grid`. `embedding` is the model's own pooling of its last stage, and has its own width.
POOLS = {
    "mean": 1,
    "max": 1,
    "spread": 1,
    "token": 1,
    "grid": GRID**2,
    "rows": GRID,
    "columns": GRID,
    "centre": 1,
    "embedding": 1,
}


@dataclass(frozen=True)
class Stage:
    """A depth that can be read. The costs are up to there, and the last two for one pixel."""

    index: int  # in timm's `forward_intermediates`
    channels: int
    stride: int
    params: int
    modules: int
    macs: float
    activations: float


@dataclass(frozen=True)
class Backbone:
    """A published model. Its weights are kept apart from every genome, under `digest`."""

    name: str
    licence: str
    digest: str
    architecture: str
    arguments: str  # for its library, as JSON
    mean: tuple[float, ...]  # of values from 0 to 1, for each of its channels
    std: tuple[float, ...]
    native: tuple[int, int]
    step: int  # the sides that it reads are multiples of this; with 0, it reads only `native`
    token: bool  # it has a class token
    stages: tuple[Stage, ...]
    embedding: int = 0  # the width of its pooled output, unless that is the last mean or token
    library: Library = "timm"
    revision: str = field(default="", compare=False)  # the commit of its repository on the hub

    @property
    def file(self) -> str:
        return f"backbone-{self.digest}.safetensors"

    @property
    def unit(self) -> int:
        """Sides that are multiples of this give whole cells at every stage."""
        return math.lcm(self.step or 1, self.stages[-1].stride)

    def nearest(self, height: float, width: float) -> tuple[int, int]:
        """The size that it reads in place of this one."""
        if not self.step:
            return self.native
        least = -(-self.stages[-1].stride // self.step)
        rows, columns = (max(round(side / self.step), least) for side in (height, width))
        return rows * self.step, columns * self.step

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Backbone":
        tuples: dict[str, Any] = {key: tuple(stored[key]) for key in ("mean", "std", "native")}
        tuples["stages"] = tuple(Stage(**stage) for stage in stored["stages"])
        return cls(**stored | tuples)


@dataclass(frozen=True)
class Trunk:
    """A backbone up to one of its stages, as a network's first layer."""

    id: str
    backbone: Backbone
    stage: int
    frozen: int  # so many leading stages never train
    type: Literal["trunk"] = "trunk"


@dataclass(frozen=True)
class Pass:
    """One run of a backbone over an image. The bits of `view` mirror x, mirror y and transpose.

    A volume is cut into `slabs` along an axis. Each is flattened to an image, by its mean or its
    `brightest` voxels, and their features are pooled.
    """

    backbone: Backbone
    size: tuple[int, int]
    crop: float = 1  # it sees this share of each side, around the centre
    view: int = 0
    slabs: int = 0
    brightest: bool = False
    axis: int = 0
    tile: int = 0  # a longer side is read in overlapping tiles of at most this length

    @property
    def tilings(self) -> tuple[Tiling, Tiling]:
        rows, columns = (Tiling.of(side, self.tile, self.backbone.unit) for side in self.size)
        return rows, columns

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Pass":
        parts: dict[str, Any] = {"backbone": Backbone.from_dict(stored["backbone"])}
        parts["size"] = tuple(stored["size"])
        return cls(**stored | parts)


@dataclass(frozen=True)
class Tap:
    """One stage's pooled outputs, averaged over every view that the bits of `mirrors` can make."""

    source: Pass
    stage: int
    pool: str
    mirrors: int = 0
    axes: int = 1  # it is also averaged over the axes of a volume that have their bit set

    @property
    def passes(self) -> list[Pass]:
        views = [view for view in range(8) if view & self.mirrors == view]
        axes = [axis for axis in range(3) if self.axes >> axis & 1]
        return [replace(self.source, view=view, axis=axis) for axis in axes for view in views]

    @property
    def width(self) -> int:
        """It is 0 if the backbone has no such output."""
        backbone = self.source.backbone
        if self.pool == "embedding":
            return backbone.embedding * (self.stage == len(backbone.stages) - 1)
        if self.pool == "token" and not backbone.token:
            return 0
        return backbone.stages[self.stage].channels * POOLS[self.pool]


@dataclass(frozen=True)
class Taps:
    """A probe's only layer. `levels` are each channel's values that count as 0 and as 1."""

    id: str
    taps: tuple[Tap, ...]
    levels: tuple[tuple[float, float], ...]
    penalty: float | None = None  # of the ridge regression, which chooses it if there is none
    type: Literal["taps"] = "taps"

    @property
    def backbones(self) -> list[Backbone]:
        return list(dict.fromkeys(tap.source.backbone for tap in self.taps))

    @property
    def passes(self) -> dict[Pass, int]:
        return deepest(self.taps)

    def to_dict(self) -> dict[str, Any]:
        """The stored form. Each backbone stands once, and the taps give its position."""
        known = self.backbones
        taps = [
            {
                "backbone": known.index(tap.source.backbone),
                "size": tap.source.size,
                "crop": tap.source.crop,
                "stage": tap.stage,
                "pool": tap.pool,
                "mirrors": tap.mirrors,
                "slabs": tap.source.slabs,
                "brightest": tap.source.brightest,
                "axes": tap.axes,
            }
            for tap in self.taps
        ]
        return vars(self) | {"taps": taps, "backbones": [asdict(backbone) for backbone in known]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Taps":
        known = [Backbone.from_dict(backbone) for backbone in stored["backbones"]]
        taps = (
            Tap(
                Pass(
                    known[tap["backbone"]],
                    tuple(tap["size"]),
                    tap["crop"],
                    0,
                    tap["slabs"],
                    tap["brightest"],
                ),
                tap["stage"],
                tap["pool"],
                tap["mirrors"],
                tap["axes"],
            )
            for tap in stored["taps"]
        )
        levels = tuple(map(tuple, stored["levels"]))
        return cls(stored["id"], tuple(taps), levels, stored["penalty"])


class _ReadsMaps:
    """A layer that reads some stages' feature maps from one pass."""

    source: Pass
    stages: tuple[int, ...]

    @property
    def backbones(self) -> list[Backbone]:
        return [self.source.backbone]

    @property
    def passes(self) -> dict[Pass, int]:
        return {self.source: max(self.stages)}


@dataclass(frozen=True)
class MapHead(_ReadsMaps):
    """A head's only layer: a small network on some stages' feature maps, which pools last."""

    id: str
    source: Pass
    levels: tuple[tuple[float, float], ...]
    stages: tuple[int, ...]
    grid: int  # the one of these stages on whose cells they are joined
    width: int
    kernels: tuple[int, ...]  # of its residual convolutions
    pool: HeadPool
    copies: int  # one for each fold
    type: Literal["map_head"] = "map_head"

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "MapHead":
        parts: dict[str, Any] = {key: tuple(stored[key]) for key in ("stages", "kernels")}
        parts["source"] = Pass.from_dict(stored["source"])
        parts["levels"] = tuple(map(tuple, stored["levels"]))
        return cls(**stored | parts)


@dataclass(frozen=True)
class Patches(_ReadsMaps):
    """A patch scorer's only layer. A patch is one cell of its stages' joined feature maps."""

    id: str
    source: Pass
    levels: tuple[tuple[float, float], ...]
    stages: tuple[int, ...]
    scorer: PatchScoring
    centres: int  # the good patches, or the means of those, that it keeps
    top: float  # an image's score is the mean of this share of its cells, or of one
    smoothing: int = 1  # each cell is first averaged over a square of this side
    type: Literal["patches"] = "patches"

    @property
    def channels(self) -> int:
        return sum(self.source.backbone.stages[at].channels for at in self.stages)

    @property
    def components(self) -> int:
        """The values that a bank keeps of each patch."""
        return min(self.channels, _COMPONENTS)

    @property
    def cells(self) -> int:
        stride = self.source.backbone.stages[self.stages[0]].stride
        return math.prod(-(-side // stride) for side in self.source.size)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Patches":
        parts: dict[str, Any] = {"source": Pass.from_dict(stored["source"])}
        parts |= {"stages": tuple(stored["stages"]), "levels": tuple(map(tuple, stored["levels"]))}
        return cls(**stored | parts)


@dataclass(frozen=True)
class UNet:
    """A U-Net's only layer. Level n has a stride of 2 ** n pixels of the shrunken image."""

    id: str
    levels: tuple[tuple[float, float], ...]  # as a probe's
    shrink: int  # it reads images at 1 / shrink of their sides
    widths: tuple[int, ...]  # for each level
    depths: tuple[int, ...]  # the residual convolutions of each level's decoder
    backbone: Backbone | None = None
    tuned: bool = False  # the backbone trains too
    type: Literal["unet"] = "unet"

    @property
    def taps(self) -> dict[int, Stage]:
        """The backbone's stages that it reads, by their levels."""
        stages = self.backbone.stages if self.backbone else ()
        by_level = {stage.stride.bit_length() - 1: stage for stage in stages}
        return {level: stage for level, stage in by_level.items() if level < len(self.widths)}

    @property
    def unit(self) -> int:
        """Sides that are multiples of this give whole cells at every level."""
        return self.shrink * 2 ** (len(self.widths) - 1)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "UNet":
        parts: dict[str, Any] = {key: tuple(stored[key]) for key in ("widths", "depths")}
        parts["levels"] = tuple(map(tuple, stored["levels"]))
        parts["backbone"] = stored["backbone"] and Backbone.from_dict(stored["backbone"])
        return cls(**stored | parts)


def shared_passes(genes: Iterable[Taps | MapHead | Patches]) -> dict[Pass, int]:
    """The passes that these genes need together, each with the last stage that is read."""
    last_stages: dict[Pass, int] = {}
    for gene in genes:
        for source, last in gene.passes.items():
            last_stages[source] = max(last_stages.get(source, 0), last)
    return last_stages


def deepest(taps: Iterable[Tap]) -> dict[Pass, int]:
    """The passes that these taps need, each with the last stage that is read."""
    last_stages: dict[Pass, int] = {}
    for tap in taps:
        for source in tap.passes:
            last_stages[source] = max(last_stages.get(source, 0), tap.stage)
    return last_stages


def name_backbones(backbones: Sequence[Backbone]) -> dict[str, str]:
    """A model's parameters that name the published weights in it, their licences and commits."""
    named = {
        "backbones": [f"{backbone.name} ({backbone.licence})" for backbone in backbones],
        "revisions": [f"{one.name}@{one.revision}" for one in backbones if one.revision],
    }
    return {key: ", ".join(names) for key, names in named.items() if names}
