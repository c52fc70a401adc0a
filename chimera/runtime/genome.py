"""A network's architecture as plain, immutable data, and its stored form."""

from dataclasses import asdict, dataclass, field, replace
from math import prod
from typing import Any, Literal

from .backbones import Backbone, MapHead, Patches, Taps, Trunk, UNet

FORMAT = 3  # the last in which genomes changed
PoolMode = Literal["max", "avg"]


@dataclass(frozen=True)
class Conv:
    """Convolution, optional max pool, optional batch norm, ReLU.

    Weights follow the `id` from parent to child, so a new id means new weights.
    """

    id: str
    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1
    norm: bool = True
    pool: int = 1
    type: Literal["conv"] = "conv"


@dataclass(frozen=True)
class Pool:
    id: str
    mode: PoolMode = "max"
    kernel: int = 2
    stride: int = 2
    padding: int = 0
    type: Literal["pool"] = "pool"


@dataclass(frozen=True)
class Residual:
    """ReLU of the body plus a shortcut, which is a 1 x 1 convolution if `project` is set.

    With an identity shortcut, the body's last convolution takes the input's channel count.
    """

    id: str
    body: tuple[Conv, ...]
    project: bool = False
    type: Literal["residual"] = "residual"


Layer = Conv | Pool | Residual | Trunk | Taps | MapHead | Patches | UNet


@dataclass(frozen=True)
class Stem:
    """A frozen whitening convolution (none if `kernel` is 0), then optional x and y channels."""

    kernel: int = 0
    stride: int = 1
    coordinates: bool = False
    rgb: bool = False  # a grey image is first copied to three channels


@dataclass(frozen=True)
class Head:
    """Pool the feature map to at most `grid` cells, then apply fully connected layers."""

    pool: PoolMode = "max"
    grid: tuple[int, int] = (1, 1)  # a volume's depth gets as many as its height
    hidden: tuple[int, ...] = ()
    norm: bool = False
    dropout: float = 0.0


@dataclass(frozen=True)
class Genome:
    inputs: tuple[int, ...]  # a task's shape. With a depth, every layer has three dimensions
    outputs: int
    layers: tuple[Layer, ...] = ()
    stem: Stem = field(default_factory=Stem)
    head: Head = field(default_factory=Head)
    resolution: tuple[int, ...] | None = None  # images are resized to this first
    augment: tuple[str, ...] = ()
    pretrained: bool = False  # its weights come from other data, so it is fine-tuned
    frozen: int = 0  # so many leading layers do not train
    tiles: tuple[int, int] | None = None  # it reads squares of this side, so many along each axis
    mirrored: bool = True  # if it trained on flips, it also predicts from the mirror image

    @property
    def dims(self) -> int:
        return len(self.inputs) - 1

    @property
    def all_frozen(self) -> bool:
        """Whether no layer trains, so that only the output layer is fitted."""
        return 0 < len(self.layers) <= self.frozen

    @property
    def probe(self) -> Taps | None:
        """A probe has this one layer, and is fitted in closed form."""
        return next((layer for layer in self.layers[:1] if isinstance(layer, Taps)), None)

    @property
    def map_head(self) -> MapHead | None:
        """A head has this one layer."""
        return next((layer for layer in self.layers[:1] if isinstance(layer, MapHead)), None)

    @property
    def patches(self) -> Patches | None:
        """A model that finds anomalies has this one layer."""
        return next((layer for layer in self.layers[:1] if isinstance(layer, Patches)), None)

    @property
    def unet(self) -> UNet | None:
        """A model that segments has this one layer."""
        return next((layer for layer in self.layers[:1] if isinstance(layer, UNet)), None)

    @property
    def reader(self) -> Taps | MapHead | Patches | None:
        """The layer of a model that reads frozen features. Such a model is cross-validated."""
        return self.probe or self.map_head or self.patches

    @property
    def kind(self) -> Literal["probe", "head", "patches", "unet", "network"]:
        if self.reader:
            return "probe" if self.probe else "head" if self.map_head else "patches"
        return "unet" if self.unet else "network"

    @property
    def trunk(self) -> Trunk | None:
        return next((layer for layer in self.layers[:1] if isinstance(layer, Trunk)), None)

    @property
    def backbones(self) -> list[Backbone]:
        """The published weights that it needs beside its own."""
        if self.reader:
            return self.reader.backbones
        gene = self.trunk or self.unet
        return [gene.backbone] if gene and gene.backbone else []

    @property
    def mirror_axes(self) -> list[int]:
        """The axes on which it also flips an image to predict it."""
        flips = enumerate(("dflip", "vflip", "hflip")[-self.dims :], 2)
        return [axis for axis, name in flips if name in self.augment and self.mirrored]

    @property
    def view(self) -> tuple[int, ...]:
        """The size of what it looks at in one pass: a tile, or the whole image."""
        return (self.tiles[0], self.tiles[0]) if self.tiles else self.inputs[1:]

    @property
    def passes(self) -> int:
        """How often the network runs to predict one image."""
        return (self.tiles[1] ** 2 if self.tiles else 1) * (2 if self.mirror_axes else 1)

    @property
    def fresh_views(self) -> int:
        """About how many training examples one image is worth."""
        return min(prod(self.inputs[1:]) // prod(self.view), 16)

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(replace(self, layers=()) if self.probe else self)
        stored |= {"layers": (self.probe.to_dict(),)} if self.probe else {}
        return {"format": FORMAT, **stored}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Genome":
        fields = _with_tuples(stored)
        if (version := fields.pop("format")) > FORMAT:
            raise ValueError(f"this genome has format {version}; upgrade Chimera to read it")
        fields["layers"] = tuple(map(_layer, fields["layers"]))
        fields["stem"] = Stem(**fields["stem"])
        fields["head"] = Head(**_with_tuples(fields["head"]))
        return cls(**fields)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}


def _layer(stored: dict[str, Any]) -> Layer:
    if stored["type"] == "taps":
        return Taps.from_dict(stored)
    if stored["type"] == "map_head":
        return MapHead.from_dict(stored)
    if stored["type"] == "patches":
        return Patches.from_dict(stored)
    if stored["type"] == "unet":
        return UNet.from_dict(stored)
    if stored["type"] == "trunk":
        return Trunk(
            stored["id"], Backbone.from_dict(stored["backbone"]), stored["stage"], stored["frozen"]
        )
    if stored["type"] == "residual":
        return Residual(stored["id"], tuple(Conv(**c) for c in stored["body"]), stored["project"])
    return Conv(**stored) if stored["type"] == "conv" else Pool(**stored)


def convolutions(layers: tuple[Layer, ...]) -> list[Conv]:
    """Every convolution in order, those inside residual blocks too."""
    bodies = (layer.body if isinstance(layer, Residual) else (layer,) for layer in layers)
    return [layer for body in bodies for layer in body if isinstance(layer, Conv)]
