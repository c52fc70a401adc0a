"""What fine-tuning adds to the one-cycle trainer: its optimiser, and a first output layer."""

import math
import time
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from chimera.core.tasks import Sample
from chimera.models.network.infer import chunk_rows
from chimera.runtime.network import Dense, Network
from chimera.runtime.shapes import head_input
from chimera.training.device import adamw, autocast
from chimera.training.loader import Loader

PEAK_RATE = 0.007  # a step, as a share of the tensor's typical weight
_VECTOR_SIZE = 0.3  # stands for the typical weight of a bias or of batch norm
_UNNORMALISED_SHARE = 1 / 4
_DECAY = 0.05
_MOST_FEATURES = 2**25


class RelativeAdam:
    """AdamW whose step is in proportion to each tensor's size.

    Published networks differ tenfold in the scale of their weights, so no one rate suits them all.
    Sizes are rounded to a quarter of an octave, since each group costs its own kernels.
    """

    def __init__(self, network: Network) -> None:
        normalised = any(isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d) for m in network.modules())
        normalised &= not network.genome.trunk  # whose statistics are fixed
        by_size = defaultdict[float, list[Tensor]](list)
        for weight in (p for p in network.parameters() if p.requires_grad):
            size = _VECTOR_SIZE
            if weight.ndim > 1:
                size = max(float(weight.detach().std()), 0.3 / math.sqrt(weight[0].numel()))
            by_size[2 ** (round(4 * math.log2(size)) / 4)].append(weight)
        share = 1 if normalised else _UNNORMALISED_SHARE
        groups = [{"params": weights, "size": size * share} for size, weights in by_size.items()]
        self.adam = adamw(groups, _DECAY)

    def step(self, rate: Tensor) -> None:
        for group in self.adam.param_groups:
            group["lr"] = rate * group["size"]
        self.adam.step()


@torch.no_grad()
def fit_output(
    network: Network, loader: Loader, sample: Sample, count: int, deadline: float
) -> int:
    """Solve for the output layer by ridge regression on up to `count` rows. Returns how many.

    Each row goes through the network once, and leave-one-out error chooses the penalty.
    """
    from sklearn.linear_model import RidgeCV  # slow to import

    count = min(count, 8192, _MOST_FEATURES // math.prod(head_input(network.genome)))
    picks = torch.randperm(len(sample.rows))[: max(2, count)].numpy()
    rows, chunks = loader.sampled(sample)[picks], []
    network.eval()
    for chunk in rows.split(max(2, chunk_rows(network, loader.device))):
        images = loader.pixels.for_training(chunk, network.genome)
        with autocast(loader.device):
            features = network.head[:-1](network.body(images))
        chunks.append(features.flatten(1).float().cpu())
        if time.monotonic() > deadline:
            break
    x = torch.cat(chunks).nan_to_num().double()
    picks = picks[: len(x)]
    y = loader.task.target.ridge_targets(loader.targets[sample.rows[picks]].cpu().numpy())
    y = np.where(np.isnan(y), np.nansum(y, 0) / np.isfinite(y).sum(0).clip(1), y)
    spread = x.std(0) + x.std(0).mean() + 1e-12  # a nearly dead feature must not be magnified
    ridge = RidgeCV(x.shape[1] * np.geomspace(1e-3, 10, 9))
    ridge.fit((x / spread).numpy(), y.astype(float), loader.weights(sample)[picks])
    output = network.head[-1]
    assert isinstance(output, Dense) and output.bias is not None
    output.weight.copy_((torch.from_numpy(ridge.coef_) / spread).view(output.weight.shape))
    output.bias.copy_(torch.as_tensor(ridge.intercept_))
    return len(x)
