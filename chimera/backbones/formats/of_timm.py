"""Read a model in timm's format."""

import json
from pathlib import Path
from typing import Any

from chimera.backbones.files import ModelFiles
from chimera.backbones.formats.common import CONFIG, Built, Inputs, building, fill
from chimera.errors import InputError
from chimera.runtime.libraries import create


class _Timm(Inputs):
    """Older files have no `pretrained_cfg`, and hold its entries themselves."""

    architecture: str
    model_args: dict[str, Any] | None = None
    pretrained_cfg: Inputs | None = None


def build_timm(files: ModelFiles, weights: Path, given: dict[str, Any]) -> Built:
    import timm

    name, config = files.name, files.config(CONFIG, _Timm)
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
    fill(name, model, files.weights(weights), heads, advice)
    return Built(model, "timm", architecture, arguments, inputs)
