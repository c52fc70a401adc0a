"""Ask a teacher for its answers and features, for as long as it may take."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from chimera.backbones.features import FeatureCache
from chimera.core.tasks import Sample
from chimera.models.network import infer
from chimera.models.portfolio import PORTFOLIO
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.runtime.backbones import deepest
from chimera.runtime.members import Members
from chimera.runtime.readout import ReadOut, centre_and_scale, unit_rows
from chimera.runtime.trunks import BackboneCache
from chimera.runtime.votes import Array
from chimera.training.loader import Loader
from chimera.training.pixels import Pixels

_SIZES = PORTFOLIO.students
_FIRST_ROWS, _MOST_ROWS = 16, 512  # at a time


def consult(
    teacher: Teacher,
    loader: Loader,
    cache: FeatureCache,
    backbone_cache: BackboneCache,
    images: Array,
    seconds: float,
) -> SoftTargets:
    """The labelled rows come first, as their passes are often cached from the teacher's job.

    An answer that a member gave without the row's label is kept. Unanswered images are left out.
    """
    end, opinions = time.monotonic() + seconds, teacher.left_out.copy()
    weights = map(safetensors.torch.load, teacher.weights)
    members = Members(teacher.genomes, weights, backbone_cache).to(loader.device)
    latency = infer.one_image_ms(members, loader)
    rows = loader.sampled(Sample.everything(labelled := opinions.shape[1]))
    own_end = end - seconds / 2 if len(images) and math.isfinite(seconds) else end
    said, features = _asked(members, loader, cache, rows, own_end)
    fresh = opinions[:, : (done := len(features))]
    np.copyto(fresh, said, where=np.isnan(fresh))
    if len(images):
        other = FeatureCache(images, Pixels(images, loader.device), loader.device, backbone_cache)
        rows = torch.arange(len(images), device=other.pixels.home)
        said, more = _asked(members, loader, other, rows, end)
        opinions, features = np.concatenate([opinions, said], 1), torch.cat([features, more])
        images = images[: len(more)]
    reduced = _reduced(features)
    return SoftTargets(
        answers=teacher.votes.combine(opinions).astype(np.float32),
        features=np.insert(reduced, [done] * (labelled - done), 0, axis=0),
        images=images,
        examined=min(int(_SIZES.examined_share * len(images)), _SIZES.most_examined),
        one_image_ms=latency,
    )


def _asked(
    members: Members, loader: Loader, cache: FeatureCache, rows: Tensor, end: float
) -> tuple[Array, Tensor]:
    """Members x rows x outputs opinions, and the rows' features, for the first rows."""
    opinions, features = zip(
        *(_answers(members, loader, cache, chunk) for chunk in _in_time(rows, end)), strict=True
    )
    return np.concatenate(opinions, 1), torch.cat(features)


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
def _answers(
    members: Members, loader: Loader, cache: FeatureCache, rows: Tensor
) -> tuple[Array, Tensor]:
    networks: list[Any] = list(members.networks)
    readers, numbers = [n for n in networks if isinstance(n, ReadOut)], rows.cpu().numpy()
    described = dict.fromkeys(tap for reader in readers for tap in reader.described)
    genes = {reader: gene for reader in readers if (gene := reader.genome.probe)}
    taps = described | dict.fromkeys(tap for gene in genes.values() for tap in gene.taps)
    levels = next((gene.levels for gene in genes.values()), ())
    for one, last in deepest(taps).items():
        cache.fill(one, last, levels, numbers, math.inf)
    values = {tap: cache.values(tap, levels, numbers) for tap in taps}
    opinions, features = [], [values[tap] for tap in described]
    for network in networks:
        if gene := genes.get(network):
            outputs = network.of_taps([values[tap] for tap in gene.taps])
            opinions.append(loader.task.target.decode(outputs.cpu().numpy()))
        else:
            opinions.append(infer.predict(network, loader, rows, pixels=cache.pixels))
            features.append(infer.features(network, cache.pixels, rows))
    return np.stack(opinions), torch.cat(features, 1).nan_to_num().cpu()


def _reduced(features: Tensor) -> Array:
    """The leading principal components of the standardised columns."""
    values = unit_rows(features, *centre_and_scale(features)).nan_to_num()
    directions = torch.pca_lowrank(values, min(_SIZES.features, *values.shape))[2]
    return (values @ directions).numpy()
