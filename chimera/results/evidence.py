"""Where in an image a model finds the evidence for its prediction.

A feature map's evidence is its gradient times its departure from the map of a blank image, after
HiResCAM (Draelos and Carin, 2020). Padding makes every map stand out at its rim, and the blank
image's does so too. A head or a patch scorer has its own map. All depths and members add up, by
their votes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.runtime.heads import HeadNetwork
from chimera.runtime.limits import Array, Decoded
from chimera.runtime.members import Members, Stages
from chimera.runtime.network import Network
from chimera.runtime.patches import PatchScorer
from chimera.runtime.pyfunc import Predictor, exact_convolutions
from chimera.runtime.readout import Extractor, ReadOut, kept_side
from chimera.runtime.resizing import centred, fitted
from chimera.runtime.task import Task
from chimera.runtime.volumes import axis_codes, turned

_BLUR = 1 / 30  # of the side. A model that pools first knows places only roughly


@exact_convolutions()
@torch.no_grad()
def evidence(predictor: Predictor, rows: Array, combined: Array) -> Array:
    """A map for each conformed row of one input, whose prediction is `combined`."""
    target, members = predictor.bundle.task.target, predictor.members
    towards = target.supporting(torch.tensor(target.probabilities(combined))).float()
    towards, shares = towards.to(predictor.device), predictor.bundle.votes.shares
    maps = []
    for row in torch.from_numpy(np.array(rows, np.float32)).movedim(-1, 1).split(1):
        image = row.to(predictor.device)
        maps.append(evidence_map(members, shares, image, members.stages(image), towards))
    return torch.stack(maps).numpy()


def evidence_map(
    members: Members, shares: Sequence[float], image: Tensor, stages: Stages, towards: Tensor
) -> Tensor:
    """The map of a batch of one image, on the CPU. An ONNX export traces this."""
    voters: dict[type, list[tuple[Any, Tensor]]] = defaultdict(list)
    for network, share in zip(members.networks, shares, strict=True):
        voters[type(network)].append((network, share * towards))
    extractors = (run for run in members.extractors if isinstance(run, Extractor))
    probed = [run for run in extractors if run.one in members.probed]
    blank, size = _blank(image), image.shape[2:]
    rough = [_of_network(network, image, blank, aim) for network, aim in voters[Network]]
    rough += _of_probes(voters[ReadOut], probed, stages, blank)
    maps = [_blurred(torch.stack(rough).sum(0), _BLUR * np.array(size))] if rough else []
    maps += (_of_head(head, stages, aim, size) for head, aim in voters[HeadNetwork])
    maps += (_of_patches(own, stages, aim, size) for own, aim in voters[PatchScorer])
    return torch.stack(maps).sum(0).detach()


def on_the_input(maps: Array, image: Decoded, task: Task) -> Array:
    """The rows' maps without their padding, at the input's own size and in its orientation."""
    upright = turned(image, task.orientation, for_slicing=True)
    size, canvas = upright.pixels.shape[1:3], task.shape[1:]
    rows, columns = centred(fitted(size, canvas, task.proportions), canvas)
    maps = resized(torch.from_numpy(maps[:, rows, columns]), size).numpy()
    return turned(replace(upright, pixels=maps), axis_codes(image)).pixels


def _blurred(heat: Tensor, deviations: Array) -> Tensor:
    """A Gaussian blur, with zeros beyond the rim."""
    for axis, deviation in enumerate(deviations):
        side = heat.shape[axis]
        kernel = np.exp(-0.5 * (np.arange(1 - side, side) / deviation) ** 2)
        kernel = np.where(kernel > 1e-4, kernel / kernel.sum(), 0).astype(np.float32)
        matrix = torch.from_numpy(kernel[np.arange(side)[:, None] - np.arange(side) + side - 1])
        heat = (heat.movedim(axis, -1) @ matrix).movedim(-1, axis)
    return heat


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize N maps of two or three axes."""
    mode = "bilinear" if len(size) == 2 else "trilinear"
    return F.interpolate(maps[:, None], size, mode=mode)[:, 0]


def _blank(image: Tensor) -> Tensor:
    """An image of this one's median colour."""
    return _median(image).expand_as(image).contiguous()


def _median(maps: Tensor) -> Tensor:
    """Each channel's. ONNX has no median."""
    cells = maps.flatten(2)
    lower = cells.topk((cells.shape[2] + 1) // 2, largest=False, sorted=False).values.amax(2)
    return lower.view(*maps.shape[:2], *[1] * (maps.ndim - 2))


def _spread(maps: Tensor, slopes: Tensor | None, size: Sequence[int]) -> Tensor:
    """N maps of this size on the CPU, which keep their cells' totals. A typical cell is 0."""
    departure = maps.detach() - _median(maps.detach())
    cells = (departure * (0 if slopes is None else slopes.nan_to_num())).sum(1)
    return resized(cells.cpu(), size) * cells[0].numel() / int(np.prod(size))


@torch.enable_grad()
def _of_head(head: HeadNetwork, stages: Stages, aim: Tensor, size: Sequence[int]) -> Tensor:
    """Each cell's own score, as far as the head's pooling counts it."""
    maps = [stages[head.gene.source][at][0] for at in head.gene.stages]
    hidden = head.hidden(head.standardised(maps)).detach().requires_grad_()
    [slopes] = torch.autograd.grad(head.unbounded(hidden)[0] @ aim, hidden)
    return _blurred(_spread(hidden, slopes, size)[0], np.divide(size, hidden.shape[2:]) / 2)


@torch.no_grad()
def _of_patches(scorer: PatchScorer, stages: Stages, aim: Tensor, size: Sequence[int]) -> Tensor:
    """Each cell's distance, in the unit of the anomaly score."""
    distances = scorer.distances([stages[scorer.gene.source][at][0] for at in scorer.gene.stages])
    return resized((aim * scorer.calibrated(distances)).cpu(), size)[0]


@torch.enable_grad()
def _of_network(network: Network, image: Tensor, blank: Tensor, aim: Tensor) -> Tensor:
    genome, maps = (
        network.genome,
        network.feature_maps(network.tiles(image).clone().requires_grad_()),
    )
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
    """No gradient goes through a backbone. Tokens and embeddings have no place on the map."""
    if not probes:
        return
    leaves = {
        run.one: [(maps.clone().requires_grad_(), vectors) for maps, vectors in stages[run.one]]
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
