"""A network's first weights: fresh ones, and whatever its parent can pass on."""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chimera.runtime.genome import Genome
from chimera.runtime.network import ConvBlock, Network, ResidualBlock, channels_last
from chimera.runtime.trunks import BackboneCache
from chimera.training.loader import Loader

Weights = dict[str, Tensor]
_WHITENING_EPSILON = 5e-4
_WHITENING_PATCHES = 2**17


@torch.no_grad()
def build(
    genome: Genome,
    loader: Loader,
    parent: Weights | None = None,
    backbone_cache: BackboneCache | None = None,
) -> Network:
    """A network on the loader's device. Its mutations keep the parent's function where they can."""
    network = Network(genome, backbone_cache).to(loader.device)
    network.mean.copy_(loader.mean)
    network.std.copy_(loader.std)
    _initialise(network)
    inherited = dict(parent or {})
    inherited.pop("temperature", None)
    if (stem := network.stem) is not None:
        old = inherited.get("stem.weight")
        if old is None or old.shape != stem.weight.shape:
            examples = network.prepare(loader.examples(genome))
            inherited["stem.weight"] = _whitening_filters(examples, stem)
    for name, tensor in network.state_dict().items():
        resized = ".model." in name and name in inherited and inherited[name].shape != tensor.shape
        if name in inherited and not resized:  # a backbone's positions come anew from the shelf
            _copy_overlap(
                tensor, inherited[name].to(loader.device), resample=name.startswith("head")
            )
    for conv in (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)):
        conv.weight.data = channels_last(conv.weight.data)
    if parent:
        _make_new_norms_neutral(network, parent, loader.examples(genome, 32))
    return network


def _initialise(network: Network) -> None:
    """Blocks with batch norm start as the identity, as far as their shapes allow."""
    for block in network.layers.modules():
        if isinstance(block, ConvBlock) and block.conv.bias is None:
            nn.init.dirac_(block.conv.weight[: block.conv.in_channels])
        elif isinstance(block, ResidualBlock):
            for weight in block.body[-1].norm.parameters():  # type: ignore[union-attr]
                weight.zero_()
    convs = (block.conv for block in network.layers.modules() if isinstance(block, ConvBlock))
    plain = [conv for conv in convs if conv.bias is not None]
    if len(plain) > 4:  # torch's default shrinks the signal at each layer, and deep stacks stall
        for conv in plain:
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")


def _whitening_filters(images: Tensor, stem: nn.Conv2d | nn.Conv3d) -> Tensor:
    """The leading eigenvectors of the training patches, scaled to unit variance, in both signs."""
    images = images[: max(1, _WHITENING_PATCHES * prod(stem.stride) // prod(images.shape[2:]))]
    patches = images.movedim(1, -1)
    for axis, window in enumerate(zip(stem.kernel_size, stem.stride, strict=True), 1):
        patches = patches.unfold(axis, *window)
    patches = patches.reshape(-1, stem.weight[0].numel())
    values, vectors = torch.linalg.eigh((patches.T @ patches / len(patches)).double())
    filters = (vectors / (values.clamp(min=0) + _WHITENING_EPSILON).sqrt()).T.flip(0)
    filters = filters[: stem.out_channels // 2].reshape(-1, *stem.weight.shape[1:])
    return torch.cat([filters, -filters]).float()


def _copy_overlap(new: Tensor, old: Tensor, resample: bool) -> None:
    """Old outputs ignore new inputs and a larger kernel's rim. New outputs keep fresh weights."""
    if new.shape == old.shape:
        new.copy_(old)
        return
    kept = min(len(new), len(old))
    if new.ndim < 4:
        new[:kept] = old[:kept]
        return
    if resample:  # the head's grid changed: spread each cell's weight over the cells that cover it
        cells = prod(old.shape[2:]) / prod(new.shape[2:])
        old = getattr(F, f"adaptive_avg_pool{new.ndim - 2}d")(old, new.shape[2:]) * cells
    _, inputs, *rims = (a - b for a, b in zip(new.shape, old.shape, strict=True))
    margins = [*(n for rim in reversed(rims) for n in (rim // 2, rim - rim // 2)), 0, inputs]
    new[:kept] = F.pad(old[:kept], margins)  # negative margins crop
    if kept < len(new):  # Muon rescales a weight as a whole, so new rows must match the old
        fresh = F.normalize(torch.randn_like(new[kept:]).flatten(1)).view(new[kept:].shape)
        new[kept:] = fresh * old.flatten(1).norm(dim=1).mean()


def _make_new_norms_neutral(network: Network, parent: Weights, images: Tensor) -> None:
    """A new layer's batch norm undoes its own normalisation, as in Net2Net (Chen et al., 2016)."""

    def neutralise(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, *range(2, images.ndim)), correction=0)
        spread = (variance + norm.eps).sqrt()  # type: ignore[operator]
        state = {"running_mean": mean, "running_var": variance, "weight": spread, "bias": mean}
        norm.load_state_dict(state, strict=False)

    inner = list(network.layers.named_children())
    for name, layer in network.layers.named_children():
        if isinstance(layer, ResidualBlock) and any(f"layers.{name}." in key for key in parent):
            inner += [(f"{name}.body.{n}", b) for n, b in layer.body[:-1].named_children()]
    hooks = [
        block.norm.register_forward_pre_hook(neutralise)
        for name, block in inner
        if isinstance(block, ConvBlock)
        and block.conv.bias is None
        and f"layers.{name}.conv.weight" not in parent
    ]
    if hooks:
        network.eval()(images)
    for hook in hooks:
        hook.remove()
