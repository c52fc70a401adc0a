"""The rival for pretrained starts: all of timm's ResNet-18, fine-tuned for the whole time limit.

Like the fixed network, it shares only the numeric precision and the allocator setting with the
product. It trains on the validation rows too, if they were drawn from the training rows.
"""

import time

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from chimera.data.dataset import Dataset
from chimera.runtime.images import Array
from chimera.training.device import autocast, keep_freed_memory
from experiments.fixed_network import flip_and_shift, shuffled_batches


def fine_tune_and_predict(
    data: Dataset, rows: Array, seconds: float, side: int, batch: int, device: torch.device
) -> Array:
    """Test predictions for 8-bit images. Loading and scoring are not charged."""
    keep_freed_memory()
    target = data.task.target
    network = timm.create_model(
        "resnet18.a1_in1k", pretrained=True, num_classes=len(data.task.names)
    )
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    config = timm.data.resolve_model_data_config(network)
    mean, std = (torch.tensor(config[key], device=device).view(3, 1, 1) for key in ("mean", "std"))

    def pixels(chosen: Array) -> Tensor:
        return torch.from_numpy(np.asarray(data.images[chosen])).to(device).permute(0, 3, 1, 2)

    def forward(images: Tensor) -> Tensor:
        x = F.interpolate(
            (images / 255 - mean) / std, (side, side), mode="bilinear", antialias=True
        )
        with autocast(device):
            return network(x.contiguous(memory_format=torch.channels_last)).float()

    images, truth = pixels(rows), torch.from_numpy(target.encode(data.targets[rows])).to(device)
    truth = truth.float() if truth.is_floating_point() else truth
    adam = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    start = time.monotonic()
    for picks in shuffled_batches(len(images), batch, device):
        progress = (time.monotonic() - start) / seconds
        if progress >= 1:
            break
        outputs = forward(flip_and_shift(images[picks].float(), min(images.shape[2:]) // 8))
        target.training_losses(outputs, truth[picks], 0.1, 0.1).mean().backward()
        adam.param_groups[0]["lr"] = 0.001 * min(progress / 0.05, (1 - progress) / 0.95)
        adam.step()
        adam.zero_grad()
    network.eval()
    with torch.no_grad():
        outputs = torch.cat([forward(chunk) for chunk in pixels(data.rows["test"]).split(batch)])
    return target.decode(outputs.cpu().numpy())
