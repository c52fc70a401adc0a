"""The rival: one hand-designed network, trained for the whole time limit.

It follows the ideas of Keller Jordan's cifar10-airbench. It shares no model or training code with
the product, so that a fault in the product cannot weaken it. It does share the numeric precision
and the allocator setting.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chimera.data.dataset import Dataset, Split
from chimera.runtime.images import Array
from chimera.training.device import autocast, keep_freed_memory

BATCH = 256
Widths = tuple[int, int, int]


def best_widths(seconds: float, device: torch.device) -> Widths:
    if device.type == "cuda":
        return (128, 384, 512)
    return (32, 64, 96) if seconds <= 180 else (48, 128, 128)


def _build(sample: Tensor, widths: Widths, outputs: int) -> nn.Sequential:
    patches = F.unfold(sample, 2).transpose(1, 2).flatten(0, 1)
    values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (vectors / (values + 5e-4).sqrt()).T.reshape(-1, sample.shape[1], 2, 2)
    whiten = nn.Conv2d(sample.shape[1], 2 * len(filters), 2, bias=False).requires_grad_(False)
    whiten.weight.copy_(torch.cat([filters, -filters]))
    layers: list[nn.Module] = [whiten, nn.ReLU()]
    channels, size = whiten.out_channels, [side - 1 for side in sample.shape[2:]]
    for width in widths:
        window = (min(2, size[0]), min(2, size[1]))
        size = [max(1, side // 2) for side in size]
        for pool in (nn.MaxPool2d(window), nn.Identity()):
            conv = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            nn.init.dirac_(conv.weight.data[:channels])
            layers += [conv, pool, nn.BatchNorm2d(width, momentum=0.4), nn.ReLU(inplace=True)]
            channels = width
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(width, outputs))


@torch.no_grad()
def _muon(velocities: dict[Tensor, Tensor], rate: float) -> None:
    for weight, velocity in velocities.items():
        assert weight.grad is not None
        velocity.mul_(0.6).add_(weight.grad)
        step = (weight.grad + 0.6 * velocity).flatten(1)
        step = step / (step.norm() + 1e-7)
        for _ in range(3):
            with autocast(weight.device):
                gram = step @ step.T
                step = 3.4445 * step + (-4.775 * gram + 2.0315 * gram @ gram) @ step
        weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(step.view(weight.shape), alpha=rate)


def flip_and_shift(images: Tensor, reach: int = 2) -> Tensor:
    count, _, height, width = images.shape
    flipped = torch.rand(count, 1, 1, 1, device=images.device) < 0.5
    padded = F.pad(torch.where(flipped, images.flip(3), images), (reach,) * 4, "reflect")
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * reach + 1, (2, count), device=images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def shuffled_batches(count: int, size: int, device: torch.device) -> Iterator[Tensor]:
    while True:
        order = torch.randperm(count, device=device)
        yield from order.split(size)[: max(1, count // size)]


class _Trainer:
    def __init__(self, images: Tensor, widths: Widths, outputs: int) -> None:
        self.network = _build(images[:5000].cpu(), widths, outputs)
        self.network.to(images.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        trained = [weight for weight in self.network.parameters() if weight.requires_grad]
        self._velocities: dict[Tensor, Tensor] = {
            w: torch.zeros_like(w) for w in trained if w.ndim == 4
        }
        others = [w for w in trained if w.ndim < 4]
        self._adam = torch.optim.AdamW(others, weight_decay=0.02, fused=True)

    def forward(self, batch: Tensor) -> Tensor:
        with autocast(batch.device):
            return self.network(batch.contiguous(memory_format=torch.channels_last)).float()

    def step(self, batch: Tensor, truth: Tensor, factor: float) -> None:
        if truth.is_floating_point():
            F.huber_loss(self.forward(batch), truth, delta=0.1).backward()
        else:
            F.cross_entropy(self.forward(batch), truth, label_smoothing=0.1).backward()
        self._adam.param_groups[0]["lr"] = 0.01 * factor
        self._adam.step()
        _muon(self._velocities, 0.08 * factor)
        self.network.zero_grad()


def stepper(widths: Widths, device: torch.device, steps: int) -> Callable[[], None]:
    """What trains for so many steps on noise of CIFAR-10's shape, and waits for the device."""
    images = torch.randn(BATCH, 3, 32, 32, device=device)
    trainer, truth = _Trainer(images, widths, 10), torch.randint(10, (BATCH,), device=device)

    def train() -> None:
        for _ in range(steps):
            trainer.step(images, truth, 1)
        next(trainer.network[-1].parameters()).cpu()

    return train


def train_and_predict(
    data: Dataset, seconds: float, augment: bool, seed: int, device: torch.device, widths: Widths
) -> Array:
    """Test predictions after `seconds` of training. Loading and scoring are not charged."""
    keep_freed_memory()
    torch.manual_seed(seed)
    task = data.task

    def pixels(split: Split) -> Tensor:
        return torch.from_numpy(data.images[data.rows[split]]).to(device).permute(0, 3, 1, 2)

    images, targets = pixels("train").float(), data.targets_of("train")
    std, mean = torch.std_mean(images, (0, 2, 3), keepdim=True)
    images.sub_(mean).div_(std + 1e-8)
    if not task.classifies:
        targets = ((targets - task.centre) / task.scale).astype(np.float32)
    truth = torch.from_numpy(targets).to(device)
    trainer = _Trainer(images, widths, len(task.names))
    forward = trainer.forward
    start = time.monotonic()
    for rows in shuffled_batches(len(images), BATCH, device):
        progress = (time.monotonic() - start) / seconds
        if progress >= 1:
            break
        factor = min(progress / 0.05, (1 - progress) / 0.95)
        trainer.step(flip_and_shift(images[rows]) if augment else images[rows], truth[rows], factor)

    trainer.network.eval()
    with torch.no_grad():
        batches = ((pixels("test") - mean) / (std + 1e-8)).split(BATCH)
        outputs = torch.cat(
            [(forward(b) + forward(b.flip(3))) / 2 if augment else forward(b) for b in batches]
        ).cpu()
    if task.classifies:
        return outputs.softmax(1).numpy()
    return outputs.numpy() * np.array(task.scale) + task.centre
