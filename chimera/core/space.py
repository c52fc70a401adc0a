"""The networks that a search may try."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from chimera.runtime.genome import PoolMode

MIRRORS = ("hflip", "vflip", "transpose", "dflip", "dtranspose")  # the last two need a depth
AUGMENTATIONS = (*MIRRORS, "shift", "far-shift", "warp", "cutout", "noise")
UNBOUNDED = 2**62


@dataclass(frozen=True)
class Space:
    """The user's bounds on networks.

    Its fields are named after the settings, and by default nothing is ruled out.
    """

    layer_types: tuple[Literal["conv"] | PoolMode, ...] = ("conv", "max", "avg")
    min_depth: int = 0
    max_depth: int = UNBOUNDED
    min_kernel: int = 1
    max_kernel: int = UNBOUNDED
    max_stride: int = UNBOUNDED
    min_channels: int = 1
    max_channels: int = UNBOUNDED
    max_params: int = UNBOUNDED
    max_mflops: float | None = None
    augment: tuple[str, ...] | Literal["auto"] = "auto"
    start_depth: int = 1
    head: tuple[int, ...] = ()
    mutations: Mapping[str, float] = field(default_factory=dict)
    mutation_steps: int | None = None
    teacher: str | None = None  # with one, the networks are students

    @property
    def fixed_augment(self) -> tuple[str, ...]:
        """The augmentations that every network starts with."""
        return () if self.augment == "auto" else self.augment
