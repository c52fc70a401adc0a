"""Start a head from its parent's weights. Each copy keeps its own, and so never sees its fold."""

import torch

from chimera.runtime.heads import HeadNetwork
from chimera.runtime.trunks import Weights


@torch.no_grad()
def inherit(child: HeadNetwork, parent: Weights) -> None:
    """Copy what overlaps. A new stage, block, channel or kernel's rim starts with no effect."""
    copies, state = child.gene.copies, child.state_dict()
    trained = [name for name in state if name.startswith(("inputs", "norm", "blocks", "pools"))]
    for name in trained:
        if name.endswith(("centre", "scale", "num_batches_tracked")):
            continue
        if name in parent:
            new, old = (w.unflatten(0, (copies, -1)) for w in (state[name], parent[name]))
            _copy_overlap(new, old.to(new))
        elif name.startswith("inputs") or (name.startswith("blocks") and "norm.weight" in name):
            state[name].zero_()
    if not any(stage.conv.weight.any() for stage in child.stage_inputs):  # it shares no stage
        for stage in child.stage_inputs:
            stage.conv.reset_parameters()


def _copy_overlap(new: torch.Tensor, old: torch.Tensor) -> None:
    """Both are copies x outputs, perhaps x inputs, and perhaps x a kernel, whose centre stays."""
    outputs = min(new.shape[1], old.shape[1])
    new, old = new[:, :outputs].zero_(), old[:, :outputs]
    for axis in range(2, new.ndim):
        length = min(new.shape[axis], old.shape[axis])
        new, old = (
            w.narrow(axis, (w.shape[axis] - length) // 2 * (axis > 2), length) for w in (new, old)
        )
    new.copy_(old)
