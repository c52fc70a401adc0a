"""An ensemble's networks as one module. Probes and heads that share a backbone pass run it once."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .backbones import Pass, shared_passes
from .genome import Genome
from .heads import HeadNetwork
from .network import Network
from .novelty import PREFIX, Familiar
from .patches import PatchScorer
from .readout import Extractor, Pooled, ReadOut, map_name
from .trunks import BackboneCache, StageOutput, Weights
from .unet import UNetwork

Stages = dict[Pass, list[StageOutput]]


class Members(nn.Module):
    """A module from raw N x C x H x W images to each member's logits, or standardised values."""

    def __init__(
        self, genomes: Sequence[Genome], weights: Iterable[Weights], backbone_cache: BackboneCache
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(_built(genome, backbone_cache) for genome in genomes)
        self.familiar: dict[int, Familiar] = {}  # by member
        for at, (network, own) in enumerate(zip(self.networks, weights, strict=True)):
            state = {name: value for name, value in own.items() if not name.startswith(PREFIX)}
            network.load_state_dict(_borrowed(network) | state)
            self.familiar |= {at: known} if (known := Familiar.among(own)) else {}
        genes = [genome.reader for genome in genomes if genome.reader]
        self.probed = shared_passes(genome.probe for genome in genomes if genome.probe)
        self.extractors = nn.ModuleList(  # members share their training data, and so its levels
            Extractor(source, last, genomes[0].inputs, genes[0].levels, backbone_cache)
            for source, last in shared_passes(genes).items()
        )
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images, self.pooled(self.stages(images)))

    def with_distances(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' outputs, and their `distances` with a last axis of one."""
        pooled = self.pooled(self.stages(images))
        return self.outputs(images, pooled), self.distances(images, pooled)[..., None]

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' outputs, and the features of the first and heaviest, as 1 x N x F."""
        pooled = self.pooled(self.stages(images))
        return self.outputs(images, pooled), self._features(0, images, pooled)[None]

    def distances(self, images: Tensor, pooled: dict[Pass, Pooled]) -> Tensor:
        """For each member that knows some images, how far these lie from those."""
        known = self.familiar.items()
        return torch.stack([own.distance(self._features(at, images, pooled)) for at, own in known])

    def _features(self, member: int, images: Tensor, pooled: dict[Pass, Pooled]) -> Tensor:
        network: Any = self.networks[member]
        return network.features(images if isinstance(network, Network) else pooled)

    def stages(self, images: Tensor) -> Stages:
        """Run each backbone pass."""
        extractors: Any = self.extractors
        return {run.one: run.stages(images) for run in extractors}

    def pooled(self, stages: Stages) -> dict[Pass, Pooled]:
        outputs: dict[Pass, Pooled] = {}
        run: Any
        for run in self.extractors:
            read = stages[run.one]
            outputs[run.one] = {map_name(at): maps for at, (maps, _) in enumerate(read)}
            outputs[run.one] |= run.pooled(read) if run.one in self.probed else {}
        return outputs

    def outputs(self, images: Tensor, pooled: dict[Pass, Pooled]) -> Tensor:
        return torch.stack(
            [
                n.predict(images) if isinstance(n, Network | UNetwork) else n(pooled)
                for n in self.networks
            ]
        )


def _built(genome: Genome, backbone_cache: BackboneCache) -> nn.Module:
    if genome.reader:
        return {"probe": ReadOut, "head": HeadNetwork, "patches": PatchScorer}[genome.kind](genome)
    return (UNetwork if genome.unet else Network)(genome, backbone_cache)


def _borrowed(network: nn.Module) -> Weights:
    return network.borrowed() if isinstance(network, Network | UNetwork) else {}
