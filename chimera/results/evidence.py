"""Where in an image a model finds the evidence for its prediction.

A feature map's evidence is its gradient times its departure from its own mean, after HiResCAM
(Draelos and Carin, 2020). The maps of all depths and members add up, by their votes.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional as F

from chimera.runtime.network import Network
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.readout import Extractor, ReadOut, kept_side
from chimera.runtime.votes import Array

_BLUR = 1 / 30  # of the side


def evidence(predictor: Predictor, rows: Array, combined: Array) -> Array:
    """A map for each conformed row of one input, whose prediction is `combined`."""
    towards = torch.from_numpy(predictor.bundle.task.target.supporting(combined)).float()
    voters = [
        (network, share * towards)
        for network, share in zip(predictor.networks, predictor.bundle.votes.shares, strict=True)
    ]
    probes = [(network, aim) for network, aim in voters if isinstance(network, ReadOut)]
    extractors = [run for run in predictor.members.extractors if isinstance(run, Extractor)]
    maps = []
    for image in torch.from_numpy(np.array(rows, np.float32)).movedim(-1, 1):
        parts = [_of_network(n, image[None], aim) for n, aim in voters if isinstance(n, Network)]
        parts += _of_probes(probes, extractors, image[None]) if probes else []
        total = torch.stack(parts).sum(0).numpy()
        maps.append(gaussian_filter(total, _BLUR * np.array(total.shape)))
    return np.array(maps, np.float32)


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize N maps of two or three axes."""
    return F.interpolate(maps[:, None], size, mode="bilinear" if len(size) == 2 else "trilinear")[
        :, 0
    ]


def _spread(maps: Tensor, slopes: Tensor | None, size: Sequence[int]) -> Tensor:
    """N maps of this size, each of which keeps its cells' total."""
    departure = (maps - maps.mean(tuple(range(2, maps.ndim)), keepdim=True)).detach()
    cells = (departure * (0 if slopes is None else slopes.nan_to_num())).sum(1)
    return resized(cells, size) * cells[0].numel() / int(np.prod(size))


@torch.enable_grad()
def _of_network(network: Network, image: Tensor, aim: Tensor) -> Tensor:
    genome, maps = network.genome, network.feature_maps(network.tiles(image).requires_grad_())
    score = (network.head(maps[-1]) @ aim).mean() / network.temperature
    layers = zip(maps, torch.autograd.grad(score, maps), strict=True)
    heat = torch.stack([_spread(*layer, genome.view) for layer in layers]).mean(0)
    if not genome.tiles:
        return heat[0]
    whole, side = torch.zeros(image.shape[2:]), genome.tiles[0]
    for (top, left), tile in zip(network.corners, heat, strict=True):
        whole[top : top + side, left : left + side] += tile
    return whole


@torch.enable_grad()
def _of_probes(
    probes: Sequence[tuple[ReadOut, Tensor]], extractors: Sequence[Extractor], image: Tensor
) -> Iterator[Tensor]:
    """No gradient goes through a backbone. A class token has no place, and so adds nothing."""
    with torch.no_grad():
        stages = [run.stages(image) for run in extractors]
    leaves = [[maps.clone().requires_grad_() for maps, _ in outputs] for outputs in stages]
    pooled = {
        run.one: run.pooled([(maps, token) for maps, (_, token) in zip(leaf, outputs, strict=True)])
        for run, leaf, outputs in zip(extractors, leaves, stages, strict=True)
    }
    score = torch.stack([probe.linear(pooled)[0] @ aim for probe, aim in probes]).sum()
    if score.requires_grad:
        score.backward()
    for run, leaf in zip(extractors, leaves, strict=True):
        source, size = run.one, image.shape[2:]
        plane = [n for at, n in enumerate(size) if not source.slabs or at != source.axis]
        kept, slabs = [kept_side(n, source.crop) for n in plane], source.slabs or 1
        seen = kept[::-1] if source.view & 4 else kept
        heat = torch.stack([_spread(maps, maps.grad, seen) for maps in leaf]).sum(0)
        heat = heat.mT if source.view & 4 else heat
        heat = heat.flip([axis for axis, bit in ((1, 2), (2, 1)) if source.view & bit])
        rims = [n - k for n, k in zip(plane, kept, strict=True)][::-1]
        heat = F.pad(heat, [n for rim in rims for n in (rim // 2, rim - rim // 2)])
        if source.slabs:
            depth = size[source.axis]
            yield (heat[torch.arange(depth) * slabs // depth] * slabs / depth).movedim(
                0, source.axis
            )
        else:
            yield heat[0]
