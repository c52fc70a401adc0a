"""The formats that backbones are published in. A further one is a file here, and an entry below."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chimera.backbones.downloads import CLIP_WEIGHTS, WEIGHT_FILES
from chimera.backbones.files import ModelFiles
from chimera.backbones.formats.common import CLIP_CONFIG, CONFIG, Built
from chimera.backbones.formats.of_open_clip import build_open_clip
from chimera.backbones.formats.of_timm import build_timm
from chimera.backbones.formats.of_transformers import build_transformers

FORMATS = (
    f"A model has {WEIGHT_FILES[0]} beside a {CONFIG} that names timm's `architecture` or "
    f"transformers' `model_type`, or {CLIP_WEIGHTS[0]} beside {CLIP_CONFIG}."
)


@dataclass(frozen=True)
class Format:
    """A model is in this format if its `config` has the `mark`, and one of `weights` is there."""

    config: str
    mark: str
    weights: tuple[str, ...]
    build: Callable[[ModelFiles, Path, dict[str, Any]], Built]
    takes_arguments: bool = False


KNOWN = (
    Format(CONFIG, "architecture", WEIGHT_FILES, build_timm, takes_arguments=True),
    Format(CONFIG, "model_type", WEIGHT_FILES, build_transformers),
    Format(CLIP_CONFIG, "model_cfg", CLIP_WEIGHTS, build_open_clip),
)
