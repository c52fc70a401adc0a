"""Where in an image a model finds the evidence for its prediction.

A feature map's evidence is its gradient times its departure from the map of a blank image, after
HiResCAM (Draelos and Carin, 2020). Padding makes every map stand out at its rim, and the blank
image's does so too. A head or a patch scorer has its own map. All depths and members add up, by
their votes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional as F

from chimera.runtime.backbones import Pass
from chimera.runtime.heads import HeadNetwork
from chimera.runtime.network import Network
from chimera.runtime.patches import PatchScorer
from chimera.runtime.pyfunc import Predictor, exact_convolutions
from chimera.runtime.readout import Extractor, ReadOut, kept_side
from chimera.runtime.votes import Array

_BLUR = 1 / 30  # of the side. A model that pools first knows places only roughly
Stages = Mapping[Pass, Sequence[tuple[Tensor, Tensor | None]]]  # as `Extractor.stages` gives them


@exact_convolutions()
def evidence(predictor: Predictor, rows: Array, combined: Array) -> Array:
    """A map for each conformed row of one input, whose prediction is `combined`."""
    towards = torch.from_numpy(predictor.bundle.task.target.supporting(combined)).float()
    towards = towards.to(predictor.device)
    voters: dict[type, list[tuple[Any, Tensor]]] = defaultdict(list)
    for network, share in zip(predictor.networks, predictor.bundle.votes.shares, strict=True):
        voters[type(network)].append((network, share * towards))
    extractors = [run for run in predictor.members.extractors if isinstance(run, Extractor)]
    probed = [run for run in extractors if run.one in predictor.members.probed]
    maps = []
    for row in torch.from_numpy(np.array(rows, np.float32)).movedim(-1, 1).split(1):
        image = row.to(predictor.device)
        blank, size = _blank(image), image.shape[2:]
        with torch.no_grad():
            stages = {run.one: run.stages(image) for run in extractors}
        rough = [_of_network(network, image, blank, aim) for network, aim in voters[Network]]
        rough += _of_probes(voters[ReadOut], probed, stages, blank)
        total = sum(rough, torch.zeros(size)).numpy()
        total = gaussian_filter(total, _BLUR * np.array(size), mode="constant") if rough else total
        fine = (_of_head(head, stages, aim, size) for head, aim in voters[HeadNetwork])
        scored = (_of_patches(own, stages, aim, size) for own, aim in voters[PatchScorer])
        maps.append(sum((*fine, *scored), total))
    return np.array(maps, np.float32)


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize N maps of two or three axes."""
    mode = "bilinear" if len(size) == 2 else "trilinear"
    return F.interpolate(maps[:, None], size, mode=mode)[:, 0]


def _blank(image: Tensor) -> Tensor:
    """An image of this one's median colour."""
    return _median(image).expand_as(image).contiguous()


def _median(maps: Tensor) -> Tensor:
    return maps.flatten(2).median(2).values.view(*maps.shape[:2], *[1] * (maps.ndim - 2))


def _spread(maps: Tensor, slopes: Tensor | None, size: Sequence[int]) -> Tensor:
    """N maps of this size on the CPU, which keep their cells' totals. A typical cell is 0."""
    departure = (maps - _median(maps)).detach()
    cells = (departure * (0 if slopes is None else slopes.nan_to_num())).sum(1)
    return resized(cells.cpu(), size) * cells[0].numel() / int(np.prod(size))


@torch.enable_grad()
def _of_head(head: HeadNetwork, stages: Stages, aim: Tensor, size: Sequence[int]) -> Array:
    """Each cell's own score, as far as the head's pooling counts it."""
    maps = [stages[head.gene.source][at][0] for at in head.gene.stages]
    hidden = head.hidden(head.standardised(maps))
    [slopes] = torch.autograd.grad(head.unbounded(hidden)[0] @ aim, hidden)
    heat = _spread(hidden, slopes, size)[0].numpy()
    return gaussian_filter(heat, np.divide(size, hidden.shape[2:]) / 2, mode="constant")


@torch.no_grad()
def _of_patches(scorer: PatchScorer, stages: Stages, aim: Tensor, size: Sequence[int]) -> Array:
    """Each cell's distance, in the unit of the anomaly score."""
    distances = scorer.distances([stages[scorer.gene.source][at][0] for at in scorer.gene.stages])
    return resized((aim * scorer.calibrated(distances)).cpu(), size)[0].numpy()


@torch.enable_grad()
def _of_network(network: Network, image: Tensor, blank: Tensor, aim: Tensor) -> Tensor:
    genome, maps = network.genome, network.feature_maps(network.tiles(image).requires_grad_())
    score = (network.head(maps[-1]) @ aim).mean() / network.temperature
    with torch.no_grad():
        blanks = network.feature_maps(network.tiles(blank)[:1])
    layers = zip(maps, blanks, torch.autograd.grad(score, maps), strict=True)
    parts = [_spread(x - empty, slopes, genome.view) for x, empty, slopes in layers]
    heat = torch.stack(parts).mean(0)
    if not genome.tiles:
        return heat[0]
    whole, side = torch.zeros(image.shape[2:]), genome.tiles[0]
    for (top, left), tile in zip(network.corners, heat, strict=True):
        whole[top : top + side, left : left + side] += tile
    return whole


@torch.enable_grad()
def _of_probes(
    probes: Sequence[tuple[ReadOut, Tensor]],
    extractors: Sequence[Extractor],
    stages: Stages,
    blank: Tensor,
) -> Iterator[Tensor]:
    """No gradient goes through a backbone. A class token has no place, and so adds nothing."""
    if not probes:
        return
    leaves = {
        run.one: [(maps.clone().requires_grad_(), token) for maps, token in stages[run.one]]
        for run in extractors
    }
    pooled = {run.one: run.pooled(leaves[run.one]) for run in extractors}
    score = torch.stack([probe.linear(pooled)[0] @ aim for probe, aim in probes]).sum()
    if score.requires_grad:
        score.backward()
    for run in extractors:
        source, outputs, size = run.one, leaves[run.one], blank.shape[2:]
        plane = [n for at, n in enumerate(size) if not source.slabs or at != source.axis]
        kept, slabs = [kept_side(n, source.crop) for n in plane], source.slabs or 1
        seen = kept[::-1] if source.view & 4 else kept
        pairs = zip(outputs, run.stages(blank), strict=True)
        parts = [_spread(x - empty, x.grad, seen) for (x, _), (empty, _) in pairs]
        heat = torch.stack(parts).sum(0)
        heat = heat.mT if source.view & 4 else heat
        heat = heat.flip([axis for axis, bit in ((1, 2), (2, 1)) if source.view & bit])
        rims = [n - k for n, k in zip(plane, kept, strict=True)][::-1]
        heat = F.pad(heat, [n for rim in rims for n in (rim // 2, rim - rim // 2)])
        if source.slabs:
            depth = size[source.axis]
            along = heat[torch.arange(depth) * slabs // depth] * slabs / depth
            yield along.movedim(0, source.axis)
        else:
            yield heat[0]
