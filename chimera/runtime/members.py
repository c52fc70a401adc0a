"""An ensemble's networks as one module. Read-outs that share a backbone pass run it once."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from .backbones import deepest
from .genome import Genome
from .network import Network
from .readout import Extractor, ReadOut
from .trunks import Shelf, Weights


class Members(nn.Module):
    """From raw N x C x H x W images to members x N x outputs logits, or standardised values."""

    def __init__(self, genomes: Sequence[Genome], weights: Iterable[Weights], shelf: Shelf) -> None:
        super().__init__()
        self.networks = nn.ModuleList(
            ReadOut(genome) if genome.read_out else Network(genome, shelf) for genome in genomes
        )
        for network, own in zip(self.networks, weights, strict=True):
            network.load_state_dict(_borrowed(network) | own)
        genes = [genome.read_out for genome in genomes if genome.read_out]
        self._passes = deepest(tap for gene in genes for tap in gene.taps)
        self.extractors = nn.ModuleList(  # members share their training data, and so its levels
            Extractor(one, last, genomes[0].inputs, genes[0].levels, shelf)
            for one, last in self._passes.items()
        )
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        pooled = {one: run(images) for one, run in zip(self._passes, self.extractors, strict=True)}
        return torch.stack(
            [n.predict(images) if isinstance(n, Network) else n(pooled) for n in self.networks]
        )


def _borrowed(network: nn.Module) -> Weights:
    return network.borrowed() if isinstance(network, Network) else {}
