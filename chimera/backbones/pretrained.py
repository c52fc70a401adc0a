"""Turn a VGG's or a ResNet's published weights into a genome and its weights."""

import re
from math import prod

import torch
from torch import Tensor

from chimera.backbones.architectures import ARCHITECTURES, IMAGENET
from chimera.errors import InputError
from chimera.runtime.genome import Conv, Genome
from chimera.runtime.images import Array
from chimera.runtime.network import Network
from chimera.runtime.shapes import input_channels

Weights = dict[str, Tensor]
SUPPORTED = (
    f"Supported are {', '.join(ARCHITECTURES)}. For any other network give timm/NAME, or a hub "
    "repository or folder of timm, transformers or open_clip."
)

# Prefixes that training wrappers add, and timm's names for torchvision's layers.
_SYNONYMS = (
    (r"^((module|model|_orig_mod)\.)+", ""),
    (r"^pre_logits\.fc1", "classifier.0"),
    (r"^pre_logits\.fc2", "classifier.3"),
    (r"^head\.fc", "classifier.6"),
)
_RESNET_NAMES = (
    (r"^layers\.|body\.", ""),
    (r"(layer\d)_", r"\1."),
    (r"conv(\d)\.conv", r"conv\1"),
    (r"conv(\d)\.norm", r"bn\1"),
    (r"shortcut\.conv", "downsample.0"),
    (r"shortcut\.norm", "downsample.1"),
    (r"head\.output0", "fc"),
)


def _renamed(name: str, rules: tuple[tuple[str, str], ...]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def _vgg_names(genome: Genome) -> tuple[tuple[str, str], ...]:
    rules = [("head.hidden0", "classifier.0"), ("head.hidden1", "classifier.3")]
    rules.append(("head.output2", "classifier.6"))
    index = 0
    for layer in genome.layers:
        rules.append((f"layers.{layer.id}.conv", f"features.{index}"))
        rules.append((f"layers.{layer.id}.norm", f"features.{index + 1}"))
        index += 2 + layer.norm if isinstance(layer, Conv) else 1
    return tuple(rules)


def _layout(architecture: str) -> dict[str, tuple[str, torch.Size]]:
    """For each tensor under torchvision's name: our name for it, and its shape."""
    genome = ARCHITECTURES[architecture](IMAGENET)
    rules = _RESNET_NAMES if "resnet" in architecture else _vgg_names(genome)
    with torch.device("meta"):
        state = Network(genome).state_dict()
    return {
        _renamed(name, rules): (name, tensor.shape)
        for name, tensor in state.items()
        if "." in name and "num_batches" not in name
    }


def _is_output(name: str) -> bool:
    return name.startswith(("fc.", "classifier.6."))


def _fold_biases(state: Weights) -> None:
    """A convolution's bias before batch norm is only a shift of that norm's mean."""
    for name in list(state):
        if match := re.fullmatch(r"features\.(\d+)\.bias", name):
            mean = f"features.{int(match[1]) + 1}.running_mean"
            if mean in state and not state[mean].is_meta:
                state[mean] = state[mean] - state[name]
            if mean in state:
                del state[name]


def convert(source: str, stored: Weights) -> tuple[Genome, Weights]:
    """Recognise the architecture by its tensors. The output layer may be absent, or any size."""
    state = {_renamed(k, _SYNONYMS): v for k, v in stored.items() if "num_batches" not in k}
    _fold_biases(state)

    def misfits(layout: dict[str, tuple[str, torch.Size]]) -> list[str]:
        sizes = {name: prod(shape) for name, (_, shape) in layout.items()}
        stored_sizes = {name: tensor.numel() for name, tensor in state.items()}
        return [
            n
            for n in stored_sizes | sizes
            if stored_sizes.get(n) != sizes.get(n) and not _is_output(n)
        ]

    layouts = {architecture: _layout(architecture) for architecture in ARCHITECTURES}
    nearest = min(layouts, key=lambda architecture: len(misfits(layouts[architecture])))
    if wrong := misfits(layouts[nearest]):
        layer, verb = wrong[0].rpartition(".")[0], "has" if wrong[0] in state else "lacks"
        raise InputError(f"{source} is not supported: it {verb} the layer {layer!r}. {SUPPORTED}")
    weights = {
        ours: state[name].float().reshape(-1, *shape[1:])
        for name, (ours, shape) in layouts[nearest].items()
        if name in state and not (_is_output(name) and state[name].numel() != prod(shape))
    }
    return ARCHITECTURES[nearest](IMAGENET), weights


def for_new_data(weights: Weights, old: Genome, new: Genome) -> Weights:
    """Adapt weights to other data: drop the output layer and the input's scale, and repeat the
    first filters for every channel.
    """
    kept = {k: v for k, v in weights.items() if "." in k and not k.startswith("head.output")}
    before, after = input_channels(old), input_channels(new)
    first = next((layer for layer in old.layers if isinstance(layer, Conv)), None)
    if (
        first
        and not old.trunk
        and before != after
        and not old.stem.kernel
        and not old.stem.coordinates
    ):
        name = f"layers.{first.id}.conv.weight"
        kept[name] = kept[name][:, torch.arange(after) % before] * before / after
    return kept


def _levels(examples: Array) -> tuple[float, float]:
    values = torch.from_numpy(examples.astype("float32")).flatten()[: 2**23]
    low, high = values.quantile(torch.tensor([0.001, 0.999])).tolist()
    return low, low + (high - low or float(values.max() - values.min()) or 1)


def levels(examples: Array) -> tuple[tuple[float, float], ...]:
    """Find each channel's values that published weights see as 0 and 1. Colours share theirs."""
    if (channels := examples.shape[-1]) not in (1, 3):
        return tuple(_levels(examples[..., channel]) for channel in range(channels))
    low, high = _levels(examples)
    return ((0.0, 255.0) if examples.dtype == "uint8" and high > 100 else (low, high),) * channels


def normalisation(mean: tuple[float, ...], std: tuple[float, ...], examples: Array) -> Weights:
    """The weights' own normalisation, which is of values from 0 to 1, in the images' units."""
    low, high = torch.tensor(levels(examples), dtype=torch.double).T
    low, span = low.float(), (high - low).float()
    scaled = {"mean": low + span * torch.tensor(mean), "std": span * torch.tensor(std)}
    return {name: tensor.view(-1, 1, 1) for name, tensor in scaled.items()}
