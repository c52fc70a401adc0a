"""Load any timm model: by timm's name for it, or from a hub repository or folder in its format."""

import difflib
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from chimera.backbones.downloads import PICKLED, WEIGHTS, DownloadError, Downloads
from chimera.backbones.sources import read_weights_file, timm_config
from chimera.backbones.survey import survey
from chimera.data.names import expanded
from chimera.errors import InputError
from chimera.runtime.backbones import Backbone
from chimera.runtime.trunks import Weights, create

_CONFIG = "config.json"
_FORMAT = f"timm's format is a {_CONFIG} that names the `architecture`, beside {WEIGHTS}."


@dataclass(frozen=True)
class LoadedBackbone:
    """A backbone with its weights, in the safetensors format and without a classifier."""

    backbone: Backbone
    weights: bytes


class _Inputs(BaseModel):
    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 224, 224)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, ...] = (0.229, 0.224, 0.225)
    license: str | None = None


class _Config(_Inputs):
    """Older files have no `pretrained_cfg`, and hold its entries themselves."""

    architecture: str
    model_args: dict[str, Any] | None = None
    pretrained_cfg: _Inputs | None = None


def load_backbone(reference: str, downloads: Downloads) -> LoadedBackbone | None:
    """Load a folder, timm model or hub repository. Gives None if the reference is none of those."""
    import timm  # slow to import

    if (folder := expanded(reference)).is_dir():
        weights = next((folder / n for n in (WEIGHTS, PICKLED) if (folder / n).exists()), None)
        if not weights or not (folder / _CONFIG).exists():
            raise InputError(f"The folder {reference} holds no model. {_FORMAT}")
        return _from_files(folder.resolve().name, _config(folder / _CONFIG, reference), weights)
    name = re.sub("^hf[-_]hub:", "", reference)
    if ":" not in name and timm.is_model(bare := name.lower().removeprefix("timm/")):
        return _from_timm(bare, downloads)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) or folder.parent.is_dir():
        return None
    config = _config(_fetched(name, _CONFIG, downloads), name)
    try:
        return _from_files(name, config, _fetched(name, WEIGHTS, downloads))
    except DownloadError as error:
        if not error.absent:
            raise
        return _from_files(name, config, _fetched(name, PICKLED, downloads))


def _fetched(repository: str, file: str, downloads: Downloads) -> Path:
    try:
        return downloads.fetch(repository, file)
    except DownloadError as error:
        import timm

        near = difflib.get_close_matches(repository.partition("/")[2], timm.list_models(), 1, 0.85)
        hint = "".join(f" Is it timm/{name}?" for name in near if name not in repository)
        error.args = (
            f"{repository} is no folder here, and could not be downloaded: {error.reason}.{hint} "
            f"You can fetch its {_CONFIG} and {WEIGHTS} elsewhere, and give their folder.",
        )
        raise


def _config(path: Path, name: str) -> _Config:
    try:
        return _Config.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        reason = str(error)
        if isinstance(error, ValidationError):
            reason = "{loc}: {msg}".format(**error.errors()[0])
        raise InputError(f"The {_CONFIG} of {name} cannot be used ({reason}). {_FORMAT}") from error


def _from_timm(name: str, downloads: Downloads) -> LoadedBackbone:
    """timm's own loader knows which weights must be converted."""
    import timm

    config = timm_config(name)
    if not config or not config.hf_hub_id:
        raise InputError(f"timm has no weights for {name!r} on the hub. Give a folder. {_FORMAT}")
    state = read_weights_file(
        _fetched(config.hf_hub_id, config.hf_hub_filename or WEIGHTS, downloads)
    )
    overlay = {"state_dict": state, "custom_load": False}
    model = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0)
    inputs = _Inputs.model_validate(config.to_dict())
    arguments = {"img_size": inputs.input_size[1:]} if config.fixed_input_size else {}
    return _published(config.hf_hub_id, model, name.partition(".")[0], arguments, inputs)


def _from_files(name: str, config: _Config, weights: Path) -> LoadedBackbone:
    import timm

    architecture, inputs = config.architecture.partition(".")[0], config.pretrained_cfg or config
    if ":" in architecture or not timm.is_model(architecture):
        raise InputError(f"{name} is a {architecture!r}, which timm {timm.__version__} lacks.")
    arguments = {"in_chans": inputs.input_size[0]} | (config.model_args or {})
    try:
        model = create(architecture, json.dumps(arguments))
        if model.pretrained_cfg.get("fixed_input_size") and "img_size" not in arguments:
            arguments["img_size"] = inputs.input_size[1:]
            model = create(architecture, json.dumps(arguments))
    except (TypeError, ValueError, AssertionError, LookupError, RuntimeError) as error:
        raise InputError(f"timm cannot build {name} from its `model_args`: {error}") from error
    _load(name, model, read_weights_file(weights))
    return _published(name, model, architecture, arguments, inputs)


def _load(name: str, model: Any, stored: Weights) -> None:
    """Any tensor but the classifier's that is left over means that this is another network."""
    wanted, named = model.state_dict(), model.pretrained_cfg.get("classifier") or ()
    heads = ("head", *([named] if isinstance(named, str) else named))
    misfits = [key for key in wanted if key not in stored or stored[key].shape != wanted[key].shape]
    misfits += [key for key in stored if key not in wanted and not key.startswith(heads)]
    if misfits := [key for key in misfits if "num_batches" not in key]:
        raise InputError(
            f"The weights of {name} do not fit its architecture, first at {misfits[0]!r}. Its "
            f"{_CONFIG} must give the arguments that it was built with, under `model_args`."
        )
    model.load_state_dict(stored, strict=False)


def _published(
    name: str, model: Any, architecture: str, arguments: dict[str, Any], inputs: _Inputs
) -> LoadedBackbone:
    channels, text = arguments.get("in_chans", inputs.input_size[0]), json.dumps(arguments)
    state = {key: value.contiguous().clone() for key, value in model.state_dict().items()}
    weights = safetensors.torch.save(state)
    digest = hashlib.sha256(weights)
    digest.update(f"{architecture}{text}".encode())
    mean, std = ((values * channels)[:channels] for values in (inputs.mean, inputs.std))
    native = inputs.input_size[1:]
    step, token, stages = survey(name, model, channels, native)
    identity = (name, inputs.license or "unknown", digest.hexdigest()[:24], architecture, text)
    return LoadedBackbone(Backbone(*identity, mean, std, native, step, token, stages), weights)
