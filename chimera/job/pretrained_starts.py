"""Turn one name in `--from` into networks to fine-tune, and backbones to fit probes on."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import safetensors.torch

from chimera.backbones.architectures import ARCHITECTURES
from chimera.backbones.downloads import Downloads
from chimera.backbones.loading import LoadedBackbone, load_backbone
from chimera.backbones.pretrained import for_new_data, normalisation
from chimera.backbones.sources import load_pretrained, published_name
from chimera.core.space import Space
from chimera.core.tasks import Checkpoint
from chimera.data.dataset import Dataset
from chimera.data.mapped import each_row
from chimera.errors import InputError
from chimera.models.network.transfer import adapt, on_backbone
from chimera.models.portfolio import PORTFOLIO
from chimera.models.unet.space import suits
from chimera.runtime.backbones import Backbone, Tap
from chimera.runtime.bundle import NO_WEIGHTS
from chimera.runtime.genome import Genome
from chimera.runtime.images import Array
from chimera.runtime.shapes import input_channels
from chimera.runtime.trunks import Weights
from chimera.store.backbones import read_backbone
from chimera.store.candidates import Candidate
from chimera.store.models import read_weights
from chimera.store.store import open_store
from chimera.training.outcome import Parent


@dataclass(frozen=True)
class ResolvedStart:
    """What one start brings. A resumed job finds it again by its `origin`."""

    origin: str
    networks: list[tuple[Checkpoint, Parent]]
    weights: dict[Backbone, bytes] = field(default_factory=dict)
    to_read: tuple[Backbone, ...] = ()  # the backbones that get probes
    taps: tuple[Tap, ...] = ()  # of a logged probe


def examples(data: Dataset) -> Array:
    size = data.task.shape[1:]
    every = slice(None, None, math.ceil(min(size) / 2 ** (14 // len(size))))
    images = each_row(data.images, data.rows["train"][:256])
    return np.stack([image[(every,) * len(size)].copy() for image in images])


def published(
    name: str, data: Dataset, space: Space, downloads: Downloads, others: list[ResolvedStart]
) -> ResolvedStart:
    """A ResNet or VGG is rebuilt, so that the bees can edit it. A bare name of one is only that."""
    if data.task.dims == 3:
        advice = (
            "can read volumes in 3-D. Give timm/NAME, a backbone's folder or scratch, or --dims 2"
        )
        return _frozen(name, downloads, advice)
    if data.task.finds_anomalies:
        return _frozen(name, downloads, "can find anomalies. Give timm/NAME or a backbone's folder")
    if data.masks:
        return _for_masks(name, downloads)
    networks = []
    again = published_name(name) in {published_name(other.origin) for other in others}
    if source := None if again else load_pretrained(name, downloads):
        genome = adapt(source.genome, data.task, space)
        weights = for_new_data(source.weights, source.genome, genome)
        networks.append(_start(name, genome, weights, source.mean, source.std, data))
    if name.lower() in ARCHITECTURES or (source and not published_name(name).startswith("timm/")):
        return ResolvedStart(name, networks)
    if not (loaded := load_backbone(name, downloads)):
        raise InputError(
            f"{name!r} is no file, folder, timm model, hub repository or logged model. Give "
            f"timm/NAME, OWNER/REPOSITORY, or one of {', '.join(ARCHITECTURES)}. "
            "Searches also start from scratch."
        )
    backbone = loaded.backbone
    networks = networks if source or again else [_trunk(name, backbone, data, space)]
    return ResolvedStart(name, networks, {backbone: loaded.weights}, (backbone,))


def _backbone(name: str, downloads: Downloads) -> LoadedBackbone | None:
    """The backbone of this name, unless it is torchvision's, a file or nothing."""
    known = published_name(name) if name.lower() in ARCHITECTURES else name
    return None if known.startswith("torchvision/") else load_backbone(known, downloads)


def _frozen(name: str, downloads: Downloads, advice: str) -> ResolvedStart:
    """A backbone that is only read, and never trained."""
    if not (loaded := _backbone(name, downloads)):
        raise InputError(f"{name!r} is no backbone, and only those {advice}.")
    return ResolvedStart(name, [], {loaded.backbone: loaded.weights}, (loaded.backbone,))


def _for_masks(name: str, downloads: Downloads) -> ResolvedStart:
    loaded = _backbone(name, downloads)
    if not loaded or not suits(loaded.backbone):
        raise InputError(
            f"{name!r} is no convolutional backbone, and only those can be a U-Net's encoder. "
            f"Give one such as {PORTFOLIO.unets.backbone}, or scratch."
        )
    return ResolvedStart(name, [], {loaded.backbone: loaded.weights}, (loaded.backbone,))


def logged(candidate: Candidate, same_data: bool, data: Dataset, space: Space) -> ResolvedStart:
    key, genome = f"models:/{candidate.model_id}", candidate.genome
    shared = {backbone: read_backbone(open_store(), backbone) for backbone in genome.backbones}
    if not genome.reader and genome.dims != data.task.dims:
        raise InputError(
            f"{key} is a network of {genome.dims} dimensions. Give --dims {genome.dims}."
        )
    if genome.reader:
        trunks = [_trunk(one.name, one, data, space) for one in shared if data.task.dims == 2]
        taps = genome.probe.taps if genome.probe and genome.inputs == data.task.shape else ()
        return ResolvedStart(key, trunks, shared, tuple(shared), taps)
    if not candidate.weight_bytes:
        raise InputError(f"{key} cannot be a start. {NO_WEIGHTS}")
    content = read_weights(open_store(), candidate.model_id)
    if same_data:
        genome = genome if space.augment == "auto" else replace(genome, augment=space.augment)
        start = Checkpoint(key, genome, ready=True), Parent(content, candidate.trial.lr_bounds)
        return ResolvedStart(key, [start], shared)
    adapted = adapt(genome, data.task, space)
    weights = for_new_data(safetensors.torch.load(content), genome, adapted)
    return ResolvedStart(
        key, [(Checkpoint(key, adapted), Parent(safetensors.torch.save(weights)))], shared
    )


def _trunk(key: str, backbone: Backbone, data: Dataset, space: Space) -> tuple[Checkpoint, Parent]:
    genome = adapt(on_backbone(backbone), data.task, space)
    return _start(key, genome, {}, backbone.mean, backbone.std, data)


def _start(
    key: str,
    genome: Genome,
    weights: Weights,
    mean: tuple[float, ...],
    std: tuple[float, ...],
    data: Dataset,
) -> tuple[Checkpoint, Parent]:
    """Other channels than the weights' own are standardised, which comes to much the same."""
    if input_channels(genome) == len(mean):
        weights = weights | normalisation(mean, std, examples(data))
    content = safetensors.torch.save({name: value.contiguous() for name, value in weights.items()})
    return Checkpoint(key, genome), Parent(content)
