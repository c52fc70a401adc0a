"""Load a backbone: by timm's name for it, or from a folder or a repository on the hub."""

import hashlib
import json
import re
import tempfile
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from chimera.backbones.downloads import WEIGHTS, DownloadError, Downloads
from chimera.backbones.files import ModelFiles
from chimera.backbones.formats import FORMATS, KNOWN
from chimera.backbones.formats.common import Built, Inputs, building
from chimera.backbones.references import Reference
from chimera.backbones.sources import timm_config
from chimera.backbones.survey import survey
from chimera.data.names import expanded
from chimera.errors import InputError
from chimera.runtime.backbones import Backbone
from chimera.runtime.libraries import with_layers


@dataclass(frozen=True)
class LoadedBackbone:
    """A backbone with its weights, in the safetensors format and without a classifier."""

    backbone: Backbone
    weights: bytes


def load_backbone(text: str, downloads: Downloads) -> LoadedBackbone | None:
    """Load a folder, timm model or hub repository. Gives None if the text names none of those."""
    import timm  # slow to import

    reference = Reference.of(text)
    name, folder = reference.place, expanded(reference.place)
    if folder.is_dir():
        return _from_files(ModelFiles(folder.resolve().name, downloads, folder), reference)
    if ":" not in name and timm.is_model(bare := name.lower().removeprefix("timm/")):
        return _from_timm(replace(reference, place=bare), downloads)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) or folder.parent.is_dir():
        return None
    return _from_files(ModelFiles(name, downloads, None, reference.revision), reference)


def _from_files(files: ModelFiles, reference: Reference) -> LoadedBackbone:
    for kind in KNOWN:
        if kind.mark in files.json(kind.config) and (weights := files.find(*kind.weights)):
            if reference.arguments and not kind.takes_arguments:
                raise InputError(f"Only timm's models take arguments. Give just {reference.place}.")
            built = kind.build(files, weights, reference.arguments)
            licence = built.inputs.license or files.licence()
            return _published(files.name, built, licence, files.commit(weights))
    raise _no_model(files, reference)


def _no_model(files: ModelFiles, reference: Reference) -> InputError:
    if reference.revision and not files.folder:
        return InputError(
            f"The hub has no model {files.name} at the revision {reference.revision!r}. "
            "A revision is a branch, a tag, or all 40 digits of a commit."
        )
    if files.folder:
        return InputError(f"The folder {reference.place} holds no model. {FORMATS}")
    return InputError(f"{files.name} is no folder here, and no model on the hub. {FORMATS}")


def _from_timm(reference: Reference, downloads: Downloads) -> LoadedBackbone:
    """timm's own loader knows which weights must be converted. It unpickles only tensors."""
    import timm

    config = timm_config(name := reference.place)
    if not config or not config.hf_hub_id:
        raise InputError(f"timm has no weights for {name!r} on the hub. Give a folder. {FORMATS}")
    files = ModelFiles(config.hf_hub_id, downloads, None, reference.revision)
    if not (file := files.find(config.hf_hub_filename or WEIGHTS)):
        raise DownloadError(files.name, f"its {WEIGHTS}", HTTPStatus.NOT_FOUND)
    overlay = {"file": str(file), "custom_load": False}
    with building(name, "timm"):
        options: dict[str, Any] = with_layers(reference.arguments) | {"num_classes": 0}
        model = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    inputs = Inputs.model_validate(config.to_dict())
    arguments = {"img_size": inputs.input_size[1:]} if config.fixed_input_size else {}
    built = Built(model, "timm", name.partition(".")[0], arguments | reference.arguments, inputs)
    return _published(files.name, built, inputs.license, files.commit(file))


def _published(name: str, built: Built, licence: str | None, commit: str) -> LoadedBackbone:
    inputs, text = built.inputs, json.dumps(built.arguments)
    channels, native = built.arguments.get("in_chans", inputs.input_size[0]), inputs.input_size[1:]
    step, token, stages, embedding = survey(name, built.model, channels, native)
    weights = _as_bytes(built.model)
    digest = hashlib.sha256(weights)
    digest.update(f"{built.architecture}{text}".encode())
    mean, std = ((values * channels)[:channels] for values in (inputs.mean, inputs.std))
    backbone = Backbone(
        name=name,
        licence=licence or "unknown",
        digest=digest.hexdigest()[:24],
        architecture=built.architecture,
        arguments=text,
        mean=mean,
        std=std,
        native=native,
        step=step,
        token=token,
        stages=stages,
        embedding=embedding,
        library=built.library,
        revision=commit,
    )
    return LoadedBackbone(backbone, weights)


def _as_bytes(model: nn.Module) -> bytes:
    """By way of a file, since serialising in memory holds the weights twice more."""
    state, seen = {}, set[int]()
    for key, value in model.state_dict().items():  # the format refuses tensors that share memory
        place = value.untyped_storage().data_ptr()
        state[key] = (value.clone() if place in seen else value).contiguous()
        seen.add(place)
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file(state, file := Path(folder, WEIGHTS))
        return file.read_bytes()
