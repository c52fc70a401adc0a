"""Read a model in the format of the transformers library."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, FiniteFloat, PositiveFloat, PositiveInt

from chimera.backbones.files import ModelFiles
from chimera.backbones.formats.common import CONFIG, Built, Inputs, building, fill
from chimera.errors import InputError, import_extra
from chimera.runtime.from_transformers import model_class
from chimera.runtime.libraries import create

_PROCESSOR = "preprocessor_config.json"
_UNUSED = ("id2label", "label2id", "auto_map")  # of a config, which every genome repeats
_MOST_PREFIX = 16  # tokens before the patches': one for the class, and some registers


class _Processor(BaseModel):
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[FiniteFloat, ...] | FiniteFloat = Inputs().mean
    image_std: tuple[PositiveFloat, ...] | PositiveFloat = Inputs().std
    do_center_crop: bool | None = None
    crop_size: dict[str, PositiveInt | None] | PositiveInt | None = None
    size: dict[str, PositiveInt | None] | PositiveInt | None = None

    def inputs(self, config: Any) -> Inputs:
        size = self.crop_size if self.do_center_crop is not False and self.crop_size else self.size
        if isinstance(size, dict):
            size = size.get("height") or size.get("shortest_edge")
        side = size or getattr(config, "image_size", 224)
        levels = (self.image_mean, self.image_std) if self.do_normalize else (0.0, 1.0)
        white = round(255 * self.rescale_factor, 6)
        mean, std = (tuple((np.atleast_1d(values) / white).tolist()) for values in levels)
        channels = getattr(config, "num_channels", 3)
        return Inputs(input_size=(channels, side, side), mean=mean, std=std)


class _Processors(BaseModel):
    image_processor: _Processor | None = None


def _processor(files: ModelFiles) -> _Processor:
    """A model of images and text may keep it beside its tokeniser's."""
    if files.find(_PROCESSOR):
        return files.config(_PROCESSOR, _Processor)
    if not (processor := files.config("processor_config.json", _Processors).image_processor):
        raise InputError(
            f"{files.name} has no {_PROCESSOR}, which says how its images are normalised. "
            "Save its image processor there too."
        )
    return processor


def build_transformers(files: ModelFiles, weights: Path, given: dict[str, Any]) -> Built:
    """The library's own loader knows how each tensor was once named."""
    import_extra("transformers", "transformers").utils.logging.disable_progress_bar()
    logging.getLogger("transformers").setLevel(logging.ERROR)
    whole, name = files.json(CONFIG), files.name
    with building(name, "transformers"):
        config = dict(whole.get("vision_config") or whole)
        config.setdefault("model_type", f"{whole['model_type']}_vision_model")
        config = {key: value for key, value in config.items() if key not in _UNUSED}
        built, described = model_class(config)
        inputs = _processor(files).inputs(described)
        loaded, report = built.from_pretrained(
            None, config=described, state_dict=files.weights(weights), output_loading_info=True
        )
        state = {
            f"model.{key}": value
            for key, value in loaded.state_dict().items()
            if key not in report["missing_keys"]
        }
        # A classifier's checkpoint has no pooler, which would be left at random.
        lacks_pooler = any(key.startswith("pooler.") for key in report["missing_keys"])
        options = {"add_pooling_layer": False} if lacks_pooler else {}
        arguments = {"config": config, "options": options, "prefix": 0}
        model = create("transformers", "", json.dumps(arguments)).eval()
        fill(name, model, state, ())
        arguments["prefix"] = model.num_prefix_tokens = _prefix_tokens(model, inputs)
    return Built(model, "transformers", config["model_type"], arguments, inputs)


@torch.no_grad()
def _prefix_tokens(model: Any, inputs: Inputs) -> int:
    """How many of the first block's tokens are no patches."""
    [first, *_], _ = model.run(torch.zeros(1, *inputs.input_size), 1)
    if first.ndim == 4:
        return 0
    side = inputs.input_size[1] // model.patch_size[0]
    while side**2 > first.shape[1]:  # the block has merged patches
        side //= 2
    if (prefix := first.shape[1] - side**2) > _MOST_PREFIX:
        raise ValueError("its tokens do not form a grid")
    return prefix
