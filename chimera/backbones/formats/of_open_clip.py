"""Read the image tower of a model in open_clip's format."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt

from chimera.backbones.files import ModelFiles
from chimera.backbones.formats.common import CLIP_CONFIG, Built, Inputs, building, fill
from chimera.errors import import_extra
from chimera.runtime.libraries import create


class _Clip(BaseModel):
    embed_dim: PositiveInt
    vision_cfg: dict[str, Any]
    quick_gelu: bool = False


class _OpenClip(BaseModel):
    model_cfg: _Clip
    preprocess_cfg: Inputs | None = None


def build_open_clip(files: ModelFiles, weights: Path, given: dict[str, Any]) -> Built:
    library = import_extra("open_clip", "open-clip")
    config = files.config(CLIP_CONFIG, _OpenClip)
    arguments, vision = config.model_cfg.model_dump(), config.model_cfg.vision_cfg
    with building(files.name, "open_clip"):
        model = create("open_clip", "", json.dumps(arguments))
        size = vision.get("image_size", 224)
        inputs = Inputs.model_validate(
            {"mean": library.OPENAI_DATASET_MEAN, "std": library.OPENAI_DATASET_STD}
            | (config.preprocess_cfg or Inputs()).model_dump(exclude_unset=True)
            | {"input_size": (3, *([size] * 2 if isinstance(size, int) else size))}
        )
    state = {key.removeprefix("module."): value for key, value in files.weights(weights).items()}
    fill(files.name, model, {k: v for k, v in state.items() if k.startswith("visual.")}, ())
    return Built(
        model, "open_clip", f"clip_{vision.get('timm_model_name') or 'tower'}", arguments, inputs
    )
