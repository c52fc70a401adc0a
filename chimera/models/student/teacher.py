"""Ask a teacher for its answers, for as long as it may take."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from chimera.backbones.features import FeatureCache
from chimera.backbones.maps import MapCache
from chimera.core.tasks import Sample
from chimera.models.head import runner as heads
from chimera.models.network import infer
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.runtime.backbones import deepest
from chimera.runtime.members import Members
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.votes import Array
from chimera.training.loader import Loader
from chimera.training.pixels import Pixels

_FIRST_ROWS, _MOST_ROWS = 16, 512  # at a time


def consult(
    teacher: Teacher,
    loader: Loader,
    cache: FeatureCache,
    backbone_cache: BackboneCache,
    images: Array,
    seconds: float,
) -> SoftTargets:
    """Get soft targets. Labelled rows come first, as their passes are often cached already.

    An answer that a member gave without the row's label is kept. Unanswered images are left out.
    """
    end, opinions = time.monotonic() + seconds, teacher.left_out.copy()
    weights = map(safetensors.torch.load, teacher.weights)
    members = Members(teacher.genomes, weights, backbone_cache).to(loader.device)
    latency = infer.one_image_ms(members, loader)
    if len(lacking := np.flatnonzero(np.isnan(opinions).any((0, 2)))):
        own_end = end - seconds / 2 if len(images) and math.isfinite(seconds) else end
        answers = _asked(members, loader, cache, loader.sampled(Sample(lacking)), own_end)
        known = opinions[:, (done := lacking[: answers.shape[1]])]
        opinions[:, done] = np.where(np.isnan(known), answers, known)
    if len(images):
        other = FeatureCache(images, Pixels(images, loader.device), loader.device, backbone_cache)
        rows = torch.arange(len(images), device=other.pixels.home)
        answers = _asked(members, loader, other, rows, end)
        opinions, images = np.concatenate([opinions, answers], 1), images[: answers.shape[1]]
    return SoftTargets(teacher.votes.combine(opinions).astype(np.float32), images, latency)


def _asked(
    members: Members, loader: Loader, cache: FeatureCache, rows: Tensor, end: float
) -> Array:
    """Members x rows x outputs answers, for as many of the first rows as the time allows."""
    return np.concatenate([_answers(members, loader, cache, c) for c in _in_time(rows, end)], 1)


def _in_time(rows: Tensor, end: float) -> Iterator[Tensor]:
    """Each chunk should take half of the time left, since some rows may be cached and some not."""
    done, size = 0, _FIRST_ROWS
    while done < len(rows) and (not done or time.monotonic() < end):
        start = time.monotonic()
        yield rows[done : done + size]
        done, now = done + size, time.monotonic()
        able = size * (end - now) / 2 / max(now - start, 1e-6)
        size = int(min(max(able, _FIRST_ROWS), 4 * size, _MOST_ROWS))


@torch.no_grad()
def _answers(members: Members, loader: Loader, cache: FeatureCache, rows: Tensor) -> Array:
    models: list[Any] = list(members.networks)
    numbers, answers = rows.cpu().numpy(), []
    genes = [model.genome.probe for model in models if model.genome.probe]
    for source, last in deepest(tap for gene in genes for tap in gene.taps).items():
        cache.fill(source, last, genes[0].levels, numbers, math.inf)
    for model in models:
        if gene := model.genome.probe:
            outputs = model.of_taps([cache.values(tap, gene.levels, numbers) for tap in gene.taps])
            answers.append(loader.task.target.decode(outputs.cpu().numpy()))
        elif model.genome.map_head:
            answers.append(heads.predict(model, MapCache(cache), loader.task, numbers, math.inf))
        else:
            answers.append(infer.predict(model, loader, rows, pixels=cache.pixels))
    return np.stack(answers)
