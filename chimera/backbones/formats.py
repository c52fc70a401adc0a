"""The formats that backbones are published in: timm's, transformers' and open_clip's."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from chimera.backbones.downloads import CLIP_WEIGHTS, WEIGHT_FILES
from chimera.backbones.files import ModelFiles
from chimera.errors import InputError, import_extra
from chimera.runtime.backbones import Library
from chimera.runtime.from_transformers import model_class
from chimera.runtime.libraries import create
from chimera.runtime.memory import ran_out
from chimera.runtime.trunks import Weights

_CONFIG, _PROCESSOR, _CLIP_CONFIG = (
    "config.json",
    "preprocessor_config.json",
    "open_clip_config.json",
)
FORMATS = (
    f"A model has its weights beside a {_CONFIG} that names timm's `architecture` or "
    f"transformers' `model_type`, or beside an {_CLIP_CONFIG}."
)
_UNUSED = ("id2label", "label2id", "auto_map")  # of a config, which every genome repeats
_MOST_PREFIX = 16  # tokens before the patches': one for the class, and some registers


class Inputs(BaseModel):
    """What a model reads, as timm writes it. The normalisation is ImageNet's by default."""

    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 224, 224)
    mean: tuple[float, ...] = Field(default=(0.485, 0.456, 0.406), min_length=1)
    std: tuple[PositiveFloat, ...] = Field(default=(0.229, 0.224, 0.225), min_length=1)
    license: str | None = None


@dataclass(frozen=True)
class Built:
    """A model with its weights, and what `libraries.create` needs to build it again."""

    model: Any
    library: Library
    architecture: str
    arguments: dict[str, Any]
    inputs: Inputs


@contextmanager
def building(name: str, library: str) -> Iterator[None]:
    """A config that does not suit its library can fail in any way."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or ran_out(error):
            raise
        reason = " ".join(str(error).split()).rstrip(".")[:300]
        raise InputError(f"{library} cannot build {name}: {reason}.") from error


def _fill(name: str, model: Any, stored: Weights, spare: tuple[str, ...], advice: str = "") -> None:
    """Any tensor that is left over, but for the `spare` ones, means that it is another network."""
    wanted = model.state_dict()
    misfits = [key for key in wanted if key not in stored or stored[key].shape != wanted[key].shape]
    misfits += [key for key in stored if key not in wanted and not key.startswith(spare)]
    if misfits := [key for key in misfits if "num_batches" not in key]:
        raise InputError(
            f"The weights of {name} do not fit its architecture, first at {misfits[0]!r}.{advice}"
        )
    model.load_state_dict(stored, strict=False)


class _Timm(Inputs):
    """Older files have no `pretrained_cfg`, and hold its entries themselves."""

    architecture: str
    model_args: dict[str, Any] | None = None
    pretrained_cfg: Inputs | None = None


def _timm(files: ModelFiles, weights: Path, given: dict[str, Any]) -> Built:
    import timm

    name, config = files.name, files.config(_CONFIG, _Timm)
    architecture, inputs = config.architecture.partition(".")[0], config.pretrained_cfg or config
    if ":" in architecture or not timm.is_model(architecture):
        raise InputError(f"{name} is a {architecture!r}, which timm {timm.__version__} lacks.")
    arguments = {"in_chans": inputs.input_size[0]} | (config.model_args or {}) | given
    with building(name, "timm"):
        model = create("timm", architecture, json.dumps(arguments))
        if model.pretrained_cfg.get("fixed_input_size") and "img_size" not in arguments:
            arguments["img_size"] = inputs.input_size[1:]
            model = create("timm", architecture, json.dumps(arguments))
    named = model.pretrained_cfg.get("classifier") or ()
    heads = ("head", *([named] if isinstance(named, str) else named))
    advice = (
        " Give the arguments that its card passes to timm after its name, as in "
        f"--from '{name}(init_values=1e-5, mlp_layer=SwiGLUPacked, act_layer=SiLU)'."
    )
    _fill(name, model, files.weights(weights), heads, advice)
    return Built(model, "timm", architecture, arguments, inputs)


class _Processor(BaseModel):
    do_normalize: bool = True
    image_mean: tuple[float, ...] | float = Inputs().mean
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
        mean, std = (values if isinstance(values, tuple) else (values,) for values in levels)
        channels = getattr(config, "num_channels", 3)
        return Inputs(input_size=(channels, side, side), mean=mean, std=std)


def _transformers(files: ModelFiles, weights: Path, given: dict[str, Any]) -> Built:
    """The library's own loader knows how each tensor was once named."""
    import_extra("transformers", "transformers").utils.logging.disable_progress_bar()
    logging.getLogger("transformers").setLevel(logging.ERROR)
    whole, name = files.json(_CONFIG), files.name
    with building(name, "transformers"):
        config = dict(whole.get("vision_config") or whole)
        config.setdefault("model_type", f"{whole['model_type']}_vision_model")
        config = {key: value for key, value in config.items() if key not in _UNUSED}
        built, described = model_class(config)
        inputs = files.config(_PROCESSOR, _Processor).inputs(described)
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
        _fill(name, model, state, ())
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


class _Clip(BaseModel):
    embed_dim: PositiveInt
    vision_cfg: dict[str, Any]
    quick_gelu: bool = False


class _OpenClip(BaseModel):
    model_cfg: _Clip
    preprocess_cfg: Inputs | None = None


def _open_clip(files: ModelFiles, weights: Path, given: dict[str, Any]) -> Built:
    library = import_extra("open_clip", "open-clip")
    config = files.config(_CLIP_CONFIG, _OpenClip)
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
    _fill(files.name, model, {k: v for k, v in state.items() if k.startswith("visual.")}, ())
    return Built(
        model, "open_clip", f"clip_{vision.get('timm_model_name') or 'tower'}", arguments, inputs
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
    Format(_CONFIG, "architecture", WEIGHT_FILES, _timm, takes_arguments=True),
    Format(_CONFIG, "model_type", WEIGHT_FILES, _transformers),
    Format(_CLIP_CONFIG, "model_cfg", CLIP_WEIGHTS, _open_clip),
)
