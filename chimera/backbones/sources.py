"""Fetch pretrained weights: from timm's hub models, from torchvision, or from a file."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from chimera.backbones.architectures import ARCHITECTURES
from chimera.backbones.downloads import DownloadError, Downloads, is_public, status_of
from chimera.backbones.pretrained import SUPPORTED, Weights, convert
from chimera.backbones.references import Reference
from chimera.data.names import expanded
from chimera.errors import InputError
from chimera.runtime.genome import Genome

_PLAIN = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Linear)
_INERT = (nn.Identity, nn.Dropout, nn.Flatten, nn.Sequential)


@dataclass(frozen=True)
class Pretrained:
    """A published ResNet or VGG as a genome with weights.

    `mean` and `std` are of values from 0 to 1. The defaults are ImageNet's.
    """

    genome: Genome
    weights: Weights
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


def published_name(reference: str) -> str:
    """Give a reference's full name, with its library if it is timm's or one of `ARCHITECTURES`."""
    reference = Reference.of(reference).place
    name = reference.lower()
    if name in ARCHITECTURES:
        return f"timm/{name}.a1_in1k" if "resnet" in name else f"torchvision/{name}"
    if expanded(reference).exists():
        return str(expanded(reference).resolve())
    return name if "/" in name else f"timm/{name}"


def why_private(reference: str) -> str | None:
    """Why not everyone may have these weights, as the end of a sentence. None for public ones."""
    import timm

    parts = Reference.of(reference)
    name = reference = parts.place
    if name.lower() in ARCHITECTURES:
        return None
    if expanded(reference).exists():
        return "is on your disk"
    library, _, model = published_name(reference).rpartition("/")
    if library == "timm" and timm.is_model(model) and (config := timm_config(model)):
        name = config.hf_hub_id or name
    elif library == "torchvision" or "/" not in name:  # a name that is unknown gets its own error
        return None
    if is_public(name, parts.revision):
        return None
    return "is gated or private, or the hub could not be asked whether it is"


def load_pretrained(reference: str, downloads: Downloads | None = None) -> Pretrained | None:
    """Load `resnet18`, `timm/resnet18.a2_in1k`, `torchvision/vgg16_bn`, or a file's path.

    These become genomes whose every layer the bees can edit. For anything else it gives None.
    """
    if not Reference.of(reference).is_plain:
        return None
    library, _, model = published_name(reference).rpartition("/")
    if library == "torchvision":
        return _from_torchvision(model, downloads or Downloads())
    if library == "timm" and model.partition(".")[0] in ARCHITECTURES:
        return _from_timm(model, downloads or Downloads())
    if (path := expanded(reference)).is_file():
        return Pretrained(*convert(reference, read_weights_file(path)))
    return None


def read_weights_file(path: Path) -> Weights:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        stored = torch.load(path, "cpu", weights_only=True)
        for wrapper in ("state_dict", "model_state_dict", "model"):
            stored = stored.get(wrapper, stored)
        return {name: tensor.detach() for name, tensor in stored.items()}
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        OSError,
        EOFError,
        RuntimeError,
        AttributeError,
        LookupError,
        ValueError,
    ) as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors; pickled objects are never loaded. "
            "Save it with torch.save(model.state_dict(), ...), or as safetensors."
        ) from error


def _check_layers(name: str, model: nn.Module) -> None:
    """Refuse a model before its weights are downloaded."""
    for path, layer in model.named_modules():
        leaf = next(layer.children(), None) is None
        if (leaf and not isinstance(layer, _PLAIN + _INERT)) or getattr(layer, "groups", 1) > 1:
            raise InputError(
                f"{name} is not supported: it has the layer {path!r}, a {layer}. {SUPPORTED}"
            )
    convert(name, model.state_dict())


def _torchvision_names() -> list[str]:
    from torchvision import models  # slow to import, like timm

    return models.list_models(models)


def _from_torchvision(name: str, downloads: Downloads) -> Pretrained:
    from torchvision import models

    if name not in _torchvision_names():
        raise InputError(f"torchvision has no model {name!r}. {SUPPORTED}")
    if name not in ARCHITECTURES:
        _check_layers(name, models.get_model(name))
    weights = models.get_model_weights(name).DEFAULT
    try:
        with downloads.timed():
            state = weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise DownloadError(name, weights.url, status_of(error)) from error
    return Pretrained(*convert(name, state))


def timm_config(name: str) -> Any:
    """What timm knows of these weights, or None if it has none for the architecture."""
    import timm

    try:
        return timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise InputError(f"timm has no weights {name!r}: {error}") from error


def _from_timm(name: str, downloads: Downloads) -> Pretrained:
    config = timm_config(name)
    assert config and config.hf_hub_id
    state = read_weights_file(downloads.fetch(config.hf_hub_id))
    return Pretrained(*convert(name, state), config.mean, config.std)
