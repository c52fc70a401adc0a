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
from .trunks import BackboneCache, Weights
from .unet import UNetwork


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
        self._passes = shared_passes(genes)
        self.probed = shared_passes(genome.probe for genome in genomes if genome.probe)
        self.extractors = nn.ModuleList(  # members share their training data, and so its levels
            Extractor(source, last, genomes[0].inputs, genes[0].levels, backbone_cache)
            for source, last in self._passes.items()
        )
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self._outputs(images, self._pooled(images))

    def with_distances(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' outputs, and how far each image lies from those that each member knows."""
        pooled, distances = self._pooled(images), []
        for at, known in self.familiar.items():
            distances.append(known.distance(self._features(at, images, pooled)))
        return self._outputs(images, pooled), torch.stack(distances)[..., None]

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' outputs, and the features of the first and heaviest, as 1 x N x F."""
        pooled = self._pooled(images)
        return self._outputs(images, pooled), self._features(0, images, pooled)[None]

    def _features(self, member: int, images: Tensor, pooled: dict[Pass, Pooled]) -> Tensor:
        network: Any = self.networks[member]
        return network.features(images if isinstance(network, Network) else pooled)

    def _pooled(self, images: Tensor) -> dict[Pass, Pooled]:
        outputs: dict[Pass, Pooled] = {}
        run: Any
        for source, run in zip(self._passes, self.extractors, strict=True):
            stages = run.stages(images)
            outputs[source] = {map_name(at): maps for at, (maps, _) in enumerate(stages)}
            outputs[source] |= run.pooled(stages) if source in self.probed else {}
        return outputs

    def _outputs(self, images: Tensor, pooled: dict[Pass, Pooled]) -> Tensor:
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
