"""How far an image lies from those that a network knows, in that network's own features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .patches import squared_gaps
from .readout import centre_and_scale
from .votes import TINY, Array

KNOWN_ROWS = 256
PREFIX = "familiar."  # of its tensors, among a network's weights
_WIDTH, _NEIGHBOURS = 128, 3


@dataclass(frozen=True)
class Familiar:
    """Sketches of some known images, and how far each lies from those of other groups."""

    centre: Tensor
    scale: Tensor
    sketches: Tensor
    distances: Tensor

    @classmethod
    def of(cls, features: Tensor, groups: Array) -> "Familiar":
        features = features.float().nan_to_num().cpu()
        centre, scale = centre_and_scale(features)
        sketches = _sketched((features - centre) / scale).half()
        same_group = torch.from_numpy(groups[:, None] == groups)
        if (~same_group).sum(1).min() < _NEIGHBOURS:
            same_group = torch.eye(len(groups), dtype=torch.bool)
        apart = torch.cdist(sketches.float(), sketches.float()).masked_fill(same_group, torch.inf)
        return cls(centre, scale, sketches, _to_the_nearest(apart))

    @classmethod
    def among(cls, weights: Mapping[str, Tensor]) -> "Familiar | None":
        stored = {k.removeprefix(PREFIX): v for k, v in weights.items() if k.startswith(PREFIX)}
        return cls(**stored) if stored else None

    @property
    def weights(self) -> dict[str, Tensor]:
        return {PREFIX + name: value for name, value in vars(self).items()}

    def distance(self, features: Tensor) -> Tensor:
        sketches = _sketched((features.cpu() - self.centre) / self.scale)
        # ONNX has no `cdist`.
        squares = squared_gaps(sketches, self.sketches.float()) + sketches.square().sum(1, True)
        return _to_the_nearest(squares.clamp(min=0).sqrt())


def _sketched(values: Tensor) -> Tensor:
    """A count sketch (Charikar et al., 2002): far fewer columns, at about the same distances."""
    if (width := values.shape[1]) <= _WIDTH:
        return values
    signs = 1 - 2 * (torch.arange(width) ** 2 * 2654435761 % 65537 % 2)
    return F.pad(values * signs, (0, -width % _WIDTH)).unflatten(1, (-1, _WIDTH)).sum(1)


def _to_the_nearest(distances: Tensor) -> Tensor:
    count = max(min(_NEIGHBOURS, distances.shape[1] - 1), 1)
    return distances.topk(count, largest=False).values.mean(1)


def novelty(known: Mapping[int, Familiar], distances: Tensor, shares: Sequence[float]) -> Tensor:
    """The share of the known images that lie nearer, from those members x inputs distances."""
    rows = min(len(member.distances) for member in known.values())
    usual = torch.stack([member.distances[:rows] for member in known.values()])
    votes = torch.tensor([shares[member] for member in known])[:, None]
    theirs, queries = ((votes * (apart + TINY).log()).sum(0) for apart in (usual, distances))
    return (theirs < queries[:, None]).to(distances.dtype).mean(1)
