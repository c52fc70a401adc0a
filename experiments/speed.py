"""Measure the trainer, the logging, the best-combination analysis and the start-up."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import click
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms

from chimera.core.tasks import Budget, Sample
from chimera.data.dataset import Dataset
from chimera.data.load import decode_all
from chimera.data.options import Reading
from chimera.data.prepare import prepare
from chimera.data.readers.arrays import Part, list_parts
from chimera.models.network.inherit import build
from chimera.models.network.one_cycle import train_one_cycle
from chimera.paper.subsets import subset_errors
from chimera.paper.voting import VOTES
from chimera.runtime.genome import Conv, Genome, Stem
from chimera.runtime.shapes import cost
from chimera.runtime.task import Task
from chimera.runtime.votes import softmax
from chimera.training.device import choose_device, keep_freed_memory
from chimera.training.loader import Loader

BATCH = 128
SMALL, FIXED = (8, 16, 32), (48, 128, 128)


def median_seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """The first call is a warm-up."""
    found = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        found.append(time.perf_counter() - start)
    return statistics.median(found[1:])


def fixed_genome(widths: tuple[int, ...]) -> Genome:
    """The shape of the fixed network."""
    pairs = ((width, pool) for width in widths for pool in (2, 1))
    layers = tuple(Conv(f"c{n}", width, pool=pool) for n, (width, pool) in enumerate(pairs))
    return Genome((3, 32, 32), 10, layers, Stem(2))


def _tuned_rate(loader: Loader, genome: Genome, steps: int) -> float:
    network, sample = build(genome, loader), Sample.everything(len(loader.train_targets))
    budget = Budget(steps, BATCH)
    return steps * BATCH / median_seconds(lambda: train_one_cycle(network, loader, sample, budget))


class _Pictures(torch.utils.data.Dataset):
    """Serves images as torchvision's CIFAR10 does."""

    def __init__(self, data: Dataset, count: int, augment: bool) -> None:
        self.images, self.labels = data.images[:count], data.targets[:count]
        changes = [transforms.RandomCrop(32, 2), transforms.RandomHorizontalFlip()]
        scaling = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
        self.transform = transforms.Compose(changes * augment + scaling)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[row])), self.labels[row]


def _plain_rate(loader: Loader, data: Dataset, genome: Genome, steps: int) -> float:
    """The same modules in the usual loop: a DataLoader, channels first, float32 and AdamW."""
    ours = build(genome, loader)
    assert ours.stem is not None
    network = nn.Sequential(ours.stem, nn.ReLU(), ours.layers, ours.head).train()
    for weight in network.parameters():
        weight.data = weight.data.contiguous()
    optimiser = torch.optim.AdamW(network.parameters())
    batches = DataLoader(_Pictures(data, steps * BATCH, bool(genome.augment)), BATCH, shuffle=True)

    def epoch() -> None:
        for images, labels in batches:
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(
                network(images.to(loader.device)), labels.to(loader.device)
            )
            loss.backward()
            optimiser.step()
            loss.item()

    return steps * BATCH / median_seconds(epoch)


def trainer() -> dict[str, float]:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(4000, 32, 32, 3), dtype=np.uint8)
    listing = list_parts([Part("noise", "train", images, rng.integers(10, size=4000))])
    data = prepare(decode_all(listing, Reading()))
    loader = Loader(data, choose_device(), 0.1)
    small = {
        "small": fixed_genome(SMALL),
        "augmented": replace(fixed_genome(SMALL), augment=("hflip", "shift")),
    }
    plain = {name: _plain_rate(loader, data, genome, 12) for name, genome in small.items()}
    keep_freed_memory()  # only now, since it would speed the plain loop up too
    found: dict[str, float] = {}
    for name, genome in small.items():
        tuned = _tuned_rate(loader, genome, 12)
        found |= {f"{name}_images_per_second": tuned, f"{name}_speed_up": tuned / plain[name]}
    square = torch.randn(2048, 2048, device=loader.device)
    peak = 2 * 2048**3 / median_seconds(lambda: (square @ square)[0, 0].item(), 5)
    # The frozen stem has no backward pass, and the layer after it needs no input gradient.
    fixed = fixed_genome(FIXED)
    stem, first = (cost(replace(fixed, layers=fixed.layers[:n])).macs for n in (0, 1))
    sustained = 2 * (3 * cost(fixed).macs - stem - first) * _tuned_rate(loader, fixed, 4)
    return found | {"matmul_gflops": peak / 1e9, "share_of_matmul": sustained / peak}


def logging() -> dict[str, float]:
    options = "--recipe paper --members 30 --max-epochs 1 --strategy none --json"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        command = [sys.executable, "-m", "chimera", "boost", *options.split()]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {"seconds_per_candidate": result["logging_seconds_per_candidate"]}


def best() -> dict[str, float]:
    """20 members of about 70% accuracy, on as many rows as CIFAR-10 has for validation and test."""
    rng = np.random.default_rng(0)
    targets = rng.integers(10, size=15_000)
    shared = 3 * np.eye(10)[targets] + rng.normal(size=(15_000, 10))
    predictions = softmax(shared + rng.normal(size=(20, 15_000, 10)))
    task = Task("classification", (3, 32, 32), tuple("0123456789"))
    start = time.perf_counter()
    subset_errors(task, VOTES["accuracy"](task, predictions, targets), predictions, targets)
    return {"seconds": time.perf_counter() - start}


def start_up() -> dict[str, float]:
    command = [sys.executable, "-m", "chimera", "--help"]
    return {"help_seconds": median_seconds(lambda: subprocess.check_output(command), 5)}


PARTS = {part.__name__.replace("_", "-"): part for part in (trainer, logging, best, start_up)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        for figure, value in PARTS[name]().items():
            print(f"{name} {figure}: {value:.4g}", flush=True)


if __name__ == "__main__":
    main()
