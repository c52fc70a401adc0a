"""Fetch pretrained weights: from timm's hub models, from torchvision, or from a file."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from chimera.data.names import expanded
from chimera.errors import InputError
from chimera.runtime.genome import Genome
from chimera.spaces.models import ARCHITECTURES
from chimera.training.pretrained import SUPPORTED, Weights, convert

_PLAIN = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Linear)
_INERT = (nn.Identity, nn.Dropout, nn.Flatten, nn.Sequential)
_HUB_FILE, _HUB_SECONDS = "model.safetensors", 5


class DownloadError(InputError):
    def __init__(self, name: str, url: str) -> None:
        super().__init__(
            f"{name} could not be downloaded; is this machine offline? "
            f"Fetch {url} elsewhere, and give that file's path in place of the name."
        )


@dataclass(frozen=True)
class Pretrained:
    """`mean` and `std` are of values from 0 to 1. The defaults are ImageNet's."""

    genome: Genome
    weights: Weights
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


def load_pretrained(reference: str) -> Pretrained:
    """`resnet18`, `timm/resnet18.a2_in1k`, `torchvision/vgg16_bn`, or a file's path."""
    name, path = reference.lower(), expanded(reference)
    if name in ARCHITECTURES:
        name = f"timm/{name}.a1_in1k" if "resnet" in name else f"torchvision/{name}"
    elif path.is_file():
        return Pretrained(*convert(reference, _read(path)))
    library, _, model = name.removeprefix("hf_hub:").removeprefix("hf-hub:").rpartition("/")
    if library == "torchvision" or (not library and model in _torchvision_names()):
        return _from_torchvision(model)
    if library in ("timm", "") and (found := _from_timm(model)):
        return found
    raise InputError(
        f"{reference!r} is no file, pretrained network or logged model. {SUPPORTED} "
        "Searches also start from scratch, or from a registered name or models:/ URI."
    )


def _read(path: Path) -> Weights:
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


def _from_torchvision(name: str) -> Pretrained:
    from torchvision import models

    if name not in _torchvision_names():
        raise InputError(f"torchvision has no model {name!r}. {SUPPORTED}")
    if name not in ARCHITECTURES:
        _check_layers(name, models.get_model(name))
    weights = models.get_model_weights(name).DEFAULT
    try:
        state = weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise DownloadError(name, weights.url) from error
    return Pretrained(*convert(name, state))


def _from_timm(name: str) -> Pretrained | None:
    import huggingface_hub as hub
    import timm

    if not timm.is_model(name):
        return None
    if name.partition(".")[0] not in ARCHITECTURES:
        _check_layers(name, timm.create_model(name.partition(".")[0]))
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise InputError(f"timm has no weights {name!r}: {error}") from error
    assert config and config.hf_hub_id
    url = hub.hf_hub_url(config.hf_hub_id, _HUB_FILE)
    path = hub.try_to_load_from_cache(config.hf_hub_id, _HUB_FILE)
    if not isinstance(path, str):
        try:  # one question first, since an offline download would retry for half a minute
            hub.get_hf_file_metadata(url, timeout=_HUB_SECONDS)
            path = hub.hf_hub_download(config.hf_hub_id, _HUB_FILE)
        except Exception as error:  # its HTTP client's errors share no base that it exports
            raise DownloadError(config.hf_hub_id, url) from error
    return Pretrained(*convert(name, _read(Path(path))), config.mean, config.std)
